"""Pooling whose gradient is one elementwise loop, and keeps only the place of a chosen cell.

A place is a cell's number in its window, row by row.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from deepconv.backend.steps import Pooling, Shape, first_hit, widened


def pool(step: Pooling, x: jax.Array, *seeds: jax.Array) -> jax.Array:
    """`step(x, *seeds)`."""
    if step.picks:
        return _picked(step, x, step.uniforms(x.shape, *seeds))
    return step.mix(_cells(step, x), step.areas(x.shape)).astype(x.dtype)


# Each tangent below is the transpose of `_spread`, which reverse mode transposes back. A `FastPath`
# would loop under `vmap`, where an ensemble's members should share each kernel launch.


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _picked(step: Pooling, x: jax.Array, uniforms: list[jax.Array]) -> jax.Array:
    return step.pick(_cells(step, x), *uniforms)[0].astype(x.dtype)


@_picked.defjvp
def _picked_jvp(step: Pooling, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    x, uniforms = primals
    y = _picked(step, x, uniforms)
    _, place = step.choose(_cells(step, lax.stop_gradient(x)), *uniforms)
    place = place.astype(np.min_scalar_type(step.window**2))

    def share(own: jax.Array, place: jax.Array, gradient: jax.Array) -> jax.Array:
        return jnp.where(own == place.astype(np.int32), widened(gradient), 0)

    def forward(tangent: jax.Array, place: jax.Array) -> jax.Array:
        backward = functools.partial(_spread, step, x.shape, x.dtype, share, place)
        return jax.linear_transpose(backward, y)(tangent)[0]

    # Without the checkpoint, JAX would keep a mask of the input's size for each overlapping window.
    return y, jax.checkpoint(forward, prevent_cse=False)(tangents[0], place)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _cells(step: Pooling, x: jax.Array) -> list[jax.Array]:
    return [widened(cell) for cell in step.cells(x, step.outside)]


@_cells.defjvp
def _cells_jvp(step: Pooling, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (x,) = primals
    cells = _cells(step, x)

    def share(own: jax.Array, *gradients: jax.Array) -> jax.Array:
        return first_hit([own == place for place in range(len(cells))], gradients, 0)

    backward = functools.partial(_spread, step, x.shape, x.dtype, share)
    return cells, list(jax.linear_transpose(backward, *cells)(tangents[0]))


def _spread(
    step: Pooling, shape: Shape, dtype: Any, share: Callable[..., jax.Array], *pooled: jax.Array
) -> jax.Array:
    """For each cell, the sum over its windows of `share(its place, *what pooled holds there)`.

    The images are seen as blocks of stride x stride cells, and each cell collects from the few
    windows that reach its block. The place is -1 for a window that does not hold the cell.
    """
    (batch, *sizes, channels), stride = shape, step.stride
    rows, columns = (-(-size // stride) for size in sizes)
    blocked = batch, rows, stride, columns, stride, channels
    back = (step.window - 1) // stride
    _, height, width, _ = pooled[0].shape
    edges = [(0, 0, 0), (back, rows - height, 0), (back, columns - width, 0), (0, 0, 0)]
    padded = [lax.pad(array, array.dtype.type(0), edges) for array in pooled]
    shares = []
    for up, left in itertools.product(range(back + 1), repeat=2):
        row, column = np.indices((stride, stride)) + stride * np.reshape([up, left], (2, 1, 1))
        own = np.where(np.maximum(row, column) < step.window, row * step.window + column, -1)
        windows = (array[:, back - up :, back - left :][:, :rows, :columns] for array in padded)
        shares.append(
            share(
                lax.broadcast_in_dim(own.astype(np.int32), blocked, (2, 4)),
                *(lax.broadcast_in_dim(array, blocked, (0, 1, 3, 5)) for array in windows),
            )
        )
    total = functools.reduce(jnp.add, shares).astype(dtype)
    return lax.slice(total.reshape(batch, rows * stride, -1, channels), (0, 0, 0, 0), shape)
