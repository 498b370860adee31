"""Max-norm, the rate of convolutions and momentum ramps, against the papers' update rules."""

import jax
import numpy as np
import optax
import pytest

from deepconv.training import SGD, Adam, Linear, Muon, Ramp

CONSTANT = Linear(final=1)
SHAPES = {"conv0": (3, 3, 2, 4), "conv1": (1, 1, 4, 4), "local0": (5, 6, 3), "output": (7, 3)}


def descend(optimizer, params, gradients, steps=1):
    transformation = optimizer.build(steps)

    @jax.jit
    def step(params, state):
        updates, state = transformation.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    state = transformation.init(params)
    for _ in range(steps):
        params, state = step(params, state)
    return params


def layers(seed):
    rng = np.random.default_rng(seed)
    return {
        name: {"kernel": rng.normal(size=shape).astype("f"), "bias": np.full(shape[-1], 9, "f")}
        for name, shape in SHAPES.items()
    }


def test_max_norm_shortens_only_the_units_that_pass_it():
    params, gradients = layers(0), layers(1)
    found = descend(SGD(0.1, max_norm=2.2, first_max_norm=0.9), params, gradients)
    for name, limit in {"conv0": 0.9, "conv1": 2.2, "local0": 2.2, "output": 2.2}.items():
        moved = params[name]["kernel"] - 0.1 * gradients[name]["kernel"]
        units = moved if name == "local0" else moved.reshape(1, -1, moved.shape[-1])
        lengths = np.linalg.norm(units, axis=1, keepdims=True)
        expected = np.where(lengths > limit, units / lengths * limit, units)
        np.testing.assert_allclose(found[name]["kernel"], expected.reshape(moved.shape), atol=1e-6)
        np.testing.assert_allclose(found[name]["bias"], 8.1, rtol=1e-6)


@pytest.mark.parametrize("kind", [Adam, Muon])
def test_every_optimizer_keeps_to_max_norm(kind):
    kernel = descend(kind(0.1, max_norm=0.5), layers(0), layers(1))["conv0"]["kernel"]
    np.testing.assert_allclose(np.linalg.norm(kernel.reshape(-1, 4), axis=0), 0.5, rtol=1e-5)


def test_conv_rate_factor_leaves_other_layers_alone():
    found = descend(SGD(1, conv_rate_factor=0.5), layers(0), layers(1))
    assert [float(found[name]["bias"][0]) for name in SHAPES] == [4.5, 4.5, 0, 0]


@pytest.mark.parametrize("dampen", [False, True])
def test_momentum_rises_and_then_stays(dampen):
    optimizer = SGD(0.1, momentum=0.9, ramp=Ramp(0.5, 0.5, dampen), schedule=CONSTANT)
    weight = velocity = 0
    for momentum in (0.5, 0.6, 0.7, 0.8, 0.9, 0.9, 0.9, 0.9):
        velocity = momentum * velocity - 0.1 * (1 - momentum if dampen else 1)
        weight += velocity
    found = descend(optimizer, {"w": np.zeros(1, "f")}, {"w": np.ones(1, "f")}, steps=8)
    np.testing.assert_allclose(found["w"], weight, rtol=1e-5)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="max_norm"):
        SGD(0.1, max_norm=0)
    with pytest.raises(ValueError, match="until"):
        Ramp(0.5, until=250)
