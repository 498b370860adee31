"""A bias, or a gain and a bias, for each channel."""

import jax

from deepconv.backend import steps
from deepconv.backend.fusion import apply


def add_bias(x: jax.Array, bias: jax.Array) -> jax.Array:
    """`x + bias`, for a `bias` of (channels,). The sum and its gradient are taken in float32."""
    return apply(_Bias(), x, bias)


class _Bias(steps.Elementwise):
    affine = increasing = True

    def function(self, x: jax.Array, /, *parameters: jax.Array) -> jax.Array:
        return x + parameters[0]


def scale_and_shift(x: jax.Array, gain: jax.Array, bias: jax.Array) -> jax.Array:
    """`x * gain + bias`, likewise."""
    return apply(_ScaleAndShift(), x, gain, bias)


class _ScaleAndShift(steps.Elementwise):
    def function(self, x: jax.Array, /, *parameters: jax.Array) -> jax.Array:
        gain, bias = parameters
        return x * gain + bias
