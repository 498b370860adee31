import contextlib
import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from deepconv import ops
from deepconv.ops import pooling

KEY = jax.random.key(0)
SLIDE = np.array([1.6, 0, 0, 0, 0, 0, 0, 0, 2.4], np.float32)
stochastic = functools.partial(ops.stochastic_pool, KEY)
POOLS = [ops.max_pool, ops.average_pool, ops.weighted_pool, stochastic]


@functools.partial(jax.jit, static_argnums=0, static_argnames=("window", "stride"))
def pooled(pool, x, g=1.0, **options):
    y, back = jax.vjp(functools.partial(pool, **options), x)
    return y, back(jnp.broadcast_to(g, y.shape).astype(y.dtype))[0]


def copies(values, count=4000, dtype="float32"):
    side = int(len(values) ** 0.5)
    return np.tile(np.array(values).astype(dtype).reshape(1, side, side, 1), (count, 1, 1, 1))


def largest(a):
    return a.max(), np.arange(a.size) == a.argmax()


def mean(a):
    return a.mean(), np.full(a.size, 1 / a.size)


def weighted(a):
    a = a.clip(0)
    y = (a * a).sum() / (a.sum() or 1)
    return y, (a > 0) * (2 * a - y) / (a.sum() or 1)


def by_loops(rule, x, g, window, stride):
    y, dx = np.zeros(g.shape), np.zeros(x.shape)
    for n, i, j, c in np.ndindex(g.shape):
        at = n, slice(i * stride, i * stride + window), slice(j * stride, j * stride + window), c
        y[n, i, j, c], slope = rule(x[at].astype(np.float64).ravel())
        dx[at] += g[n, i, j, c] * slope.reshape(x[at].shape)
    return y, dx


@pytest.mark.parametrize("path", [contextlib.nullcontext, ops.plain_definitions])
@pytest.mark.parametrize(
    ("window", "stride", "dtype"),
    [
        (3, 2, "bfloat16"),
        (2, 2, "float32"),
        (2, 3, "float32"),
        (3, 1, "bfloat16"),
        (7, 4, "float32"),
    ],
)
@pytest.mark.parametrize(
    ("pool", "rule"),
    [(ops.max_pool, largest), (ops.average_pool, mean), (ops.weighted_pool, weighted)],
)
def test_pools_equal_plain_loops(pool, rule, window, stride, dtype, path):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 6, 9, 3)).astype(dtype)
    sides = [ops.pooled_size(side, window, stride) for side in (6, 9)]
    g = random.normal(size=(2, *sides, 3)).astype(dtype).astype(np.float32)
    with path():
        actual = pooled(pool, x, g, window=window, stride=stride)
    tolerance = 1e-5 if dtype == "float32" else 1e-2
    for a, expected in zip(actual, by_loops(rule, x, g, window, stride), strict=True):
        assert a.dtype == dtype
        np.testing.assert_allclose(a.astype(float), expected, tolerance, tolerance)


def test_sizes_round_up_with_no_window_outside():
    assert [ops.pooled_size(side, 3, 2) for side in (32, 16, 8)] == [16, 8, 4]
    assert ops.pooled_size(6, 2, 3) == 2
    for side, window, stride in itertools.product(range(1, 9), repeat=3):
        last = (ops.pooled_size(side, window, stride) - 1) * stride
        assert last < side <= last + max(window, stride)
        assert last == 0 or last - stride + window < side


def test_the_slides_window():
    np.testing.assert_allclose(pooled(ops.weighted_pool, copies(SLIDE), window=3)[0], 2.08, 1e-6)
    y, dx = map(np.asarray, pooled(stochastic, copies(SLIDE), window=3))
    assert set(y.ravel()) == {SLIDE[0], SLIDE[8]}
    assert np.mean(y == SLIDE[8]) == pytest.approx(0.6, abs=0.025)
    np.testing.assert_array_equal(dx, copies(SLIDE) == y)


@pytest.mark.parametrize("pool", [stochastic, ops.weighted_pool])
def test_zero_windows_give_zero_and_negatives_count_as_zero(pool):
    y, dx = pooled(pool, copies([0, 0, 0, 0]), window=2)
    assert not np.any(y) and not np.any(dx)
    np.testing.assert_array_equal(pooled(pool, copies([1, -0.99, 0, 0]), window=2)[0], 1)


