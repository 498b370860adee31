"""Locally connected layers."""

import dataclasses
import math
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.nets.layer import Layer, Shape
from deepconv.nets.layers.weighted import Conv

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class LocallyConnected(Layer):
    """`16L3`: wired like `16C3`, but with other weights and biases at each position.

    Attributes:
        maps: The number of output channels (feature maps).
        size: The height and width of the patch that a unit reads.
        padding: `p1`: zeros on every side.
    """

    maps: int
    size: int
    padding: int = 0

    spelling = "{maps}L{size}"
    options: ClassVar = {"p": "padding"}
    may_be_zero = ("padding",)
    name = "local"
    wants_activation = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        fan_in = self.size**2 * x.shape[-1]
        shape = self.output_shape(x.shape[1:])
        kernel = scope.kernel((shape[0] * shape[1], fan_in, self.maps), fan_in=fan_in)
        # Flat, since optimisers take an array with more axes for a kernel.
        bias = scope.parameter("bias", lambda: jnp.zeros(math.prod(shape)))
        y = ops.locally_connected(x, kernel, size=self.size, padding=self.padding)
        return (y + bias.reshape(1, *shape)).astype(x.dtype)

    def output_shape(self, shape: Shape) -> Shape:
        return Conv(self.maps, self.size, padding=self.padding).output_shape(shape)

    def parameter_count(self, shape: Shape) -> int:
        return self.multiplications(shape) + math.prod(self.output_shape(shape))

    def multiplications(self, shape: Shape) -> int:
        return self.size**2 * shape[-1] * math.prod(self.output_shape(shape))
