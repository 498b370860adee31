"""A training step gives the same with its updates inside the gradients' kernels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from deepconv import ops
from deepconv.backend.cpu.dense import update_fusion
from deepconv.backend.fusion import fusing_updates

SGD = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(lambda n: 0.1 / (n + 1), 0.9, True))
OPTIMIZERS = {
    "sgd": (SGD, 2),
    "adam": (optax.adamw(0.01, eps=0.01), 2),
    "clipped": (optax.chain(optax.clip_by_global_norm(1), SGD), 0),
    "frozen": (optax.set_to_zero(), 2),
}
"""Each with the number of updates that it lets fuse."""


@pytest.fixture(autouse=True)
def small_layers_too(monkeypatch):
    monkeypatch.setattr(update_fusion, "_FEWEST_WEIGHTS", 0)


def train_step(optimizer, layers, state, x):
    def loss(weights):
        return jnp.mean(
            functools.reduce(lambda y, n: jnp.tanh(ops.dense(y, weights[n])), layers, x)
        )

    weights, moments = state
    value, gradients = jax.value_and_grad(loss)(weights)
    updates, moments = optimizer.update(gradients, moments, weights)
    return (optax.apply_updates(weights, updates), moments), value


def start(optimizer, seed=0):
    rng = np.random.default_rng(seed)
    weights = list(rng.standard_normal((2, 21, 21), "f4") / 5)
    return (weights, optimizer.init(weights)), rng.standard_normal((3, 5, 21), "f4")


def assert_trains_alike(step, arguments, transform=lambda function: function):
    fused = jax.jit(
        transform(functools.partial(jax.lax.scan, functools.partial(fusing_updates, step)))
    )
    actual = fused(*arguments)
    with ops.plain_definitions():
        expected = jax.jit(transform(functools.partial(jax.lax.scan, step)))(*arguments)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for found, wanted in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6)


def count_fusions(step, state, batches):
    return str(jax.make_jaxpr(functools.partial(fusing_updates, step))(state, batches[0])).count(
        "path=Update("
    )


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_elementwise_optimizers_fuse_and_others_do_not(name):
    optimizer, fusions = OPTIMIZERS[name]
    step = functools.partial(train_step, optimizer, [0, 1])
    assert count_fusions(step, *start(optimizer)) == fusions
    assert_trains_alike(step, start(optimizer))


def test_tied_weights_get_all_their_gradients():
    step = functools.partial(train_step, SGD, [0, 1, 0, 0])
    assert count_fusions(step, *start(SGD)) == 2
    assert_trains_alike(step, start(SGD))


def test_an_ensemble_trains_under_vmap():
    members = jax.tree.map(lambda *leaves: np.stack(leaves), start(SGD, 0), start(SGD, 1))
    assert_trains_alike(functools.partial(train_step, SGD, [0, 1]), members, jax.vmap)


def test_weights_are_updated_in_place_but_the_callers_are_kept():
    fused = functools.partial(fusing_updates, functools.partial(train_step, SGD, [0, 1]))
    state, batches = jax.device_put(start(SGD))
    donating = jax.jit(functools.partial(jax.lax.scan, fused), donate_argnums=0)
    text = donating.lower(state, batches).compile().as_text()
    assert "f32[21,21]{1,0} copy(" not in text and "output_to_operand_aliasing" in text
    jax.block_until_ready(jax.jit(fused)(state, batches[0]))
    np.testing.assert_array_equal(state[0], start(SGD)[0][0])
