"""An exponential moving average (EMA) of the weights."""

from typing import Any

import jax
import jax.numpy as jnp

_WARMUP = 10
"""Until the decay sets a shorter span, the average covers about one step in so many."""


def start(params: Any) -> Any:
    """Room for the average, which the first step fills. Half precision would lose its steps."""
    return jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.promote_types(x.dtype, "float32")), params)


def update(decay: float, average: Any, params: Any, steps_before: jax.Array) -> Any:
    """The average after one more step, which gave `params`."""
    share = jnp.maximum(1 - decay, _WARMUP / (_WARMUP + steps_before))
    return jax.tree.map(
        lambda old, new: old + share.astype(old.dtype) * (new - old), average, params
    )
