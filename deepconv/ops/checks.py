"""Checks and conversions of arguments that several operations share."""

from typing import Any

import jax
import jax.numpy as jnp

from deepconv.backend.fusion import Deferred


def as_floats(x: Any) -> jax.Array:
    """`x` as a JAX array. Refuses integers, since results take its type."""
    x = x if isinstance(x, Deferred) else jnp.asarray(x)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise TypeError(f"x must be floating point, not {x.dtype}; use x.astype('float32').")
    return x


def as_images(x: jax.Array) -> jax.Array:
    """`as_floats`, for a batch of images."""
    if x.ndim != 4:
        raise ValueError(f"x must have the four axes NHWC, not shape {x.shape}.")
    return as_floats(x)


def require_rate(rate: float) -> None:
    """Refuses a share that cannot be dropped."""
    if not 0 <= rate < 1:
        raise ValueError(f"rate is the share dropped, from 0 to below 1, not {rate}.")


def require_at_least(least: int, **arguments: int) -> None:
    """Refuses arguments that are not whole numbers from `least` up."""
    for name, value in arguments.items():
        if not hasattr(value, "__index__") or value < least:
            raise ValueError(f"{name} must be one whole number, at least {least}, not {value!r}.")
