"""The stored form of a model or committee: `model.json` and `weights.safetensors`."""

import dataclasses
import hashlib
import json
import os
import types
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import safetensors.numpy

import deepconv
from deepconv import files, image, nets, settings, tasks
from deepconv.model.committee import Committee
from deepconv.model.model import Model
from deepconv.model.predictor import Predictor
from deepconv.model.weights import fill, named_arrays, variable_shapes

if TYPE_CHECKING:
    import flax.linen as nn

FORMAT_VERSION = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"


def save(predictor: Predictor, folder: str | os.PathLike[str], *, overwrite: bool) -> None:
    """See `Predictor.save`."""
    folder = Path(folder).expanduser()
    members = predictor.members
    arrays = named_arrays([member.variables for member in members])
    # Weights made with NumPy may be float64, which the net neither computes in nor loads.
    weights = safetensors.numpy.save(
        {n: x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False) for n, x in arrays.items()}
    )
    description = {
        "format": "deepconv",
        "format_version": FORMAT_VERSION,
        "written_by": deepconv.__version__,
        "committee": isinstance(predictor, Committee),
        "classes": list(predictor.classes),
        "input_shape": list(predictor.input_shape),
        "peak": predictor.peak,
        "pixel_type": predictor.pixel_type,
        "members": [_describe(member) for member in members],
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    # Not with the members, which must stay equal to those in a committee's run folders.
    if members[0].reading:
        description["reading"] = dict(members[0].reading)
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


def load(folder: str | os.PathLike[str], *, net: "nn.Module | None" = None) -> Model | Committee:
    """Reads a saved model or committee. No code in the files is run.

    Args:
        folder: What `save` wrote, or the `workdir` of a finished `fit`.
        net: Your own Linen module, if that is what was trained.

    Raises:
        FileNotFoundError: If the folder holds no model.
        ValueError: If the model is damaged, or from a newer version of deepconv.
    """
    folder = Path(folder).expanduser()
    if not (folder / DESCRIPTION).is_file():
        raise FileNotFoundError(
            f"{folder} holds no model: it has no {DESCRIPTION}. Give the folder that was saved to;"
            " if training was interrupted there, run the same command again to finish it"
        )
    description = files.read_json(folder / DESCRIPTION)
    try:
        if description["format_version"] > FORMAT_VERSION:
            raise ValueError(f"deepconv {description['written_by']} wrote it; upgrade deepconv")
        try:
            weights = _waiting_weights(folder, description).read_bytes()
        except FileNotFoundError:
            weights = (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise ValueError(f"{WEIGHTS} is damaged, or belongs to another model")
        empty = [_rebuild(description, member, net) for member in description["members"]]
        shapes = [variable_shapes(member.net, member.net_input_shape) for member in empty]
        members = [
            dataclasses.replace(member, variables=its_variables)
            for member, its_variables in zip(empty, fill(shapes, weights), strict=True)
        ]
        return Committee(members) if description["committee"] else members[0]
    except ValueError as error:
        raise ValueError(f"cannot load {folder}: {error}") from None
    except (LookupError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise ValueError(f"cannot load {folder}: it is damaged ({error!r})") from None


def _waiting_weights(folder: Path, description: dict[str, Any]) -> Path:
    """Where new weights lie until their description is in place, and after a kill just then."""
    return folder / f".{int(description['weights_sha256'][:12], 16):x}.{WEIGHTS}"


def _holds(path: Path, text: bytes) -> bool:
    try:
        return files.read_json(path) == json.loads(text)
    except ValueError:
        return False


def _describe(model: Model) -> dict[str, Any]:
    own = isinstance(model.net, nets.Network)
    return {
        "net" if own else "module": str(model.net) if own else type(model.net).__name__,
        "preprocess": settings.describe(model.preprocess),
        "views": settings.describe(model.views),
        "draws": model.draws,
        "history": list(model.history),
    } | ({"task": settings.describe(model.task)} if model.task else {})


def _subclasses(root: type) -> Any:
    """The preprocessing steps or tasks that this program has defined, a user's own among them."""

    def kinds(base: type) -> Iterator[type]:
        kind: type
        for kind in base.__subclasses__():
            yield kind
            yield from kinds(kind)

    named = {kind.__name__: kind for kind in kinds(root)}
    return types.SimpleNamespace(__all__=list(named), **named)


def _rebuild(shared: dict[str, Any], member: dict[str, Any], module: "nn.Module | None") -> Model:
    """A member without its variables."""
    net: nets.Net | None = nets.parse(member["net"]) if "net" in member else module
    if net is None:
        raise ValueError(f"it was trained with your own module; pass net={member['module']}(...)")
    model = Model(
        net,
        {},
        input_shape=tuple(shared["input_shape"]),
        classes=tuple(shared["classes"]),
        preprocess=settings.rebuild(member["preprocess"], image, _subclasses(image.Step)),
        views=settings.rebuild(member["views"], image),
        peak=shared["peak"],
        pixel_type=shared["pixel_type"],
        draws=member["draws"],
        history=tuple(member["history"]),
        task=settings.rebuild(member.get("task"), tasks, _subclasses(tasks.Task)),
        reading=dict(shared.get("reading", {})),
    )
    scores = nets.output_shape(net, model.net_input_shape)
    has_classes = len(scores) == 1 and not isinstance(model.task, tasks.Reconstruct)
    if has_classes and scores != (len(model.classes),):
        raise ValueError(f"its net has {scores[0]} outputs for {len(model.classes)} classes")
    return model
