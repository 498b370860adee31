"""Upsampling by a whole factor."""

import jax
import jax.numpy as jnp
import numpy as np

from deepconv.ops.checks import as_images, require_at_least
from deepconv.ops.convolution import convolve


def upsample(x: jax.Array, *, factor: int, bilinear: bool = False) -> jax.Array:
    """Makes each pixel into `factor` x `factor` pixels.

    Args:
        x: Floating point, (batch, height, width, channels).
        factor: What the height and the width are multiplied by.
        bilinear: Whether to interpolate between the pixels' centres, and not repeat each value.
            Beyond the outermost centres, their values hold.

    Example:
        >>> x = jnp.array([0.0, 4.0]).reshape(1, 1, 2, 1)
        >>> upsample(x, factor=2, bilinear=True)[0, 0, :, 0]
        Array([0., 1., 3., 4.], dtype=float32)
    """
    x = as_images(x)
    require_at_least(1, factor=factor)
    count, height, width, channels = x.shape
    if bilinear:
        return _interpolated(x, factor)
    # On a CPU, the gradient of this takes half the time of a broadcast's.
    rows = jnp.concatenate([x] * factor, -1).reshape(count, height, width * factor * channels)
    return jnp.concatenate([rows] * factor, -1).reshape(count, height * factor, -1, channels)


def _interpolated(x: jax.Array, factor: int) -> jax.Array:
    """One convolution gives all the new pixels within an old one, as channels.

    `jax.image.resize` multiplies by a dense matrix, whose cost grows faster than the image.
    """
    count, height, width, channels = x.shape
    offsets = (np.arange(factor, dtype=np.float32) + 0.5) / factor - 0.5
    taps = np.maximum(1 - np.abs(offsets - np.float32([[-1], [0], [1]])), 0)
    kernel = np.einsum("ya,xb->yxab", taps, taps).reshape(3, 3, 1, -1)
    planes = x.transpose(0, 3, 1, 2).reshape(count * channels, height, width, 1)
    planes = jnp.concatenate([planes[:, :1], planes, planes[:, -1:]], 1)
    planes = jnp.concatenate([planes[:, :, :1], planes, planes[:, :, -1:]], 2)
    cells = convolve(planes, jnp.asarray(kernel)).reshape(
        count, channels, height, width, factor, factor
    )
    return cells.transpose(0, 2, 4, 3, 5, 1).reshape(count, height * factor, -1, channels)
