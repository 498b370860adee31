"""Batch normalisation (Ioffe and Szegedy, 2015)."""

import math

import jax
import jax.numpy as jnp

from deepconv.backend.fusion import with_sums
from deepconv.ops.affine import scale_and_shift


def batch_moments(
    x: jax.Array, weights: jax.Array, *, axis_name: str | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`x` itself, and the mean and variance of each of its channels.

    Args:
        x: (batch, ..., channels).
        weights: (batch,): 1 for each real example and 0 for padding.
        axis_name: That of a `pmap` or `shard_map`, over whose devices the batch extends.
    """
    x, sums = with_sums(x)
    sums, count = (sums * weights[:, None, None]).sum(0), weights.sum() * math.prod(x.shape[1:-1])
    if axis_name is not None:
        sums, count = jax.lax.psum((sums, count), axis_name)
    # XLA turns a division into this product on several devices but not on one, which rounds apart.
    mean, mean_square = sums * (1 / count)
    return x, mean, jnp.maximum(mean_square - mean**2, 0)


def normalize(
    x: jax.Array,
    mean: jax.Array,
    variance: jax.Array,
    gain: jax.Array,
    bias: jax.Array,
    epsilon: float,
) -> jax.Array:
    """gain (x - mean) / sqrt(variance + epsilon) + bias, with one value of each for a channel."""
    factor = gain * jax.lax.rsqrt(variance + epsilon)
    return scale_and_shift(x, factor, bias - mean * factor)
