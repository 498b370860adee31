"""Rebuilds a pretrained net so that its last layer reads the pooled outputs of three stages."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from deepconv import nets
from deepconv.data import Dataset
from deepconv.model import Model, Predictor, weights
from deepconv.nets import runner, sequence
from deepconv.nets.layers.concatenate import branch_name
from deepconv.training.pretrained.logistic import Head

STAGES = 3
_MOST_FEATURES = 3000
"""Fitting a last layer to many images takes time with the cube of this."""
_GREY_AS_COLOUR = nets.Concatenate(((nets.Linear(),),) * 3)
_TAIL = nets.Concatenate, nets.GlobalAveragePool, nets.Standardize, nets.Dense


class _Step(NamedTuple):
    """A layer, and its own variables in each collection."""

    layer: nets.Layer
    variables: dict[str, Any]


def is_pretrained(model: Predictor) -> bool:
    """Whether `model` is a pretrained classifier, or was trained from one."""
    return bool(model.licence) and not model.task and bool(model.members[0].net.steps)


def is_as_published(model: Predictor) -> bool:
    """Whether `model` is a pretrained classifier whose last layer no user has replaced."""
    return is_pretrained(model) and not is_adapted(model.members[0].net)


def adapted(source: Model, data: Dataset) -> Model:
    """`source` for the images and classes of `data`, with a last layer that is yet to be fitted.

    That layer is zero. Only if `source` was made in this way, and so by a user, does a class with
    the same name keep its weights; ImageNet's "crane" need not be anybody else's.
    """
    channels, needed = data.image_shape[2], source.input_shape[2]
    if channels != needed and (channels, needed) != (1, 3):
        raise ValueError(
            f"the pretrained net takes images with {needed} channels, and these have {channels};"
            " train from nothing, with --init=none"
        )
    steps = [_Step(_GREY_AS_COLOUR, {})] * (channels != needed) + _steps(source)
    if is_adapted(source.net):
        steps = steps[:-2]
    else:
        stages = _with_stages_joined(steps, (*source.input_shape[:2], channels), data.image_shape)
        steps = [*stages, _Step(nets.GlobalAveragePool(), {})]
    body = tuple(step.layer for step in steps)
    (features,) = sequence.output_shape(body, data.image_shape)
    model = dataclasses.replace(
        source,
        net=nets.Network((*body, nets.Standardize(), nets.Dense(len(data.classes)))),
        variables=_variables(steps),
        input_shape=data.image_shape,
        classes=data.classes,
        peak=data.peak,
        pixel_type=data.images.dtype.name,
        history=(),
        reading=data.reading,
        temperature=1.0,
    )
    return with_head(model, _first_head(source, features, data.classes))


def features(model: Model, images: Any) -> np.ndarray:
    """What the head of an `adapted` model reads."""
    return model.features(images, layer=-3)


def head_of(model: Model) -> Head:
    """The last two layers of an `adapted` model."""
    scaling, output = (step.variables for step in _steps(model)[-2:])
    arrays = scaling["state"] | output["params"]
    return Head(*(np.asarray(arrays[name]) for name in Head._fields))


def with_head(model: Model, head: Head) -> Model:
    """An `adapted` model with other last layers."""
    mean, factor, kernel, bias = (np.asarray(array, np.float32) for array in head)
    *body, scaling, output = _steps(model)
    scaling = scaling._replace(variables={"state": {"mean": mean, "factor": factor}})
    output = output._replace(variables={"params": {"kernel": kernel, "bias": bias}})
    return dataclasses.replace(model, variables=_variables([*body, scaling, output], True))


def to_freeze(model: Model) -> tuple[int | str, ...]:
    """What fine-tuning leaves alone in an `adapted` model, as `Recipe.frozen` takes it.

    That is all before the joined stages, and their batch normalisation: under a batch's statistics
    the features would no longer be those that the head was fitted to.
    """
    early = len(model.net.steps) - len(_TAIL)
    joined = runner.with_names(model.net.steps, ends_in_output=True)[early].name
    statistics = weights.named(model.variables["state"].get(joined, {}))
    return (*range(early), *sorted({f"{joined}/{name.rpartition('/')[0]}" for name in statistics}))


def is_adapted(net: nets.Net) -> bool:
    """Whether `net` is that of an `adapted` model."""
    return tuple(map(type, net.steps[-len(_TAIL) :])) == _TAIL


def _first_head(source: Model, features: int, classes: Sequence[str]) -> Head:
    kernel, bias = np.zeros((features, len(classes))), np.zeros(len(classes))
    if not is_adapted(source.net):
        return Head(np.zeros(features), np.ones(features), kernel, bias)
    old, known = head_of(source), {name: column for column, name in enumerate(source.classes)}
    for column, name in enumerate(classes):
        if name in known:
            kernel[:, column], bias[column] = old.kernel[:, known[name]], old.bias[known[name]]
    return old._replace(kernel=kernel, bias=bias)


def _with_stages_joined(steps: list[_Step], native: nets.Shape, shape: nets.Shape) -> list[_Step]:
    """The steps up to the last stage's end, as `first-CAT(AP4+second-CAT(AP2+third))`.

    Earlier stages are averaged down to the last one's grid, so that Grad-CAM sees all of them.
    The last stage gives the output of each of its blocks, since the earlier ones are less
    specialised to ImageNet; but only its final one if that would make too many features.
    """
    layers = tuple(step.layer for step in steps)
    ends = [*nets.Network(layers).last_steps(native).items()][-STAGES:]
    if len(ends) < 2:
        raise ValueError("the pretrained net has no stages to pool; give a ResNet or a ConvNeXt")
    (last_height, _), last = ends[-1]
    try:
        shapes = [stage.output_shape for stage in sequence.stages(layers[: last + 1], shape)]
        pools = [_pool(round(h / last_height), shapes[at], shapes[-1]) for (h, _), at in ends[:-1]]
    except ValueError:
        raise ValueError(
            f"images of {shape[0]}x{shape[1]} are too small for the pretrained net; read them at a"
            f" larger size, such as its own {native[0]}x{native[1]}"
        ) from None
    steps = steps[: last + 1]
    taps = {at: pool for (_, at), pool in zip(ends, pools, strict=False)}
    blocks = [at for at in range(max(taps) + 1, last + 1) if type(layers[at]) is nets.Residual]
    inner = {at - 1: nets.Linear() for at in blocks[1:]}
    if sum(shapes[at][-1] for at in (*taps, *inner, last)) <= _MOST_FEATURES:
        taps |= inner
    for at, pool in reversed(taps.items()):
        later = steps[at + 1 :]
        own = {kind: {branch_name(1): arrays} for kind, arrays in _variables(later).items()}
        joined = nets.Concatenate(((pool,), tuple(step.layer for step in later)))
        steps = [*steps[: at + 1], _Step(joined, own)]
    return steps


def _pool(stride: int, shape: nets.Shape, wanted: nets.Shape) -> nets.Layer:
    """Pools round sizes up, as a ResNet does. A wider window rounds down, as a ConvNeXt does."""
    for window in range(stride, 2 * stride):
        pool = nets.AveragePool(window, None if window == stride else stride)
        if pool.output_shape(shape)[:2] == wanted[:2]:
            return pool
    raise ValueError(f"no pool makes {wanted} of {shape}")


def _steps(model: Model) -> list[_Step]:
    return [
        _Step(layer, {kind: own[name] for kind, own in model.variables.items() if name in own})
        for name, layer in runner.with_names(model.net.steps, ends_in_output=True)
    ]


def _variables(steps: Sequence[_Step], ends_in_output: bool = False) -> nets.Variables:
    named = runner.with_names([step.layer for step in steps], ends_in_output=ends_in_output)
    collections: nets.Variables = {}
    for (name, _), step in zip(named, steps, strict=True):
        for kind, arrays in step.variables.items():
            collections.setdefault(kind, {})[name] = arrays
    return collections
