"""Dense layers under DropConnect."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.nets.layer import Layer, Shape, is_built_in
from deepconv.nets.layers.activations import Activation, Relu
from deepconv.nets.layers.weighted import Dense

if TYPE_CHECKING:
    from deepconv.nets.module import Scope


@dataclasses.dataclass(frozen=True)
class DropConnect(Layer):
    """`800DC0.5`: 800 neurons, of whose weights and biases each training example loses that share.

    At test time, a built-in activation right after the layer is averaged over the masks by Gaussian
    moment matching. That draws no random numbers. Any other layer gets the mean weights' result.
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

    name = Dense.name
    wants_activation = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        function = functools.partial(self.activation, scope=scope)
        return ops.dropconnect_inference(
            *self.layer.operands(x, scope),
            rate=self.layer.rate,
            activation=ops.relu if type(self.activation) is Relu else function,
        )


def with_moment_matching(named: Iterable[tuple[str, Layer]]) -> list[tuple[str, Layer]]:
    """Named steps for test time, with each `DropConnect` and its activation joined into one."""
    steps: list[tuple[str, Layer]] = []
    for name, layer in named:
        first, last = steps[-1] if steps else ("", None)
        if type(last) is DropConnect and isinstance(layer, Activation) and is_built_in(layer):
            steps[-1] = first, _MomentMatched(last, layer)
        else:
            steps.append((name, layer))
    return steps
