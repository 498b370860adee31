"""Maxout units."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from deepconv.backend import steps
from deepconv.backend.fusion import apply
from deepconv.ops.checks import as_floats, require_at_least


def maxout(x: jax.Array, *, pieces: int) -> jax.Array:
    """The largest of each unit's linear pieces. The gradient goes to the first that holds it.

    Goodfellow, Warde-Farley, Mirza, Courville and Bengio (2013), "Maxout networks".

    Args:
        x: (..., pieces * units): the first piece of every unit, then the second, and so on.
        pieces: How many pieces a unit has.

    Example:
        >>> maxout(jnp.array([1.0, -5, 3, -2]), pieces=2).tolist()
        [3.0, -2.0]
    """
    x = as_floats(x)
    require_at_least(1, pieces=pieces)
    if x.shape[-1] % pieces:
        raise ValueError(f"pieces must divide the last axis of x, but got {pieces} and {x.shape}.")
    return apply(_Maxout(int(pieces)), x)


class _Maxout(steps.ChannelChoice):
    increasing = True

    def function(self, pieces: Sequence[jax.Array]) -> jax.Array:
        largest = functools.reduce(jnp.maximum, jax.lax.stop_gradient(pieces))
        return steps.first_hit([piece == largest for piece in pieces], pieces, largest)

    def __call__(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return self.function(jnp.split(x, self.pieces, -1))
