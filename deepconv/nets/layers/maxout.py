"""Maxout, as the activation of a dense or a convolutional layer."""

import dataclasses
from typing import TYPE_CHECKING

import jax

from deepconv import ops
from deepconv.nets.layer import Layer, Shape

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class Maxout(Layer):
    """`MO2`: keeps the largest of every 2 channels or neurons, so `96C8-MO2` gives 48."""

    pieces: int

    spelling = "MO{pieces}"
    fusible = True
    is_activation = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return ops.maxout(x, pieces=self.pieces)

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-1] % self.pieces:
            raise ValueError(f"{shape[-1]} values do not make whole units of {self.pieces} pieces")
        return (*shape[:-1], shape[-1] // self.pieces)

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return input_nonnegative
