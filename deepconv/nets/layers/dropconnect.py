"""Dense layers under DropConnect."""

import dataclasses
import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.nets.layer import Layer, Shape, is_built_in
from deepconv.nets.layers.activations import Activation, Relu
from deepconv.nets.layers.weighted import Dense

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class DropConnect(Layer):
    """`800DC0.5`: 800 neurons, of whose weights and biases each training example loses that share.

    At test time, a built-in activation right after the layer is averaged over the masks by Gaussian
    moment matching. That needs no random numbers. Any other layer gets the mean weights' result.
    """

    units: int
    rate: float

    spelling = "{units}DC{rate}"
    may_be_zero = ("rate",)
    name = Dense.name
    wants_activation = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rate >= 1:
            raise ValueError(f"{self}: the share dropped must be at least 0 and under 1")

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        operands = self.operands(x, scope)
        if scope.train:
            return ops.dropconnect(scope.key(), *operands, rate=self.rate)
        return ops.dropconnect_inference(*operands, rate=self.rate)

    def joined_at_test(self, following: Layer) -> Layer | None:
        if type(self) is DropConnect and isinstance(following, Activation):
            return _MomentMatched(self, following) if is_built_in(following) else None
        return None

    def operands(self, x: jax.Array, scope: "Scope") -> tuple[jax.Array, jax.Array, jax.Array]:
        """The flat input, the kernel and the bias."""
        x = scope.flatten(x)
        kernel = scope.kernel((x.shape[1], self.units), fan_in=x.shape[1])
        return x, kernel, scope.parameter("bias", lambda: jnp.zeros(self.units))

    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def parameter_count(self, shape: Shape) -> int:
        return Dense(self.units).parameter_count(shape)

    def multiplications(self, shape: Shape) -> int:
        return Dense(self.units).multiplications(shape)


class MeanDropConnect(DropConnect):
    """`800DM0.5`: trains as `800DC0.5` does, but predicts with the mean weights."""

    spelling = "{units}DM{rate}"


@dataclasses.dataclass(frozen=True)
class _MomentMatched(Layer):
    layer: DropConnect
    activation: Activation

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        function = functools.partial(self.activation, scope=scope)
        return ops.dropconnect_inference(
            *self.layer.operands(x, scope),
            rate=self.layer.rate,
            activation=ops.relu if type(self.activation) is Relu else function,
        )
