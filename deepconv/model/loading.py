"""Makes a model or a committee from its stored form."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import safetensors

from deepconv import image, settings
from deepconv.model import checks, storage
from deepconv.model.committee import Committee
from deepconv.model.model import Model
from deepconv.model.weights import fill


def load(folder: str | os.PathLike[str], *, net: Any = None) -> Model | Committee:
    """Reads a saved model or committee. No code in the files is run.

    Args:
        folder: What `save` wrote, or the `workdir` of a finished `fit`.
        net: Your own Flax module, if that is what was trained.

    Raises:
        FileNotFoundError: If the folder holds no model.
        ValueError: If the model is damaged, or from a newer version of deepconv.
    """
    folder = Path(folder).expanduser()
    description = storage.read_description(folder)
    try:
        weights = storage.read_weights(folder, description)
        empty = [_rebuild(description, member, net) for member in description["members"]]
        shapes = checks.variable_shapes([m.inference for m in empty], len(description["classes"]))
        members = [
            dataclasses.replace(member, variables=its_variables)
            for member, its_variables in zip(empty, fill(shapes, weights), strict=True)
        ]
        committee = Committee(members, temperature=description.get("temperature", 1.0))
        return committee if description["committee"] else members[0]
    except ValueError as error:
        raise ValueError(f"cannot load {folder}: {error}") from None
    except (LookupError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise ValueError(f"cannot load {folder}: it is damaged ({error!r})") from None


def _rebuild(shared: dict[str, Any], member: dict[str, Any], module: Any) -> Model:
    """A member without its variables."""
    net = member.get("net", module)
    if net is None:
        raise ValueError(f"it was trained with your own module; pass net={member['module']}(...)")
    return Model(
        net,
        {},
        input_shape=tuple(shared["input_shape"]),
        classes=tuple(shared["classes"]),
        preprocess=settings.rebuild(member["preprocess"], image.Step),
        views=settings.rebuild(member["views"], image.Views),
        peak=shared["peak"],
        pixel_type=shared["pixel_type"],
        draws=member["draws"],
        history=tuple(member["history"]),
        task=storage.task_of(member),
        reading=dict(shared.get("reading", {})),
        temperature=member.get("temperature", 1.0),
    )
