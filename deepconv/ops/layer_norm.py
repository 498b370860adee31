"""Layer normalisation (Ba, Kiros and Hinton, 2016)."""

import jax
import jax.numpy as jnp

from deepconv.backend.steps import widened


def layer_norm(x: jax.Array, gain: jax.Array, bias: jax.Array, epsilon: float) -> jax.Array:
    """gain (x - mean) / sqrt(variance + epsilon) + bias, with the moments of each pixel's channels.

    `x` is (batch, ..., channels), and `gain` and `bias` are (channels,).
    """
    centred = widened(x) - widened(x).mean(-1, keepdims=True)
    factor = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + epsilon)
    gain, bias = (jnp.broadcast_to(parameter, x.shape) for parameter in (gain, bias))
    return (centred * factor * gain + bias).astype(x.dtype)
