"""Rules for a run of layers: how it is spelled, its implied activations, and its shapes."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from deepconv.nets.layer import Layer, Shape, is_built_in, spell_shape, spelled
from deepconv.nets.layers.activations import Tanh


class Stage(NamedTuple):
    """A layer in its place."""

    layer: Layer
    input_shape: Shape
    output_shape: Shape


def split_tokens(text: str, separator: str = "-") -> list[str]:
    """Cuts notation at the separators that lie outside brackets."""
    tokens, depth = [""], 0
    for character in re.sub(r"\s*[-\u2010-\u2015\u2212]\s*", "-", text.strip()):
        depth += (character == "(") - (character == ")")
        if depth < 0:
            break
        if character == separator and depth == 0:
            tokens.append("")
        else:
            tokens[-1] += character
    if depth:
        raise ValueError(f"the brackets of {text!r} do not match")
    return [token.strip() for token in tokens]


def read_layer(token: str) -> Layer:
    """The layer that `token` spells."""
    kinds = spelled().values()
    for kind in kinds:
        if layer := kind.read(token):
            return layer
    known = ", ".join(kind.spelling.replace("{", "<").replace("}", ">") for kind in kinds)
    raise ValueError(
        f"{token!r} is not a layer. If it is yours, import its file first, or give --import=FILE."
        f" Layers are joined by dashes, and are: {known}"
    )


def spell(layers: Sequence[Layer]) -> str:
    """The notation of `layers`."""
    return "-".join(map(str, layers))


def with_activations(layers: Sequence[Layer], *, ends_in_output: bool) -> tuple[Layer, ...]:
    """Spells out the scaled tanh after each hidden layer that names no activation.

    A layer names one if an activation stands anywhere before the next layer with weights.
    """
    result: list[Layer] = []
    settled = ends_in_output
    for layer in reversed(layers):
        if layer.wants_activation and not settled:
            result.append(Tanh())
        result.append(layer)
        if layer.wants_activation or layer.inner:
            settled = False
        elif layer.is_activation:
            settled = True
    return tuple(reversed(result))


def nonnegative(layers: Sequence[Layer], input_nonnegative: bool) -> bool:
    """Whether no output can be negative. Refuses a pool that would throw negative values away."""
    for layer in layers:
        input_nonnegative = layer.nonnegative(input_nonnegative)
    return input_nonnegative


def stages(layers: Sequence[Layer], shape: Shape) -> Iterator[Stage]:
    """Follows `shape` through `layers`, and names the first that does not fit."""
    for number, layer in enumerate(layers, 1):
        try:
            stage = Stage(layer, shape, layer.output_shape(shape))
        except ValueError as error:
            raise ValueError(
                f"layer {number}, {layer}, does not fit its {spell_shape(shape)} input: {error}"
            ) from None
        yield stage
        shape = stage.output_shape


def output_shape(layers: Sequence[Layer], shape: Shape) -> Shape:
    """What `layers` make of `shape`, which is `shape` itself if there are none."""
    return [shape, *(stage.output_shape for stage in stages(layers, shape))][-1]


def every_layer(layers: Sequence[Layer]) -> Iterator[Layer]:
    """`layers` and all that they hold."""
    for layer in layers:
        yield layer
        yield from every_layer(layer.inner)


def map_layers(
    layers: Sequence[Layer], change: Callable[[Layer, Shape], Layer], shape: Shape = ()
) -> tuple[Layer, ...]:
    """Replaces each built-in layer, inside blocks too, by `change(layer, its input's shape)`.

    A user's layer stays as it is, with all that it holds. Without `shape`, every shape is empty.
    """
    changed = []
    for layer in layers:
        inside = functools.partial(map_layers, change=change, shape=shape)
        changed.append(change(layer.map_inner(inside), shape) if is_built_in(layer) else layer)
        shape = shape and layer.output_shape(shape)
    return tuple(changed)
