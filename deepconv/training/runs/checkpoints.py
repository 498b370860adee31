"""Resumable training state: one safetensors file for each checkpoint."""

import hashlib
import json
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from deepconv import files
from deepconv.model import weights
from deepconv.training.step import NO_TOTALS, Totals

History = list[dict[str, float]]
KEPT = 2


class BegunEpoch(NamedTuple):
    """How far a run has come in the epoch after its history: its steps, their sums and times."""

    steps: int = 0
    totals: Totals = NO_TOTALS
    seconds: float = 0.0
    compile_seconds: float = 0.0

    def after(self, steps: int, totals: Totals, seconds: float, compiling: float) -> "BegunEpoch":
        """The same epoch at a later step, so many more seconds on."""
        return BegunEpoch(steps, totals, self.seconds + seconds, self.compile_seconds + compiling)


def pack(tree: Any, history: History, begun: BegunEpoch) -> bytes:
    """A tree of arrays and the training that led to it, as a safetensors file."""
    metadata = {"history": json.dumps(history)}
    if begun.steps:
        metadata["begun_epoch"] = json.dumps(begun, default=lambda array: array.tolist())
    return safetensors.numpy.save(weights.named_arrays(tree), metadata)


def position(content: bytes) -> tuple[History, BegunEpoch]:
    """How far the training had come in what `pack` made. `weights.fill` gets the arrays."""
    header = content[8 : 8 + int(np.frombuffer(content, "<u8", 1)[0])]
    stored = {name: json.loads(text) for name, text in json.loads(header)["__metadata__"].items()}
    begun = BegunEpoch(*stored.get("begun_epoch", ()))
    totals = (np.array(x, zero.dtype) for x, zero in zip(begun.totals, NO_TOTALS, strict=True))
    return stored["history"], begun._replace(totals=Totals(*totals))


def save(folder: Path, content: bytes, *, epochs: int, steps: int) -> None:
    """Adds a checkpoint of so many epochs and further steps, and removes all but the newest two."""
    place = f"epoch-{epochs:06}" + f"-step-{steps:09}" * bool(steps)
    # The name carries a checksum, since safetensors has none.
    path = folder / f"{place}-{_checksum(content)}.safetensors"
    files.write_bytes(path, content)
    earlier = [other for other in _newest_first(folder) if other.name.rpartition("-")[0] < place]
    for other in set(_newest_first(folder)) - {path, *earlier[: KEPT - 1]}:
        other.unlink(missing_ok=True)


def newest(folder: Path) -> bytes:
    """The content of the newest whole checkpoint, if there is one. Damaged ones are reported."""
    for path in _newest_first(folder):
        content = path.read_bytes()
        if path.stem.endswith(_checksum(content)):
            return content
        warnings.warn(f"{path} is damaged; going back to the state before it", stacklevel=2)
    return b""


def remove(folder: Path) -> None:
    """Removes the checkpoints of a finished run, and their folder if it holds nothing else."""
    for path in [*_newest_first(folder), *folder.glob(f".epoch-*{files.PARTIAL}")]:
        path.unlink(missing_ok=True)
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("epoch-*.safetensors"), reverse=True)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
