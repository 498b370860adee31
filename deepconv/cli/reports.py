"""Where reports go, and what the commands say of images that a model was trained on."""

import argparse
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import deepconv as dc
from deepconv import files

REPORT = "report.html"


def overlap(result: "dc.tasks.Result") -> dict[str, Any]:
    """Warns of examples that training gave away. Returns their count, and the error of the rest."""
    if not (count := int(result.seen.sum())):
        return {}
    warnings.warn(
        f"the model was trained on {count:,} of these {result.count:,} images, or on their"
        " copies or groups; expect a higher error on new ones",
        stacklevel=1,
    )
    return {"seen_count": count, "unseen_error": result.unseen_error}


def unchecked(data: "dc.data.Dataset", records: Mapping[str, "dc.data.Seen | None"]) -> list[str]:
    """What an error on `data` includes, for each model whose record cannot rule out an overlap."""
    notes = []
    for model, seen in records.items():
        if seen is None or not seen.is_whole():
            whose = f"{model} has learnt from one that" if seen else model
            notes.append(
                f"{whose} does not record what it was trained on, so the error may include its"
                " training images. Only images that it never saw give the error on new ones."
            )
        elif data.groups is not None and not seen.knows_groups():
            notes.append(
                f"{model}, or one that it learnt from, was trained without groups or under another"
                " user's key, so the error may include new images of its groups. Leave those out"
                " for the error on new groups."
            )
    return notes


def print_unseen(figures: dict[str, Any]) -> None:
    """Prints the second figure of `overlap`, if there is one."""
    if (error := figures.get("unseen_error")) is not None:
        print(f"Without the {figures['seen_count']:,} seen in training: {error:.2f}%")


def check_target(path: Path, *, overwrite: bool) -> None:
    """Refuses a file that cannot be written, before any image is scored."""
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
    if not options.model.is_dir():
        warnings.warn(
            f"{options.model} has no folder for a report; give --report=FILE", stacklevel=1
        )
        return None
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
