"""Runs layers in turn, each in a scope that bears the name of its variables."""

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from deepconv.backend import fusion
from deepconv.nets.layer import Layer, Shape, is_built_in

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope

OUTPUT = "output"
"""The name of a network's last layer with weights, which optimisers treat apart."""


class Named(NamedTuple):
    """A layer, and the name that its variables are filed under."""

    name: str
    layer: Layer


def with_names(layers: Sequence[Layer], *, ends_in_output: bool) -> tuple[Named, ...]:
    """Numbers each layer among those of its kind: conv0, pool0, conv1 and so on."""
    counts: collections.Counter[str] = collections.Counter()
    weighted = [index for index, layer in enumerate(layers) if layer.wants_activation]
    named = []
    for index, layer in enumerate(layers):
        is_output = ends_in_output and [index] == weighted[-1:]
        named.append(Named(OUTPUT if is_output else f"{layer.name}{counts[layer.name]}", layer))
        counts[layer.name] += 1
    return tuple(named)


def run(steps: Sequence[Named], x: jax.Array, scope: "Scope") -> jax.Array:
    """Applies `steps` to a batch. Neighbours that allow it become one kernel."""
    for name, layer in steps if scope.train else _joined_at_test(steps):
        fusible = vars(type(layer)).get("fusible")  # a subclass is run as written
        x = before = fusion.defer(x) if fusible else fusion.computed(x)
        if x.dtype == jnp.bfloat16 and _gets_float32(layer):
            x = scope.child(name)(layer, x.astype(jnp.float32)).astype(x.dtype)
        else:
            x = scope.child(name)(layer, x)
        if not is_built_in(layer):
            _check_output_shape(layer, before.shape[1:], x.shape[1:])
    return fusion.computed(x)


def _check_output_shape(layer: Layer, before: Shape, after: Shape) -> None:
    """Tables, parameter counts, limits and `features` all trust a layer's `output_shape`."""
    if (declared := tuple(layer.output_shape(before))) != after:
        raise ValueError(
            f"{type(layer).__name__} turns an example of shape {before} into {after}, but its"
            f" output_shape gives {declared}; define output_shape(self, shape) to match"
        )


def _gets_float32(layer: Layer) -> bool:
    """bfloat16 pays only in products. A user's other arithmetic would be rough in it, and slow."""
    return not (is_built_in(layer) or layer.wants_activation or layer.inner)


def _joined_at_test(steps: Sequence[Named]) -> list[Named]:
    joined: list[Named] = []
    for step in steps:
        if joined and (both := joined[-1].layer.joined_at_test(step.layer)):
            joined[-1] = Named(joined[-1].name, both)
        else:
            joined.append(step)
    return joined
