"""Layers that normalise activations."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.nets.layer import Layer, Shape
from deepconv.ops import batch_norm
from deepconv.ops.affine import scale_and_shift
from deepconv.ops.layer_norm import layer_norm

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class ResponseNorm(Layer):
    """`LRN9`: divides by (offset + alpha * the sum of squares over 9 adjacent channels) ** beta.

    Attributes:
        size: How many channels the sum covers.
        sum_alpha: `a0.001`. It multiplies the sum; libraries that multiply the mean need
            `size` times as much.
        beta: `b0.75`.
        offset: `k1`.
    """

    size: int
    sum_alpha: float = 0.001
    beta: float = 0.75
    offset: float = 1.0

    spelling = "LRN{size}"
    fusible = True
    options: ClassVar = {"a": "sum_alpha", "b": "beta", "k": "offset"}

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return ops.response_norm(x, **dataclasses.asdict(self))

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return input_nonnegative


@dataclasses.dataclass(frozen=True)
class BatchNorm(Layer):
    """`BN`: batch normalisation, with a trainable gain and bias for each channel.

    Statistics cover the whole batch, on however many devices `fit` lays it, and leave out its
    padding. Under your own `pmap`, give `nets.forward` its `axis_name`.

    Attributes:
        momentum: `m0.9`: the share of the running statistics that each step keeps.
    """

    momentum: float = 0.9

    spelling = "BN"
    fusible = True
    options: ClassVar = {"m": "momentum"}
    name = "norm"
    epsilon: ClassVar[float] = 1e-5

    def __post_init__(self) -> None:
        if not 0 <= self.momentum < 1:
            raise ValueError(f"{self}: momentum must be at least 0 and under 1")

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        channels = x.shape[-1:]
        mean = scope.state("mean", lambda: jnp.zeros(channels))
        variance = scope.state("variance", lambda: jnp.ones(channels))
        steps = scope.state("steps", lambda: jnp.zeros(()))
        gain = scope.parameter("gain", lambda: jnp.ones(channels))
        bias = scope.parameter("bias", lambda: jnp.zeros(channels))
        centre, spread = mean.value, variance.value
        if scope.train:
            weights = scope.example_weights(x).ravel()
            x, centre, spread = batch_norm.batch_moments(x, weights, axis_name=scope.axis_name)
            steps.value += 1
            # A plain average at first, so that short runs do not remember the starting values.
            share = jnp.maximum(1 - self.momentum, 1 / steps.value)
            mean.value += share * (centre - mean.value)
            variance.value += share * (spread - variance.value)
        return batch_norm.normalize(x, centre, spread, gain, bias, self.epsilon)

    def parameter_count(self, shape: Shape) -> int:
        return 2 * shape[-1]


@dataclasses.dataclass(frozen=True)
class LayerNorm(Layer):
    """`LN`: layer normalisation over the channels of each pixel, with a trainable gain and bias.

    Attributes:
        epsilon: `e0.000001`: added to the variance.
    """

    epsilon: float = 1e-6

    spelling = "LN"
    yields_spelling = True
    fusible = True
    options: ClassVar = {"e": "epsilon"}
    name = "layer_norm"

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        gain = scope.parameter("gain", lambda: jnp.ones(x.shape[-1:]))
        bias = scope.parameter("bias", lambda: jnp.zeros(x.shape[-1:]))
        return layer_norm(x, gain, bias, self.epsilon)

    def parameter_count(self, shape: Shape) -> int:
        return 2 * shape[-1]


@dataclasses.dataclass(frozen=True)
class LayerScale(Layer):
    """`LS`: multiplies each channel by a trainable gain (Touvron et al., 2021).

    Attributes:
        start: `i0.000001`: the gains' first value. A small one starts a block near the identity.
    """

    start: float = 1e-6

    spelling = "LS"
    yields_spelling = True
    fusible = True
    options: ClassVar = {"i": "start"}
    may_be_zero = ("start",)
    name = "layer_scale"

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        gain = scope.parameter("gain", lambda: jnp.full(x.shape[-1:], self.start, jnp.float32))
        return scale_and_shift(x, gain, jnp.zeros_like(gain))

    def parameter_count(self, shape: Shape) -> int:
        return shape[-1]
