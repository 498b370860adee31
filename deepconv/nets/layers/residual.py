"""Residual blocks."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

import jax

from deepconv.nets import runner, sequence
from deepconv.nets.layer import Layer, Shape, spell_shape

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope

SHORTCUT = "shortcut"
"""What the variables of a block's shortcut are filed under, among those of its other layers."""


@dataclasses.dataclass(frozen=True)
class Residual(Layer):
    """`R(64C3p1-BN-GELU)`: adds the output of the layers in brackets to their input.

    Attributes:
        layers: The residual branch.
        shortcut: What the input passes through before it is added, written after a plus sign:
            `R(64C3s2p1-RELU+64C1s2-LINEAR)`. With such a projection, the shape may change.
    """

    layers: tuple[Layer, ...]
    shortcut: tuple[Layer, ...] = dataclasses.field(default=(), kw_only=True)

    spelling = "R({layers})"
    name = "residual"

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        branch = _run(self.layers, x, scope)
        if self.shortcut:
            x = scope.child(SHORTCUT)(functools.partial(_run, self.shortcut), x)
        return x + branch

    @property
    def inner(self) -> tuple[Layer, ...]:
        return self.layers + self.shortcut

    def map_inner(self, change: Callable[[Sequence[Layer]], tuple[Layer, ...]]) -> Layer:
        return dataclasses.replace(self, layers=change(self.layers), shortcut=change(self.shortcut))

    @property
    def steps(self) -> tuple[Layer, ...]:
        """The residual branch, with every activation spelled out."""
        return _steps(self.layers)

    def output_shape(self, shape: Shape) -> Shape:
        made, kept = (sequence.output_shape(path, shape) for path in (self.layers, self.shortcut))
        if made != kept:
            rule = (
                f"match its shortcut's {spell_shape(kept)}" if self.shortcut else "keep that shape"
            )
            raise ValueError(f"it must {rule}, but gives {spell_shape(made)}")
        return made

    def parameter_count(self, shape: Shape) -> int:
        return sum(layer.parameter_count(before) for layer, before, _ in self._stages(shape))

    def multiplications(self, shape: Shape) -> int:
        return sum(layer.multiplications(before) for layer, before, _ in self._stages(shape))

    def _stages(self, shape: Shape) -> Iterator[sequence.Stage]:
        yield from sequence.stages(self.layers, shape)
        yield from sequence.stages(self.shortcut, shape)

    def nonnegative(self, input_nonnegative: bool) -> bool:
        branch = sequence.nonnegative(self.steps, input_nonnegative)
        return sequence.nonnegative(_steps(self.shortcut), input_nonnegative) and branch

    def __str__(self) -> str:
        paths = filter(None, (self.layers, self.shortcut))
        return self.spelling.format(layers="+".join(map(sequence.spell, paths)))

    @classmethod
    def read(cls, token: str) -> Self | None:
        if not (token[:2].upper() == "R(" and token.endswith(")")):
            return None
        branch, *shortcuts = (
            tuple(map(sequence.read_layer, sequence.split_tokens(path)))
            for path in sequence.split_tokens(token[2:-1], "+")
        )
        if len(shortcuts) > 1:
            raise ValueError(f"{token} has several shortcuts; a block takes one plus sign")
        return cls(branch, shortcut=shortcuts[0] if shortcuts else ())


def _steps(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    return sequence.with_activations(layers, ends_in_output=False)


def _run(layers: Sequence[Layer], x: jax.Array, scope: "Scope") -> jax.Array:
    return runner.run(runner.with_names(_steps(layers), ends_in_output=False), x, scope)
