"""A Linen module is in the right mode, however it takes it."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from deepconv import nets

IMAGES = np.random.default_rng(0).normal(3, 2, (6, 1, 1, 50)).astype(np.float32)


def body(x, train):
    x = nn.BatchNorm(use_running_average=not train)(x)
    return nn.Dropout(0.5, deterministic=not train)(x)


class Argument(nn.Module):
    @nn.compact
    def __call__(self, x, training=False):
        return body(x, training)


class Attribute(nn.Module):
    train: bool = False

    @nn.compact
    def __call__(self, x):
        return body(x, self.train)


class Either(nn.Module):
    deterministic: bool | None = None

    @nn.compact
    def __call__(self, x, deterministic=None):
        return body(x, not nn.merge_param("deterministic", self.deterministic, deterministic))


class Keyword(nn.Module):
    @nn.compact
    def __call__(self, x, **kwargs):
        return body(x, kwargs.get("is_training", False))


class Forwarding(nn.Module):
    @nn.compact
    def __call__(self, x, **kwargs):
        return Argument()(x, **kwargs)


def bridged():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Own(nnx.Module):
        def __init__(self, rngs):
            self.norm, self.drop = nnx.BatchNorm(50, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, x):
            return self.drop(self.norm(x))

    return nnx.bridge.to_linen(Own)


MODULES = {
    "argument": Argument,
    "attribute": Attribute,
    "attribute that is set": lambda: Attribute(train=True),
    "attribute or argument": Either,
    "keyword": Keyword,
    "forwarded keyword": Forwarding,
    "sequential": lambda: nn.Sequential([lambda x: x, nn.BatchNorm(), nn.Dropout(0.5)]),
    "bridge": bridged,
    "bridge inside": lambda: nn.Sequential([bridged()]),
}


@pytest.mark.parametrize("name", MODULES)
def test_the_mode_is_set(name):
    module = MODULES[name]()
    variables = nets.initialize(jax.random.key(0), module, IMAGES)
    outputs, changed = nets.forward(module, variables, IMAGES, train=False)
    np.testing.assert_allclose(outputs, IMAGES, rtol=1e-4)  # new statistics are 0 and 1
    assert not changed

    outputs, changed = nets.forward(module, variables, IMAGES, train=True, key=jax.random.key(1))
    kept = np.asarray(outputs) != 0
    normalised = (IMAGES - IMAGES.mean(0, keepdims=True)) / IMAGES.std(0, keepdims=True)
    assert 0.35 < kept.mean() < 0.65
    np.testing.assert_allclose(outputs[kept], 2 * normalised[kept], atol=2e-3)
    mean, _ = jax.tree.leaves(changed["batch_stats"])
    np.testing.assert_allclose(mean, 0.01 * IMAGES.mean((0, 1, 2)), rtol=1e-4)


class Freezing(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return Argument()(x)


@pytest.mark.parametrize(
    "module", [Freezing(), nn.Sequential([nn.BatchNorm(use_running_average=True)])]
)
def test_a_part_that_its_owner_keeps_in_evaluation_stays_there(module):
    variables = nets.initialize(jax.random.key(0), module, IMAGES)
    outputs, _ = nets.forward(module, variables, IMAGES, train=True, key=jax.random.key(1))
    np.testing.assert_allclose(outputs, IMAGES, rtol=1e-4)


def test_the_trained_module_is_bound_and_evaluates():
    net = nets.as_net(Attribute(train=True))
    bound = net.trained_module(nets.initialize(jax.random.key(0), net, IMAGES))
    np.testing.assert_allclose(bound(IMAGES), IMAGES, rtol=1e-4)


def test_a_class_in_place_of_a_module_is_refused():
    with pytest.raises(TypeError, match="an instance of a Linen or NNX module"):
        nets.as_net(Argument)
