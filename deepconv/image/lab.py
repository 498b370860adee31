"""Changing the lightness of sRGB images in CIELAB space (D65 white), keeping their colour."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

_WHITE = np.array([[0.95047], [1.0], [1.08883]])
_XYZ_FROM_RGB = (
    np.array(
        [
            [0.412453, 0.357580, 0.180423],
            [0.212671, 0.715160, 0.072169],
            [0.019334, 0.119193, 0.950227],
        ]
    )
    / _WHITE
)
_KNEE = 6 / 29  # where CIELAB's cube root gives way to a straight line


def map_intensity(function: Callable[[jax.Array], jax.Array], images: jax.Array) -> jax.Array:
    """Transforms the Lab lightness of images with three channels, and each channel of any others.

    Args:
        function: Takes and returns planes in [0, 1], (planes, height, width).
        images: Floats, (count, height, width, channels), clipped here to [0, 1].

    Returns:
        Images of the same shape, in [0, 1].
    """
    planes = jnp.moveaxis(jnp.clip(images, 0, 1), -1, 0)
    if len(planes) == 3:
        roots = _root(_mix(_XYZ_FROM_RGB, _decode_gamma(planes)))
        lightness = jnp.clip(1.16 * roots[1] - 0.16, 0, 1)
        # a* and b* are differences of the roots, so moving all three alike keeps them.
        change = (function(lightness) - lightness) / 1.16
        xyz = _cube(jnp.maximum(roots + change[None], 0))
        planes = _encode_gamma(_mix(np.linalg.inv(_XYZ_FROM_RGB), xyz))
    else:
        planes = function(planes.reshape(-1, *planes.shape[2:])).reshape(planes.shape)
    return jnp.moveaxis(jnp.clip(planes, 0, 1), 0, -1)


def _mix(matrix: np.ndarray, planes: jax.Array) -> jax.Array:
    weights = matrix.astype(np.float32)[:, :, None, None, None]
    return planes[:1] * weights[:, 0] + planes[1:2] * weights[:, 1] + planes[2:] * weights[:, 2]


def _power(x: jax.Array, exponent: float) -> jax.Array:
    # XLA's CPU backend vectorises exp and log.
    return jnp.exp(exponent * jnp.log(jnp.maximum(x, 1e-6)))


def _decode_gamma(x: jax.Array) -> jax.Array:
    return jnp.where(x > 0.04045, _power((x + 0.055) / 1.055, 2.4), x / 12.92)


def _encode_gamma(x: jax.Array) -> jax.Array:
    return jnp.where(x > 0.0031308, 1.055 * _power(x, 1 / 2.4) - 0.055, 12.92 * x)


def _root(x: jax.Array) -> jax.Array:
    return jnp.where(x > _KNEE**3, _power(x, 1 / 3), x / (3 * _KNEE**2) + 4 / 29)


def _cube(x: jax.Array) -> jax.Array:
    return jnp.where(x > _KNEE, x**3, 3 * _KNEE**2 * (x - 4 / 29))
