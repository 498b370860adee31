"""The layers that only LeNet-5 has.

LeCun, Bottou, Bengio and Haffner (1998), "Gradient-based learning applied to document recognition".
"""

import dataclasses
import math
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from deepconv.nets.layer import Layer, Shape
from deepconv.nets.layers.pooling import AveragePool
from deepconv.nets.layers.weighted import Conv

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope

_TABLE = """
#...###..####.##
##...###..####.#
###...###..#.###
.###..####..#.##
..###..####.##.#
...###..####.###
"""
# After the paper's stylised characters, which it shows only as a picture.
_GLYPHS = """
....... ...##.. .#####. ####### ....... ####### ..####. ####### .#####. .#####.
....... ..###.. ##...## .....## ##..... ##..... .##.... .....## ##...## ##...##
..###.. .####.. ##...## ....##. ##...## ##..... ##..... .....## ##...## ##...##
.##.##. ...##.. .....## ...##.. ##...## ##..... ##..... ....##. ##...## ##...##
##...## ...##.. .....## ..####. ##...## .####.. ######. ...##.. .#####. ##..###
##...## ...##.. ....##. .....## ##...## ..####. ###..## ...##.. .##.##. .######
##...## ...##.. ...##.. .....## ##..### .....## ##...## ..##... ##...## .....##
##...## ...##.. ..##... .....## .###### .....## ##...## ..##... ##...## .....##
.##.##. ...##.. .##.... .....## .....## .....## ##...## ..##... ##...## ....##.
..###.. ...##.. ##..... ##...## .....## ##...## ###..## ..##... ##...## ...##..
....... ...##.. ##..... ##...## .....## ##...## .#####. ..##... ##...## .###...
....... .###### ####### .#####. .....## .#####. ....... ..##... .#####. .......
"""
TABLE = np.array([list(line) for line in _TABLE.split()]) == "#"
"""Which of 6 input channels (rows) feed which of 16 output channels (columns)."""
_STROKES = np.array([list(word) for word in _GLYPHS.split()]).reshape(12, 10, 7).swapaxes(0, 1)
CODES = np.where(_STROKES == "#", 1, -1).reshape(10, 84).astype(np.float32)
"""Each digit as a bitmap of 12 rows and 7 columns, in values of ±1."""


class TableConv(Conv):
    """`16T5`: a convolution from 6 channels to 16 through LeNet-5's connection table."""

    spelling = "{maps}T{size}"
    fusible = True
    options: ClassVar = {"s": "stride", "p": "padding"}

    def table(self, maps_in: int) -> np.ndarray:
        return TABLE

    def fan_in(self, maps_in: int) -> int:
        return self._weights // self.maps

    def output_shape(self, shape: Shape) -> Shape:
        if (shape[-1], self.maps) != TABLE.shape:
            raise ValueError(
                f"its table leads from 6 channels to 16; {self.maps}C5t3 has a random one"
            )
        return super().output_shape(shape)

    def parameter_count(self, shape: Shape) -> int:
        return self._weights + self.maps

    def multiplications(self, shape: Shape) -> int:
        return self._weights * math.prod(self.output_shape(shape)[:2])

    @property
    def _weights(self) -> int:
        return self.size**2 * int(TABLE.sum())


@dataclasses.dataclass(frozen=True)
class Subsample(Layer):
    """`SS2`: the sum of each 2x2 window, with a trainable gain and bias for each channel.

    It starts as the mean. An activation follows it, as it does a convolution.
    """

    window: int

    spelling = "SS{window}"
    name = "subsample"
    wants_activation = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        area, mean = self.window**2, self.pool(x, scope)
        gain = scope.parameter("gain", lambda: jnp.full(x.shape[-1:], 1 / area, jnp.float32))
        return scope.add_bias(mean * jnp.broadcast_to(area * gain, mean.shape)).astype(x.dtype)

    @property
    def pool(self) -> Layer:
        """What takes the windows' means."""
        return AveragePool(self.window)

    def output_shape(self, shape: Shape) -> Shape:
        return self.pool.output_shape(shape)

    def parameter_count(self, shape: Shape) -> int:
        return 2 * shape[-1]

    def multiplications(self, shape: Shape) -> int:
        return math.prod(self.output_shape(shape))


@dataclasses.dataclass(frozen=True)
class Rbf(Layer):
    """`RBF`: a digit's logit is minus the squared distance from 84 values to its fixed bitmap.

    Softmax cross-entropy of these logits is the paper's discriminative criterion.
    """

    spelling = "RBF"
    name = "rbf"
    wants_activation = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        x = scope.flatten(x).astype(jnp.float32)  # distances of 100 must keep their decimals
        return -jnp.sum((x[:, None] - CODES[None]) ** 2, -1)

    def output_shape(self, shape: Shape) -> Shape:
        if math.prod(shape) != CODES.shape[1]:
            raise ValueError("its bitmaps have 84 pixels; write 84N before it")
        return (len(CODES),)

    def multiplications(self, shape: Shape) -> int:
        return CODES.size
