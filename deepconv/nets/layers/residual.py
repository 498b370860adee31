"""Residual blocks."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import jax

from deepconv.nets import runner, sequence
from deepconv.nets.layer import Layer, Shape, spell_shape

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class Residual(Layer):
    """`R(64C3p1-BN-GELU)`: adds the output of the layers in brackets to their input."""

    layers: tuple[Layer, ...]

    spelling = "R({layers})"
    name = "residual"

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return x + runner.run(runner.with_names(self.steps, ends_in_output=False), x, scope)

    @property
    def inner(self) -> tuple[Layer, ...]:
        return self.layers

    def map_inner(self, change: Callable[[Sequence[Layer]], tuple[Layer, ...]]) -> Layer:
        return dataclasses.replace(self, layers=change(self.layers))

    @property
    def steps(self) -> tuple[Layer, ...]:
        """The block's layers, with every activation spelled out."""
        return sequence.with_activations(self.layers, ends_in_output=False)

    def output_shape(self, shape: Shape) -> Shape:
        *_, last = sequence.stages(self.layers, shape)
        if last.output_shape != shape:
            raise ValueError(f"it must keep that shape, but gives {spell_shape(last.output_shape)}")
        return shape

    def parameter_count(self, shape: Shape) -> int:
        stages = sequence.stages(self.layers, shape)
        return sum(stage.layer.parameter_count(stage.input_shape) for stage in stages)

    def multiplications(self, shape: Shape) -> int:
        stages = sequence.stages(self.layers, shape)
        return sum(stage.layer.multiplications(stage.input_shape) for stage in stages)

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return sequence.nonnegative(self.steps, input_nonnegative) and input_nonnegative

    def __str__(self) -> str:
        return self.spelling.format(layers=sequence.spell(self.layers))

    @classmethod
    def read(cls, token: str) -> Self | None:
        if not (token[:2].upper() == "R(" and token.endswith(")")):
            return None
        return cls(tuple(map(sequence.read_layer, sequence.split_tokens(token[2:-1]))))
