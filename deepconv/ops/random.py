"""Cheap random numbers for masks and sampling."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Float32 numbers in [0, 1), each a hash of the key and of its own position.

    A few integer operations a number, which fuse into whatever uses them. The values do not depend
    on how the result is sharded. They suit masks and sampling, not cryptography.

    Args:
        key: One JAX key, typed or raw.
        shape: Of the result; fewer than 2**32 numbers.
    """
    counter, salt = seeds(key, shape)
    return uniform_at(counter + positions(shape), salt)


def seeds(
    key: jax.Array, shape: tuple[int, ...] = (), stream: Any = 0
) -> tuple[jax.Array, jax.Array]:
    """A first counter and a salt, for the numbers of an array of `shape`."""
    if math.prod(shape) >= 2**32:
        raise ValueError(f"shape {shape} holds 2**32 numbers or more; draw it in parts.")
    words = jax.random.key_data(key)
    if words.ndim != 1:
        raise ValueError(f"key must be one key, not an array of shape {key.shape}; use jax.vmap.")
    first, second = jnp.uint32(0x9E3779B9), jnp.uint32(0x7F4A7C15)
    for word in words:  # so that keys one bit apart give unrelated numbers
        first, second = _mix(second + word), first
    return first, _mix(stream + (second ^ first))


def positions(shape: tuple[int, ...]) -> jax.Array:
    """The number of each entry, row by row."""
    position = jnp.zeros(shape, jnp.uint32)
    for axis in range(len(shape)):
        step = np.uint32(math.prod(shape[axis + 1 :]))
        position += step * lax.broadcasted_iota(jnp.uint32, shape, axis)
    return position


def bits_at(counter: jax.Array, salt: jax.Array) -> jax.Array:
    """32 random bits for each pair of words."""
    return _mix(_mix(counter) ^ salt)


def uniform_at(counter: jax.Array, salt: jax.Array) -> jax.Array:
    """A number in [0, 1) for each pair of words."""
    return (bits_at(counter, salt) >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def _mix(x: jax.Array) -> jax.Array:
    """A bijection of 32-bit words: Wellons's lowbias32, which is in the public domain."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)
