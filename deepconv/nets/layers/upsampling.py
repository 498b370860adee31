"""Layers that enlarge an image, as a decoder does."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

import jax

from deepconv import ops
from deepconv.nets.layer import Layer, Shape, require_image

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class Upsample(Layer):
    """`UP2`: repeats each pixel twice along both axes."""

    factor: int

    spelling = "UP{factor}"
    yields_spelling = True
    name = "upsample"
    bilinear: ClassVar[bool] = False

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return ops.upsample(x, factor=self.factor, bilinear=self.bilinear)

    def output_shape(self, shape: Shape) -> Shape:
        height, width, channels = require_image(shape)
        return height * self.factor, width * self.factor, channels

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return input_nonnegative


class BilinearUpsample(Upsample):
    """`BUP2`: doubles the height and the width by bilinear interpolation."""

    spelling = "BUP{factor}"
    bilinear = True
