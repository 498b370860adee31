"""Fused layers against the same layers one by one."""

import functools

import jax
import numpy as np
import pytest

from deepconv import nets, ops

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).normal(size=(5, 9, 8, 2)).astype(np.float32)


def scores_and_gradients(net, variables, images=IMAGES, *, train=True, dtype="float32"):
    def loss(variables, images):
        scores, _ = nets.forward(net, variables, images, train=train, key=KEY, dtype=dtype)
        return (scores**2).sum(), scores

    gradients = jax.grad(loss, (0, 1), has_aux=True)
    return jax.tree.leaves(
        jax.jit(gradients, compiler_options=ops.compiler_options())(variables, images)
    )


def random_variables(net):
    shapes = jax.eval_shape(functools.partial(nets.initialize, KEY, net), IMAGES)
    random = np.random.default_rng(1)
    return jax.tree.map(lambda s: random.normal(0, 0.3, s.shape).astype(np.float32), shapes)


@pytest.mark.parametrize(
    "text",
    [
        "4C3-MP2-3N",
        "4C2-4C2-MP2-GELU-4C2-AP2-RELU-3N",
        "4C2-GELU-MP3s2-AP2-3N",
        "4C3p1-RELU-WP2-3N",
        "4C3-RELU-SP3s2-3N",
        "11C1-LINEAR-R(11C3p1g11-LINEAR-LN-9C1-ERFGELU-11C1-LINEAR-LS)-GAP-LN-3N",
        "6C3-MO2-MP2-LRN3-BN-GELU-3N",
    ],
)
def test_fused_layers_equal_the_layers_one_by_one(text):
    net = nets.parse(text)
    variables = random_variables(net)
    actual = scores_and_gradients(net, variables)
    with ops.plain_definitions():
        for a, expected in zip(actual, scores_and_gradients(net, variables), strict=True):
            np.testing.assert_allclose(a, expected, 1e-4, 1e-5)


def test_each_example_draws_for_itself():
    net = nets.parse("4C3-RELU-SP3s2-3N")
    copies = IMAGES[:1].repeat(4, axis=0)
    *_, scores = scores_and_gradients(net, random_variables(net), copies, dtype="bfloat16")
    assert len(np.unique(scores, axis=0)) == 4
