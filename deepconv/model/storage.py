"""The stored form of a model or committee: `model.json` and `weights.safetensors`."""

import dataclasses
import hashlib
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.numpy

import deepconv
from deepconv import files, nets, settings, tasks
from deepconv.model.inference import Inference
from deepconv.model.weights import named_arrays

FORMAT_VERSION = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"


def write(
    folder: Path, entries: dict[str, Any], variables: Sequence[nets.Variables], *, overwrite: bool
) -> None:
    """Writes the `entries` of `model.json` and each member's variables. See `Predictor.save`."""
    weights = safetensors.numpy.save(named_arrays(variables))
    description = {
        "format": "deepconv",
        "format_version": FORMAT_VERSION,
        "written_by": deepconv.__version__,
        **entries,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    text = files.as_json(description)
    if not overwrite and (
        ((folder / WEIGHTS).exists() and (folder / WEIGHTS).read_bytes() != weights)
        or ((folder / DESCRIPTION).exists() and not _holds(folder / DESCRIPTION, text))
    ):
        raise FileExistsError(
            f"{folder} already holds another model; choose another folder, or pass overwrite=True"
        )
    # Replacing the description is the one step that switches from the old model to the new.
    waiting = _waiting_weights(folder, description)
    files.write_bytes(waiting, weights, durable=True)
    files.write_bytes(folder / DESCRIPTION, text, durable=True)
    try:
        waiting.replace(folder / WEIGHTS)
    except FileNotFoundError:  # Another process that saves the same model got there first.
        if (folder / WEIGHTS).read_bytes() != weights:
            raise
    for left_by_a_kill in folder.glob(f".*.{WEIGHTS}"):
        left_by_a_kill.unlink(missing_ok=True)


def read_description(folder: Path) -> Any:
    """The content of `model.json`."""
    if not (folder / DESCRIPTION).is_file():
        raise FileNotFoundError(
            f"{folder} holds no model: it has no {DESCRIPTION}. Give the folder that was saved to;"
            " if training was interrupted there, run the same command again to finish it"
        )
    return files.read_json(folder / DESCRIPTION)


def read_weights(folder: Path, description: dict[str, Any]) -> bytes:
    """The content of the weights file that belongs to `description`."""
    if description["format_version"] > FORMAT_VERSION:
        raise ValueError(f"deepconv {description['written_by']} wrote it; upgrade deepconv")
    try:
        weights = _waiting_weights(folder, description).read_bytes()
    except FileNotFoundError:
        weights = (folder / WEIGHTS).read_bytes()
    if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
        raise ValueError(f"{WEIGHTS} is damaged, or belongs to another model")
    return weights


def describe(
    model: Inference, history: Sequence[dict[str, float]], temperature: float
) -> dict[str, Any]:
    """One entry of "members"."""
    entry = model.net.stored() | {
        "preprocess": settings.describe(model.preprocess),
        "views": settings.describe(model.views),
        "draws": model.draws,
        "history": list(history),
    }
    if temperature != 1:
        entry["temperature"] = temperature
    if task := model.task.for_model():
        entry["task"] = settings.describe(task)
        if not settings.is_built_in(type(task)) and (base := _predicting_alike(task)):
            entry["built_in_task"] = settings.describe(base.for_model())
    return entry


def task_of(member: dict[str, Any]) -> tasks.Task | None:
    """A member's task. Without a user's class, the built-in one that predicts alike stands in."""
    task = member.get("task")
    if task and task["type"] not in settings.kinds(tasks.Task) and "built_in_task" in member:
        warnings.warn(
            f"the task {task['type']} is not imported. Predictions are the same without it, but"
            " its own metrics are left out",
            stacklevel=4,
        )
        task = member["built_in_task"]
    return settings.rebuild(task, tasks.Task)


def _predicting_alike(task: tasks.Task) -> tasks.Task | None:
    base = next(kind for kind in type(task).__mro__ if settings.is_built_in(kind))
    base = tasks.Classify if base is tasks.Task else base
    if type(task).predict is not base.predict or task.activation != base.activation:  # type: ignore[attr-defined]
        return None
    names = {field.name for field in dataclasses.fields(base)} & vars(task).keys()
    return base(**{name: getattr(task, name) for name in names if isinstance(task, base)})


def _waiting_weights(folder: Path, description: dict[str, Any]) -> Path:
    """Where new weights lie until their description is in place, and after a kill just then."""
    return folder / f".{int(description['weights_sha256'][:12], 16):x}.{WEIGHTS}"


def _holds(path: Path, text: bytes) -> bool:
    try:
        return files.read_json(path) == json.loads(text)
    except ValueError:
        return False
