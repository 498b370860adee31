"""Where reports go, and the hashes by which they recognise a model's training pictures."""

import argparse
import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import deepconv as dc
from deepconv import files

if TYPE_CHECKING:
    import numpy as np

REPORT = "report.html"
HASHES = "training_hashes.npy"


def save_hashes(train: "dc.data.Dataset", folder: Path) -> None:
    """Lets `evaluate` recognise the pictures that a model was trained on."""
    import numpy as np

    hashes = io.BytesIO()
    np.save(hashes, np.unique(dc.data.picture_hashes(train)))
    files.write_bytes(folder / HASHES, hashes.getvalue())


def load_hashes(folder: Path) -> "np.ndarray | None":
    """What `save_hashes` wrote; None for a model that was saved from Python."""
    import numpy as np

    try:
        return np.asarray(np.lib.format.open_memmap(folder / HASHES, "r"), np.uint64)
    except (OSError, ValueError, TypeError):
        return None


def check_target(path: Path, *, overwrite: bool) -> None:
    """Refuses a --report that cannot be written, before any image is scored."""
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} is a folder or a device; give the name of a file")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; choose another name, or add --overwrite")
    files.check_writable(path.parent)


def write_evaluation(
    options: argparse.Namespace, model: "dc.model.Predictor", data: "dc.data.Dataset", **parts: Any
) -> Path | None:
    """Writes the report of `deepconv evaluate`, and says where. `parts` are `plots.report`'s."""
    parts["title"] = f"{options.model.resolve().name} on {data.source}"
    if options.report:
        dc.plots.report(options.report, model, data, overwrite=options.overwrite, **parts)
        return options.report
    path = options.model / f"evaluation-{data.fingerprint[:8]}.html"
    try:
        write_own(path, model, data, **parts)
    except OSError as error:  # a model may be read-only
        warnings.warn(f"no report was written ({error}); give --report=FILE", stacklevel=1)
        return None
    return path


def write_own(
    path: Path, model: "dc.model.Predictor", data: "dc.data.Dataset", **parts: Any
) -> None:
    """Writes a report under a name of our choice, where it may replace only an earlier report."""
    ours = path.is_file() and path.read_bytes().startswith(dc.plots.page.START.encode())
    if path.exists() and not ours:
        raise FileExistsError(f"{path} is not a report of deepconv; move it, and run this again")
    dc.plots.report(path, model, data, overwrite=ours, **parts)