@pytest.mark.parametrize(
    ("scale", "dtype"), [(1e-30, "float32"), (1e30, "float32"), (300, "float16"), (1, "bfloat16")]
)
def test_extreme_values_keep_their_frequencies(scale, dtype):
    x = copies(scale * np.arange(1, 5), dtype=dtype)
    y = np.asarray(pooled(stochastic, x, window=2)[0])
    frequencies = [np.mean(y == value) for value in x[0].ravel()]
    assert frequencies == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.025)
    y, dx = pooled(ops.weighted_pool, x, window=2)
    np.testing.assert_allclose(np.asarray(y, float), 3 * scale, 1e-2)
    assert np.isfinite(np.asarray(dx, float)).all()


@pytest.mark.parametrize("path", [contextlib.nullcontext, ops.plain_definitions])
@pytest.mark.parametrize(("draw", "expected"), [(0, 0), (1 - 2**-24, -1)])
def test_the_ends_of_the_draw_pick_neither_zeros_nor_padding(monkeypatch, draw, expected, path):
    @dataclasses.dataclass(frozen=True)
    class Rigged(pooling._Stochastic):  # a type of its own, so that no kernel is reused
        def uniform(self, counter, salt):
            return 0 * super().uniform(counter, salt) + draw

    monkeypatch.setattr(pooling, "_Stochastic", Rigged)
    x = np.random.default_rng(0).uniform(0.1, 9, (1000, 2, 2, 1)).astype(np.float32)
    x[:, 0, 0] = 0
    with path():
        y = jax.jit(functools.partial(stochastic, window=3))(x)
    np.testing.assert_array_equal(y.ravel(), x.reshape(-1, 4)[:, 1:][:, expected])


def test_draws_are_independent_across_windows_maps_and_keys():
    x = np.tile(np.arange(1, 26, dtype=np.float32).reshape(1, 5, 5, 1), (4000, 1, 1, 2))
    draw = jax.jit(jax.vmap(lambda key: ops.stochastic_pool(key, x, window=3, stride=2)))
    y = np.moveaxis(draw(jax.random.split(KEY)), 1, -1).reshape(16, -1)
    neighbours = np.vstack([y[:, 1:], y[:, :-1]])
    assert np.abs(np.corrcoef(neighbours) - np.eye(32)).max() < 0.07


def test_overlapping_draws_send_their_gradients_to_the_drawn_cells():
    x = np.random.default_rng(0).permutation(120).reshape(2, 6, 5, 2).astype("bfloat16") + 1
    y, dx = pooled(stochastic, x, window=3, stride=2)
    np.testing.assert_array_equal(dx, (x[..., None] == np.ravel(y)).sum(-1))


def test_a_tie_sends_the_gradient_once():
    assert pooled(ops.max_pool, copies([1, 1, 1, 1]), window=2)[1][0].sum() == 1


@pytest.mark.parametrize("pool", POOLS)
def test_nan_is_passed_on(pool):
    assert np.isnan(pooled(pool, copies([1, np.nan, 2, 3]), window=2)[0]).all()


@pytest.mark.parametrize("pool", POOLS)
def test_the_gpu_path_is_elementwise_and_gives_the_same_numbers(pool):
    x = np.random.default_rng(0).normal(size=(2, 6, 6, 3)).astype("bfloat16")
    expected = pooled(pool, x, window=3, stride=2)
    with ops.targeting("gpu"):
        actual = pooled(pool, x, window=3, stride=2)
        text = (
            pooled.trace(pool, x, window=3, stride=2).lower(lowering_platforms=("cuda",)).as_text()
        )
    assert not any(word in text for word in ("scatter", "gather", "reduce_window", "threefry"))
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a.astype(float), e.astype(float), 2**-7)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="window"):
        ops.max_pool(copies(SLIDE), window=(2, 2))
    with pytest.raises(ValueError, match="four axes"):
        ops.max_pool(SLIDE, window=2)


@pytest.mark.parametrize(("window", "stride"), [(2, 2), (3, 2), (2, 3), (3, 1), (5, 2), (1, 1)])
@pytest.mark.parametrize("size", [(7, 9), (6, 8)])
def test_window_cells_are_each_windows_pixels(window, stride, size):
    x = np.random.default_rng(0).random((2, *size, 3), np.float32)
    rows, columns = (ops.pooled_size(each, window, stride) for each in size)
    padded = np.pad(x, [(0, 0), (0, 9), (0, 9), (0, 0)], constant_values=-7)
    cells = ops.window_cells(x, window=window, stride=stride, outside=-7)
    for cell, (i, j) in zip(cells, np.ndindex(window, window), strict=True):
        np.testing.assert_array_equal(cell, padded[:, i::stride, j::stride][:, :rows, :columns])
