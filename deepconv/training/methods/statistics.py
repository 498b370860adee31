"""Measures the batch statistics of weights that were never trained with, such as an average."""

from typing import Any

import jax
import jax.numpy as jnp

from deepconv import nets
from deepconv.model import weights
from deepconv.training import step

EXAMPLES = 2048
"""About how many training examples the statistics are measured on."""
_ROUNDING = 1e-5


def of_batch(
    program: step.Program, variables: nets.Variables, key: jax.Array, images: Any, targets: Any
) -> dict[str, jax.Array]:
    """By name, the value at which each running average would settle if this batch were repeated.

    A layer keeps `new = momentum * old + (1 - momentum) * wanted`. Two values of `old` give
    away both unknowns, whatever the layer is and however slowly it forgets.
    """
    distort_key, net_key = jax.random.split(key)
    images, _ = program.task.augment(
        distort_key, program.distort, program.prepared(images), targets
    )

    def after_pass(values: dict[str, jax.Array]) -> dict[str, jax.Array]:
        _, changed = program.forward(replaced(variables, values), images, net_key, None)
        return weights.named(changed)

    stored, new = weights.named(variables), after_pass({})
    # Fitted and frozen layers hand back the very arrays that they got. Scalars are counters.
    old = {
        name: stored[name]
        for name, x in new.items()
        if x is not stored[name] and x.ndim and jnp.issubdtype(x.dtype, jnp.floating)
    }
    # A derivative would not pass NNX's `stop_gradient`. A long way keeps rounding out of the slope.
    far = {name: 1024 * (1 + abs(x)) for name, x in old.items()}
    from_far = after_pass(far)
    return {
        name: _settled(x, new[name], slope=(from_far[name] - new[name]) / (far[name] - x))
        for name, x in old.items()
    }


def replaced(variables: nets.Variables, values: dict[str, Any]) -> nets.Variables:
    """`variables`, with new `values` for some of their names, in the types that they had."""
    leaves = [
        values[name].astype(leaf.dtype) if name in values else leaf
        for name, leaf in weights.named(variables).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(variables), leaves)


def _settled(old: jax.Array, new: jax.Array, slope: jax.Array) -> jax.Array:
    """Other state, such as spectral normalisation's vector, has no one momentum, and stays."""
    is_average = (jnp.ptp(slope) < _ROUNDING) & (slope < 1 - _ROUNDING)
    return jnp.where(is_average, old + (new - old) / (1 - slope), old)
