"""Layer normalisation (Ba, Kiros and Hinton, 2016)."""

import dataclasses

import jax

from deepconv.backend import steps
from deepconv.backend.fusion import apply
from deepconv.ops.affine import scale_and_shift
from deepconv.ops.checks import as_floats


def layer_norm(x: jax.Array, gain: jax.Array, bias: jax.Array, epsilon: float) -> jax.Array:
    """gain (x - mean) / sqrt(variance + epsilon) + bias, with the moments of each pixel's channels.

    `x` is (batch, ..., channels), and `gain` and `bias` are (channels,).
    """
    return scale_and_shift(apply(_Standardize(epsilon), as_floats(x)), gain, bias)


@dataclasses.dataclass(frozen=True)
class _Standardize(steps.ChannelMoments):
    epsilon: float

    def factor(self, variance: jax.Array) -> jax.Array:
        return 1 / jax.lax.sqrt(variance + self.epsilon)

    def __call__(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        centred = steps.widened(x) - steps.widened(x).mean(-1, keepdims=True)
        return (centred * self.factor((centred * centred).mean(-1, keepdims=True))).astype(x.dtype)
