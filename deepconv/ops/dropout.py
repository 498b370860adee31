"""Dropout."""

import jax
import jax.numpy as jnp

from deepconv.backend.steps import widened
from deepconv.ops.checks import as_floats, require_rate
from deepconv.ops.random import uniform


def dropout(key: jax.Array, x: jax.Array, *, rate: float) -> jax.Array:
    """Zeroes a share `rate` of `x` and scales the rest, so that the mean stays `x`.

    Hinton et al. (2012), "Improving neural networks by preventing co-adaptation of feature
    detectors". At test time, leave the call out.
    """
    x = as_floats(x)
    require_rate(rate)
    kept = (widened(x) / (1 - rate)).astype(x.dtype)
    return jnp.where(uniform(key, x.shape) >= rate, kept, 0)
