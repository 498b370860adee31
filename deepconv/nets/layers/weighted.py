"""Layers that multiply by weights."""

import dataclasses
import math
from typing import TYPE_CHECKING, ClassVar

import jax
import numpy as np

from deepconv import ops
from deepconv.nets.layer import Layer, Shape, require_maps

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class Conv(Layer):
    """`20C4`: a convolution to 20 maps with 4x4 kernels.

    Attributes:
        maps: Output maps.
        size: The kernel's side.
        stride: `s2`. The papers' skipping factor is one less.
        padding: `p1`: zeros on every side.
        groups: `g2`: each group of output maps reads its own share of the input maps.
        sources: `t10`: a connection table, in which each output map reads 10 input maps.
    """

    maps: int
    size: int
    stride: int = 1
    padding: int = 0
    groups: int = 1
    sources: int | None = None

    spelling = "{maps}C{size}"
    fusible = True
    options: ClassVar = {"s": "stride", "p": "padding", "g": "groups", "t": "sources"}
    may_be_zero = ("padding",)
    name = "conv"
    wants_activation = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        maps_in = x.shape[-1]
        shape = (self.size, self.size, maps_in // self.groups, self.maps)
        y = ops.convolve(
            x,
            scope.kernel(shape, fan_in=self.fan_in(maps_in)),
            stride=self.stride,
            padding=self.padding,
            groups=self.groups,
            table=self.table(maps_in),
        )
        return scope.add_bias(y)

    def table(self, maps_in: int) -> np.ndarray | None:
        """Which input maps (rows) feed which output maps (columns); None if all do."""
        if self.sources is None:
            return None
        # Saved models rely on the table, and RandomState's stream is the one that NumPy freezes.
        lots = np.random.RandomState(0).random_sample((maps_in, self.maps))
        turn = np.arange(self.maps)
        lots[turn % maps_in, turn] = -1  # every input map is read, where there are outputs enough
        return lots <= np.sort(lots, axis=0)[self.sources - 1]

    def fan_in(self, maps_in: int) -> int:
        return self.size**2 * (self.sources or maps_in // self.groups)

    def output_shape(self, shape: Shape) -> Shape:
        height, width, maps = require_maps(shape)
        if min(height, width) + 2 * self.padding < self.size:
            raise ValueError(f"its {self.size}x{self.size} kernel is larger than the maps")
        if maps % self.groups or self.maps % self.groups:
            raise ValueError(f"{self.groups} groups must divide both {maps} and {self.maps} maps")
        if self.sources and (self.sources > maps or self.groups > 1):
            raise ValueError(f"its table needs at least {self.sources} input maps, and no groups")
        sides = [(side + 2 * self.padding - self.size) // self.stride + 1 for side in shape[:2]]
        return (*sides, self.maps)

    def parameter_count(self, shape: Shape) -> int:
        return (self.fan_in(shape[-1]) + 1) * self.maps

    def multiplications(self, shape: Shape) -> int:
        return self.fan_in(shape[-1]) * math.prod(self.output_shape(shape))


@dataclasses.dataclass(frozen=True)
class Dense(Layer):
    """`150N`: 150 fully connected neurons."""

    units: int

    spelling = "{units}N"
    fusible = True
    name = "dense"
    wants_activation = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        x = scope.flatten(x)
        kernel = scope.kernel((x.shape[1], self.units), fan_in=x.shape[1])
        return scope.add_bias(ops.dense(x, kernel))

    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def parameter_count(self, shape: Shape) -> int:
        return (math.prod(shape) + 1) * self.units

    def multiplications(self, shape: Shape) -> int:
        return math.prod(shape) * self.units
