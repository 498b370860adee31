"""An accelerator's operations together, under JAX's transformations."""

import jax
import numpy as np
import pytest

from deepconv import ops


@pytest.fixture
def net(normal):
    kernel, weights, bias, key = normal(2, 2, 3, 5), normal(5, 3), normal(3), jax.random.key(0)

    def run(x):
        x = ops.max_pool(ops.convolve(x, kernel, padding=1), window=3, stride=2)
        x = ops.weighted_pool(ops.stochastic_pool(key, x, window=2, stride=1), window=2)
        return ops.dropconnect(key, x, weights, bias)

    return run


def test_transformations(transform, net, normal, assert_as_defined):
    assert_as_defined(transform(net), normal(4, 6, 7, 3), tolerance=1e-4)


def test_xla_splits_a_sharded_batch_without_moving_it(net, normal, assert_as_defined):
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("batch",))
    x = jax.device_put(normal(64, 6, 7, 3), jax.NamedSharding(mesh, jax.P("batch")))
    gradient = jax.grad(lambda x: (net(x) ** 2).sum())
    with ops.targeting("gpu"):
        compiled = jax.jit(gradient).lower(x).compile()
    assert compiled.output_shardings.is_equivalent_to(x.sharding, x.ndim)
    moves = "all-gather", "all-to-all", "all-reduce", "collective-permute"
    assert not [word for word in moves if word in compiled.as_text()]
    assert_as_defined(gradient, x, tolerance=1e-4)


def test_vmap_adds_no_loop(normal):
    def loss(x, kernel):
        x = ops.max_pool(ops.convolve(x, kernel), window=2)
        return ops.average_pool(x, window=2).sum()

    with ops.targeting("gpu"):
        members = jax.jit(jax.vmap(jax.grad(loss, 1)))
        traced = members.trace(normal(2, 2, 6, 6, 8), normal(2, 3, 3, 8, 8))
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.convolution" in text
    assert not [word for word in ("while", "scatter", "reduce_window") if word in text]
