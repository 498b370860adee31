"""Keeps a short program on the thread that calls it."""

import math

import jax

from deepconv.backend.machine import native_platform

_MOST_PIXELS = 2**14


def synchronous_if_small(result: jax.Array, images: jax.Array) -> jax.Array:
    """`result`. If `images` have few pixels, a CPU runs the whole program in the calling thread.

    Waking another thread and being woken by it can take longer than a net does on one image. JAX
    has only a global setting against that, but it dispatches a program with a host callback
    synchronously. The barrier keeps an unused callback from JAX's pruning, and XLA then removes it.
    The price is that such a program stays out of the persistent compilation cache.
    """
    if native_platform() != "cpu" or math.prod(images.shape[:-1]) > _MOST_PIXELS:
        return result
    unused = jax.pure_callback(lambda: False, jax.ShapeDtypeStruct((), bool))
    return jax.lax.optimization_barrier((result, unused))[0]
