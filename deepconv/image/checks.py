"""Checks shared by the image functions and their settings."""

import math
import numbers

import jax
import jax.numpy as jnp
import numpy as np


def check_axes(images: jax.Array | np.ndarray) -> None:
    """Refuses anything but four axes."""
    if images.ndim != 4:
        raise ValueError(
            f"images must have shape (count, height, width, channels), got {images.shape}; "
            "add the missing axes with images[None] or images[..., None]"
        )


def check_batch(images: jax.Array) -> None:
    """Refuses anything but a float NHWC batch."""
    check_axes(images)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise TypeError(f"images must be floats, got {images.dtype}; convert with to_float(images)")


def check_real(
    settings: object, *names: str, positive: bool = False, below: float = math.inf
) -> None:
    """Requires fields in [0, below), or (0, below), and stores them as plain floats.

    Equal settings then have equal JSON, whether they were typed as 15, 15.0 or a NumPy scalar.
    """
    for name in names:
        value = getattr(settings, name)
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(_must_be("a number", settings, name))
        if not 0 <= float(value) < below or (positive and value == 0):
            limits = "above 0" if positive else "at least 0"
            limits += " and finite" if below == math.inf else f" and below {below:g}"
            raise ValueError(_must_be(limits, settings, name))
        object.__setattr__(settings, name, float(value))


def check_whole(settings: object, *names: str, least: int = 1, odd: bool = False) -> None:
    """Requires whole-number fields of at least `least`, and stores them as plain ints."""
    for name in names:
        value = getattr(settings, name)
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(_must_be("a whole number", settings, name))
        if int(value) < least or (odd and value % 2 == 0):
            raise ValueError(_must_be(f"{'odd and ' * odd}at least {least}", settings, name))
        object.__setattr__(settings, name, int(value))


def check_flag(settings: object, *names: str) -> None:
    """Requires fields that are True or False, so that a probability is not taken for True."""
    for name in names:
        if not isinstance(getattr(settings, name), bool):
            raise TypeError(_must_be("True or False", settings, name))


def cropped_size(crop: int | None, height: int, width: int) -> tuple[int, int]:
    """Returns the size left by a square crop, refusing one that does not fit."""
    if crop is None:
        return height, width
    if crop > min(height, width):
        raise ValueError(
            f"crop={crop} does not fit {height}x{width} images; use at most {min(height, width)}"
        )
    return crop, crop


def _must_be(wanted: str, settings: object, name: str) -> str:
    return f"{type(settings).__name__}.{name} must be {wanted}, got {getattr(settings, name)!r}"
