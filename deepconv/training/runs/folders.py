"""The folders of a run and of a committee: what they hold, and when they may be written."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from deepconv import files
from deepconv.model import storage
from deepconv.training.distributed import messages
from deepconv.training.runs.checkpoints import History

FORMAT_VERSION = 1
IDENTITY = "run.json"
METRICS = "metrics.jsonl"
CHECKPOINTS = "checkpoints"
MEMBERS = "members"
FOLDS = "folds"
DIVERGED = "diverged"
_MEMBER_RUNS = f"{MEMBERS}/*/{IDENTITY}"
_FOLD_RUNS = f"{FOLDS}/*/{_MEMBER_RUNS}"
_LOCK = ".training.lock"


def own(folder: Path | None) -> Path | None:
    """`folder` in the first process of a job, which alone writes there; None in the others."""
    return folder if jax.process_index() == 0 else None


@contextlib.contextmanager
def claimed[Found](folder: Path | None, check: Callable[[Path], Found]) -> Iterator[Found | None]:
    """Locks a job's `own` folder, and gives what `check` finds there. All share a refusal."""
    with contextlib.ExitStack() as lock:
        found = None
        with messages.together():
            if folder := own(folder):
                lock.enter_context(locked(folder))
                found = check(folder)
        yield found


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other processes from training in `folder`. A killed process leaves it unlocked."""
    import filelock

    new = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        held = filelock.FileLock(folder / _LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise FileExistsError(
            f"another process is training in {folder}; wait for it, or choose another folder"
        ) from None
    try:
        with held:
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # Windows removes it once it is released
                    (folder / _LOCK).unlink()
    finally:
        with contextlib.suppress(OSError):  # as soon as one is not empty
            for each in new:
                each.rmdir()


def stored_identity(folder: Path) -> dict[str, Any] | None:
    """That of the run in `folder`, if it has one. Refuses a folder that holds other work."""
    if not (folder / IDENTITY).exists():
        for name in (storage.DESCRIPTION, storage.WEIGHTS, METRICS, _MEMBER_RUNS, _FOLD_RUNS):
            if found := next(folder.glob(name), None):
                raise FileExistsError(
                    f"{folder} already has a {found.relative_to(folder)}; choose another folder"
                )
        return None
    stored = files.read_json(folder / IDENTITY)
    if not isinstance(stored, dict) or stored.pop("format_version", 0) != FORMAT_VERSION:
        raise ValueError(f"{folder / IDENTITY} is not a run of this version of deepconv")
    return stored


def write_identity(folder: Path, identity: dict[str, Any]) -> None:
    """Gives `folder` to the run of this `identity`."""
    unmark(folder)
    files.write_json(folder / IDENTITY, {"format_version": FORMAT_VERSION, **identity})


def mark_diverged(folder: Path) -> None:
    """Lets other settings take over the folder of a run or a committee, if it holds results."""
    if (folder / IDENTITY).exists() or any(folder.glob(_MEMBER_RUNS)):
        (folder / DIVERGED).touch()


def unmark(folder: Path) -> None:
    """Undoes `mark_diverged`."""
    (folder / DIVERGED).unlink(missing_ok=True)


def has_diverged(folder: Path) -> bool:
    """Whether the run in `folder` diverged, or the committee to which it belongs."""
    committee = [folder.parent.parent] if folder.parent.name == MEMBERS else []
    return any((each / DIVERGED).exists() for each in (folder, *committee))


def set_aside(folder: Path) -> None:
    """Moves a run's files into `diverged-1`, or the next such folder, which frees `folder`."""
    names = (folder / f"{DIVERGED}-{number}" for number in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    aside.mkdir()
    # The identity goes last: after a kill, it tells whose the remaining files are.
    for name in (storage.DESCRIPTION, storage.WEIGHTS, CHECKPOINTS, METRICS, IDENTITY):
        with contextlib.suppress(FileNotFoundError):
            (folder / name).rename(aside / name)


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


def of_fold(folder: Path, number: int) -> Path:
    """Where a fold of the cross-validation in `folder` trains, as a committee."""
    return folder / FOLDS / str(number)


def holds_run(folder: Path) -> bool:
    """Whether a net, a committee or a cross-validation has begun to train in `folder`."""
    return any(any(folder.glob(name)) for name in (IDENTITY, _MEMBER_RUNS, _FOLD_RUNS))


def claim_for_folds(folder: Path, count: int) -> None:
    """Refuses a folder that holds other work than a cross-validation with `count` folds."""
    if not any(folder.glob(_FOLD_RUNS)):
        if stored_identity(folder) is not None:
            raise FileExistsError(f"{folder} already holds a run; choose another folder")
    elif (stored := files.read_json(folder / FOLDS / "count.json")) != count:
        raise ValueError(f"{folder} holds a run of {stored} folds; use as many, or another folder")
    files.write_json(folder / FOLDS / "count.json", count)


def committee_size(folder: Path) -> int:
    """The size of the committee in `folder`. Refuses a folder where saving one would lose work."""
    members = []
    if is_finished(folder):
        members = _described_members(folder)
        sources = [_described_members(of_member(folder, n)) for n in range(len(members))]
        ours = bool(members) and sources == [[member] for member in members]
    else:
        ours = not (folder / storage.WEIGHTS).exists() or (folder / MEMBERS).is_dir()
    if not ours or (folder / IDENTITY).exists() or any(folder.glob(_FOLD_RUNS)):
        raise FileExistsError(
            f"{folder} already holds a run or a model that is not made of the nets in"
            f" {folder / MEMBERS}; choose another folder, or move that model's files away"
        )
    return len(members)


def _described_members(folder: Path) -> list[object]:
    try:
        return list(files.read_json(folder / storage.DESCRIPTION)["members"])
    except FileNotFoundError, LookupError, TypeError:
        return []
