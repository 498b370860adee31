"""An accelerator's pools, run on the CPU against their definitions."""

import functools

import jax
import numpy as np
import pytest

from deepconv import ops

POOLS = {
    "max": ops.max_pool,
    "stochastic": lambda x, **sizes: ops.stochastic_pool(jax.random.key(0), x, **sizes),
    "average": ops.average_pool,
    "weighted": ops.weighted_pool,
}


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize(
    ("sides", "window", "stride", "dtype"),
    [
        ((7, 4), 2, 2, "float32"),
        ((6, 9), 3, 2, "bfloat16"),
        ((8, 6), 2, 3, "float32"),
        ((2, 5), 3, 1, "float32"),
    ],
)
def test_values_and_gradients(
    name, sides, window, stride, dtype, normal, with_gradients, assert_as_defined
):
    x = normal(3, *sides, 5, dtype=dtype).round()  # with ties, and windows with nothing positive
    pool = functools.partial(POOLS[name], window=window, stride=stride)
    assert_as_defined(with_gradients(pool), x, tolerance=1e-5 if dtype == "float32" else 2**-7)


@pytest.mark.parametrize("name", POOLS)
def test_a_nan_goes_where_the_definition_puts_it(name, normal, with_gradients, assert_as_defined):
    x = normal(2, 4, 4, 2)
    x[0, 1, 2, 0] = np.nan
    assert_as_defined(with_gradients(functools.partial(POOLS[name], window=2)), x)


@pytest.mark.parametrize("name", ["max", "stochastic"])
def test_the_gradient_keeps_one_byte_for_each_output(name, normal):
    with ops.targeting("gpu"):
        y, backward = jax.vjp(lambda x: POOLS[name](x, window=3, stride=2), normal(2, 9, 9, 4))
    kept = [leaf for leaf in jax.tree.leaves(backward) if np.size(leaf) >= y.size]
    assert sum(leaf.nbytes for leaf in kept) == y.size
