"""Layers that multiply by weights."""

import dataclasses
import math
from typing import TYPE_CHECKING, ClassVar

import jax
import numpy as np

from deepconv import ops
from deepconv.nets.layer import Layer, Shape, require_image

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class Conv(Layer):
    """`20C4`: a convolution to 20 channels with 4x4 kernels.

    Attributes:
        maps: The number of output channels (feature maps).
        size: The kernel's height and width.
        stride: `s2`. The papers' skipping factor is one less.
        padding: `p1`: zeros on every side.
        groups: `g2`: each group of output channels reads its own share of the input channels.
        sources: `t10`: a connection table, in which each output channel reads 10 input channels.
        bias: `b0` leaves the bias out, as is usual before batch normalisation.
    """

    maps: int
    size: int
    stride: int = 1
    padding: int = 0
    groups: int = 1
    sources: int | None = None
    bias: int = dataclasses.field(default=1, kw_only=True)

    spelling = "{maps}C{size}"
    fusible = True
    options: ClassVar = {"s": "stride", "p": "padding", "g": "groups", "t": "sources", "b": "bias"}
    may_be_zero = ("padding", "bias")
    name = "conv"
    wants_activation = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bias > 1:
            raise ValueError(f"{self}: bias must be 0 or 1, got {self.bias}")
        vars(self)["bias"] = int(self.bias)  # False would print as a word

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        channels_in = x.shape[-1]
        shape = (self.size, self.size, channels_in // self.groups, self.maps)
        y = ops.convolve(
            x,
            scope.kernel(shape, fan_in=self.fan_in(channels_in)),
            stride=self.stride,
            padding=self.padding,
            groups=self.groups,
            table=self.table(channels_in),
        )
        return scope.add_bias(y) if self.bias else y

    def table(self, channels_in: int) -> np.ndarray | None:
        """Which input channels (rows) feed which output channels (columns); None if all do."""
        if self.sources is None:
            return None
        # Saved models rely on the table, and RandomState's stream is the one that NumPy freezes.
        lots = np.random.RandomState(0).random_sample((channels_in, self.maps))
        turn = np.arange(self.maps)
        lots[turn % channels_in, turn] = -1  # so that every input is read, given enough outputs
        return lots <= np.sort(lots, axis=0)[self.sources - 1]

    def fan_in(self, channels_in: int) -> int:
        return self.size**2 * (self.sources or channels_in // self.groups)

    def output_shape(self, shape: Shape) -> Shape:
        height, width, channels = require_image(shape)
        if min(height, width) + 2 * self.padding < self.size:
            raise ValueError(f"its {self.size}x{self.size} kernel is larger than the input")
        if channels % self.groups or self.maps % self.groups:
            raise ValueError(
                f"{self.groups} groups must divide both {channels} and {self.maps} channels"
            )
        if self.sources and (self.sources > channels or self.groups > 1):
            raise ValueError(
                f"its table needs at least {self.sources} input channels, and no groups"
            )
        sizes = [(size + 2 * self.padding - self.size) // self.stride + 1 for size in shape[:2]]
        return (*sizes, self.maps)

    def parameter_count(self, shape: Shape) -> int:
        return (self.fan_in(shape[-1]) + self.bias) * self.maps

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
