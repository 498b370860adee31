"""Runs layers in turn, each in a scope that bears the name of its variables."""

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax

from deepconv.backend import fusion
from deepconv.nets.layer import Layer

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
        x = scope.child(name)(layer, fusion.defer(x) if fusible else fusion.computed(x))
    return fusion.computed(x)


def _joined_at_test(steps: Sequence[Named]) -> list[Named]:
    joined: list[Named] = []
    for step in steps:
        if joined and (both := joined[-1].layer.joined_at_test(step.layer)):
            joined[-1] = Named(joined[-1].name, both)
        else:
            joined.append(step)
    return joined
