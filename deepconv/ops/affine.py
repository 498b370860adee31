"""A bias, or a gain and a bias, for each channel."""

import jax

from deepconv.backend import steps
from deepconv.backend.fusion import apply


def add_bias(x: jax.Array, bias: jax.Array) -> jax.Array:
    """`x + bias`, for a `bias` of (channels,). The sum and its gradient are taken in float32."""
    return apply(_Bias(), x, *_for_each_channel(x, bias))


class _Bias(steps.Elementwise):
    affine = increasing = True

    def function(self, x: jax.Array, /, *parameters: jax.Array) -> jax.Array:
        return x + parameters[0]


def scale_and_shift(x: jax.Array, gain: jax.Array, bias: jax.Array) -> jax.Array:
    """`x * gain + bias`, likewise."""
    return apply(_ScaleAndShift(), x, *_for_each_channel(x, gain, bias))


class _ScaleAndShift(steps.Elementwise):
    def function(self, x: jax.Array, /, *parameters: jax.Array) -> jax.Array:
        gain, bias = parameters
        return x * gain + bias


def _for_each_channel(x: jax.Array, *parameters: jax.Array) -> tuple[jax.Array, ...]:
    """Refuses other shapes, since a kernel would read past their end."""
    for parameter in parameters:
        if parameter.shape != x.shape[-1:]:
            raise ValueError(
                f"a bias or gain must have shape {x.shape[-1:]}, for x of shape {x.shape}, not"
                f" {parameter.shape}."
            )
    return parameters
