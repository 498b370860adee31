"""Resumable training state: one safetensors file for each saved epoch."""

import hashlib
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from deepconv import files
from deepconv.model import weights
from deepconv.training.step import State

History = list[dict[str, float]]
KEPT = 2


def pack(tree: Any, history: History) -> bytes:
    """A tree of arrays and the history that led to it, as a safetensors file."""
    return safetensors.numpy.save(weights.named_arrays(tree), {"history": json.dumps(history)})


def history_of(content: bytes) -> History:
    """The history in what `pack` made. `weights.fill` gets the arrays."""
    header = content[8 : 8 + int(np.frombuffer(content, "<u8", 1)[0])]
    return json.loads(json.loads(header)["__metadata__"]["history"])


def save(folder: Path, state: State, history: History) -> None:
    """Adds a checkpoint, and removes all but the newest two."""
    content = pack(state, history)
    # The name carries a checksum, since safetensors has none.
    path = folder / f"epoch-{len(history):06}-{_checksum(content)}.safetensors"
    files.write_bytes(path, content)
    earlier = [other for other in _newest_first(folder) if other.name[:12] < path.name[:12]]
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
