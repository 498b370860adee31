"""Locally connected layers: convolutions whose weights are not shared between positions."""

import itertools

import jax
import jax.numpy as jnp

from deepconv.backend.fusion import apply
from deepconv.ops.checks import as_images, require_at_least
from deepconv.ops.dense import MatrixProduct


def locally_connected(x: jax.Array, kernel: jax.Array, *, size: int, padding: int = 0) -> jax.Array:
    """Multiplies the `size` x `size` patch at each position by that position's own weights.

    Args:
        x: Floating point, (batch, height, width, channels).
        kernel: (positions, size * size * input channels, output channels). Positions go row by
            row, and a patch is flattened as (height, width, channels).
        size: The patch's size.
        padding: Zeros on every side.

    Example:
        >>> locally_connected(jnp.ones((8, 6, 6, 2)), jnp.ones((16, 18, 5)), size=3).shape
        (8, 4, 4, 5)
    """
    x, kernel = as_images(x), jnp.asarray(kernel)
    require_at_least(1, size=size)
    require_at_least(0, padding=padding)
    batch, *sizes, channels = x.shape
    height, width = (max(0, n + 2 * padding - size + 1) for n in sizes)
    wanted = (height * width, size * size * channels)
    if kernel.shape[:-1] != wanted:
        raise ValueError(f"kernel must be {wanted} by output channels, not {kernel.shape}.")
    x = jnp.pad(jnp.moveaxis(x, 0, 2), [(padding, padding)] * 2 + [(0, 0)] * 2)
    corners = itertools.product(range(size), repeat=2)
    patches = jnp.concatenate([x[i : i + height, j : j + width] for i, j in corners], -1)
    y = apply(MatrixProduct(), patches.reshape(wanted[0], batch, wanted[1]), kernel)
    return jnp.moveaxis(y.reshape(height, width, batch, kernel.shape[-1]), 2, 0)
