"""The folders of a run and of a committee: what they hold, and when they may be written."""

import json
from pathlib import Path
from typing import Any

from deepconv import files
from deepconv.model import storage
from deepconv.training.runs.checkpoints import History

FORMAT_VERSION = 1
IDENTITY = "run.json"
METRICS = "metrics.jsonl"
CHECKPOINTS = "checkpoints"
MEMBERS = "members"


def stored_identity(folder: Path) -> dict[str, Any] | None:
    """That of the run in `folder`, if it has one. Refuses a folder that holds other work."""
    if not (folder / IDENTITY).exists():
        for name in (storage.DESCRIPTION, storage.WEIGHTS, METRICS, f"{MEMBERS}/0/{IDENTITY}"):
            if (folder / name).exists():
                raise FileExistsError(f"{folder} already has a {name}; choose another folder")
        return None
    stored = files.read_json(folder / IDENTITY)
    if not isinstance(stored, dict) or stored.pop("format_version", 0) != FORMAT_VERSION:
        raise ValueError(f"{folder / IDENTITY} is not a run of this version of deepconv")
    return stored


def write_identity(folder: Path, identity: dict[str, Any]) -> None:
    """Gives `folder` to the run of this `identity`."""
    files.write_json(folder / IDENTITY, {"format_version": FORMAT_VERSION, **identity})


def write_metrics(folder: Path, history: History) -> None:
    """Writes a line for each epoch."""
    lines = "".join(json.dumps(line) + "\n" for line in history)
    files.write_bytes(folder / METRICS, lines.encode())


def is_finished(folder: Path) -> bool:
    """Whether `folder` holds a whole model."""
    return (folder / storage.DESCRIPTION).exists()


def of_member(folder: Path, number: int) -> Path:
    """Where a member of the committee in `folder` trains."""
    return folder / MEMBERS / str(number)


def committee_size(folder: Path) -> int:
    """The size of the committee in `folder`. Refuses a folder where saving one would lose work."""
    members = []
    if is_finished(folder):
        members = _described_members(folder)
        sources = [_described_members(of_member(folder, n)) for n in range(len(members))]
        ours = bool(members) and sources == [[member] for member in members]
    else:
        ours = not (folder / storage.WEIGHTS).exists() or (folder / MEMBERS).is_dir()
    if not ours or (folder / IDENTITY).exists():
        raise FileExistsError(
            f"{folder} already holds a run or a model that is not made of the nets in"
            f" {folder / MEMBERS}; choose another folder, or move that model's files away"
        )
    return len(members)


def _described_members(folder: Path) -> list[object]:
    try:
        return list(files.read_json(folder / storage.DESCRIPTION)["members"])
    except (FileNotFoundError, LookupError, TypeError):
        return []
