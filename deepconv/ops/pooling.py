"""Max, average, stochastic and probability-weighted pooling.

All four take NHWC images `x`, the size of the square `window`, and the `stride` between windows, by
default the window's size. Output sizes round up, as `pooled_size` says.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from deepconv.backend.fusion import apply
from deepconv.backend.steps import first_hit
from deepconv.ops.checks import as_images
from deepconv.ops.windows import Pool

Cells = Sequence[jax.Array]


def stochastic_pool(
    key: jax.Array, x: jax.Array, *, window: int, stride: int | None = None
) -> jax.Array:
    """Samples one activation from each window, with probability p_i = a_i / sum(a).

    Negative values count as 0. The gradient goes to the sampled cell. At test time use
    `weighted_pool`, which is the mean of this sample.

    Zeiler and Fergus (2013), "Stochastic pooling for regularization of deep convolutional neural
    networks".

    Example:
        >>> x = jnp.array([1.6, 0, 0, 0, 0, 0, 0, 0, 2.4]).reshape(1, 3, 3, 1)
        >>> round(stochastic_pool(jax.random.key(0), x, window=3).item(), 1) in (1.6, 2.4)
        True
    """
    x, pool = as_images(x), _Stochastic.over(window, stride)
    return apply(pool, x, pool.seeds(key, x.shape))


class _Stochastic(Pool):
    picks = rectifies = True

    def pick(self, cells: Cells, /, *uniform: Any) -> tuple[jax.Array, list[jax.Array]]:
        """Samples a location l with p_l = a_l / sum(a), and gives a_l."""
        activations = [jax.nn.relu(cell) for cell in cells]
        cumulative = list(itertools.accumulate(activations))
        total = cumulative[-1]
        # l is the first location where p_1 + ... + p_l > u. Times the total, nothing divides by 0.
        threshold = uniform[0] * total
        passed = [partial_sum > threshold for partial_sum in cumulative]
        return first_hit(passed, activations, otherwise=total), passed


def weighted_pool(x: jax.Array, *, window: int, stride: int | None = None) -> jax.Array:
    """Probability-weighted pooling: sum(p_i a_i) with p_i = a_i / sum(a). Negatives count as 0.

    Example:
        >>> x = jnp.array([1.6, 0, 0, 0, 0, 0, 0, 0, 2.4]).reshape(1, 3, 3, 1)
        >>> round(weighted_pool(x, window=3).item(), 2)
        2.08
    """
    return apply(_Weighted.over(window, stride), as_images(x))


class _Weighted(Pool):
    rectifies = True

    def mix(self, cells: Cells, area: jax.Array) -> jax.Array:
        activations = [jax.nn.relu(cell) for cell in cells]
        total = functools.reduce(jnp.add, activations)
        # The scale cancels. It keeps squares of 1e30 or 1e-30 in range, in the gradient too.
        scale = jax.lax.stop_gradient(1 / jnp.where(total > 0, total, 1))
        squares = functools.reduce(jnp.add, [a * (a * scale) for a in activations])
        return squares / jnp.where(total > 0, total * scale, 1)


def max_pool(x: jax.Array, *, window: int, stride: int | None = None) -> jax.Array:
    """The largest value of each window. The gradient goes to the first cell that holds it.

    Example:
        >>> max_pool(jnp.ones((8, 32, 32, 64)), window=3, stride=2).shape
        (8, 16, 16, 64)
    """
    return apply(_Max.over(window, stride), as_images(x))


class _Max(Pool):
    outside = -jnp.inf
    picks = largest = True

    def pick(self, cells: Cells, /, *_: Any) -> tuple[jax.Array, list[jax.Array]]:
        largest = functools.reduce(jnp.maximum, cells)
        return largest, [cell == largest for cell in cells]


def average_pool(x: jax.Array, *, window: int, stride: int | None = None) -> jax.Array:
    """The mean of each window, over those of its cells that lie inside the image."""
    return apply(_Average.over(window, stride), as_images(x))


class _Average(Pool):
    affine = True

    def mix(self, cells: Cells, area: jax.Array) -> jax.Array:
        return functools.reduce(jnp.add, cells) * (1 / area)
