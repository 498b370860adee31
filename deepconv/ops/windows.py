"""The windows of a pool, as shifted slices. Output sizes round up, as `pooled_size` says."""

import itertools
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from deepconv.backend import steps
from deepconv.ops import random
from deepconv.ops.checks import as_images, require_at_least


class Pool(steps.Pooling):
    """Base class of the pools, which say only what becomes of one window's cells."""

    @classmethod
    def over(cls, window: int, stride: int | None) -> Self:
        stride = window if stride is None else stride
        require_at_least(1, window=window, stride=stride)
        return cls(int(window), int(stride))

    def __call__(self, x: jax.Array, /, *seeds: jax.Array) -> jax.Array:
        cells = self.cells(steps.widened(x), self.outside)
        if not self.picks:
            return self.mix(cells, jnp.asarray(self.areas(x.shape))).astype(x.dtype)
        value, hits = self.pick(jax.lax.stop_gradient(cells), *self.uniforms(x.shape, *seeds))
        return steps.first_hit(hits, cells, value).astype(x.dtype)

    def cells(self, x: jax.Array, outside: float) -> list[jax.Array]:
        spans = [(count - 1) * self.stride + 1 for count in self.output_shape(x.shape)[1:3]]
        ends = [
            max(0, span + self.window - 1 - size)
            for span, size in zip(spans, x.shape[1:3], strict=True)
        ]
        x = jax.lax.pad(x, x.dtype.type(outside), [(0, end, 0) for end in (0, *ends, 0)])
        return [
            jax.lax.slice_in_dim(
                jax.lax.slice_in_dim(x, i, i + spans[0], self.stride, 1),
                j,
                j + spans[1],
                self.stride,
                2,
            )
            for i, j in itertools.product(range(self.window), repeat=2)
        ]

    def areas(self, shape: steps.Shape) -> np.ndarray:
        rows, columns = (
            np.minimum(self.window, size - np.arange(count) * self.stride)
            for size, count in zip(shape[1:3], self.output_shape(shape)[1:3], strict=True)
        )
        return np.outer(rows, columns).astype(np.float32)[None, :, :, None]

    def seeds(self, key: jax.Array, shape: steps.Shape) -> jax.Array:
        """(batch, 2): with these, each example gets its part of `uniform(key, pooled shape)`."""
        batch, *pooled = self.output_shape(shape)
        counter, salt = random.seeds(key, (batch, *pooled))
        counters = counter + np.uint32(math.prod(pooled)) * jnp.arange(batch, dtype=jnp.uint32)
        return jnp.stack([counters, jnp.broadcast_to(salt, counters.shape)], 1)

    def uniforms(self, shape: steps.Shape, *seeds: jax.Array) -> list[jax.Array]:
        places = (1, *self.output_shape(shape)[1:])
        words = (each[:, :, None, None, None] for each in seeds)
        return [self.uniform(each[:, 0] + random.positions(places), each[:, 1]) for each in words]

    def uniform(self, counter: jax.Array, salt: jax.Array) -> jax.Array:
        return random.uniform_at(counter, salt)


def window_cells(
    x: jax.Array, *, window: int, stride: int | None = None, outside: float = 0.0
) -> list[jax.Array]:
    """For each cell of a window, row by row, what all the windows hold there.

    A pool of your own is a function of this list. Cells beyond the image hold `outside`.

    Example:
        >>> cells = window_cells(jnp.array([[3.0, 0], [0, 4]]).reshape(1, 2, 2, 1), window=2)
        >>> jnp.sqrt(sum(cell**2 for cell in cells)).item()  # L2 pooling
        5.0
    """
    x, pool = as_images(x), Pool.over(window, stride)
    step, (rows, columns) = pool.stride, pool.output_shape(x.shape)[1:3]
    # The gradient of a strided slice is slow. So the pixels are first dealt into one array for each
    # offset within a stride, of which every cell is a plain slice.
    height, width = (count + (window - 1) // step for count in (rows, columns))
    x = x[:, : height * step, : width * step]
    ends = (0, height * step - x.shape[1], width * step - x.shape[2], 0)
    x = jax.lax.pad(x, x.dtype.type(outside), [(0, end, 0) for end in ends])
    x = x.reshape(x.shape[0], height, step, width, step, x.shape[3])
    offsets = [jnp.split(row, step, axis=4) for row in jnp.split(x, step, axis=2)]
    cells = [
        offsets[i % step][j % step].squeeze((2, 4))[:, i // step :, j // step :][:, :rows, :columns]
        for i, j in itertools.product(range(window), repeat=2)
    ]
    return jax.lax.optimization_barrier(cells)  # or XLA repeats the slicing in every reader
