"""Maxout, locally connected, ZCA, DropConnect and LeNet-5's layers, against NumPy."""

import jax
import numpy as np
import pytest

from deepconv import nets, ops
from deepconv.nets.layers import lenet

KEY = jax.random.key(0)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def built(notation, x):
    """Random parameters, and the function from parameters and inputs to test-time outputs."""
    net = nets.parse(notation)
    variables = jax.jit(lambda x: nets.initialize(KEY, net, x))(x)
    params = jax.tree.map(lambda leaf: normal(*leaf.shape), variables["params"])
    return params, jax.jit(
        lambda params, x: nets.forward(net, variables | {"params": params}, x, train=False)[0]
    )


def test_maxout_passes_the_gradient_to_one_piece():
    x = np.array([[1, 5, 3, 5, 2, 5]], np.float32)
    value, gradient = jax.jit(jax.value_and_grad(lambda x: ops.maxout(x, pieces=3).sum()))(x)
    assert value == 3 + 5
    assert gradient.tolist() == [[0, 1, 1, 0, 0, 0]]


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_locally_connected_has_weights_for_each_position(platform):
    x = normal(3, 4, 5, 2)

    def plain(params, x):
        padded = jax.numpy.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        patches = [padded[:, i : i + 3, j : j + 3].reshape(3, -1) for i, j in np.ndindex(4, 5)]
        y = jax.numpy.einsum("pbi,pio->bpo", jax.numpy.stack(patches), params["output"]["kernel"])
        return (y.reshape(3, -1) + params["output"]["bias"][None]).reshape(3, 4, 5, 6)

    def with_gradients(function):
        y, pull = jax.vjp(function, params, x)
        return jax.tree.leaves((y, pull(normal(3, 4, 5, 6))))

    with ops.targeting(platform):
        params, apply = built("6L3p1", x)
        found = jax.jit(lambda: with_gradients(apply))()
    for ours, theirs in zip(found, jax.jit(lambda: with_gradients(plain))(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_zca_is_the_inverse_square_root_of_the_covariance():
    from scipy.linalg import sqrtm

    x = (normal(500, 12) @ normal(12, 12) + 3).reshape(500, 2, 3, 2)
    params, apply = built("ZCAe0.2", x)
    centred = x.reshape(500, -1) - x.mean(0).ravel()
    root = sqrtm(np.cov(centred.T, bias=True) + 0.2 * np.eye(12))
    expected = (centred @ np.linalg.inv(root)).reshape(x.shape)
    np.testing.assert_allclose(apply(params, x), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("layers", "expected"), [("1DC0.5-RELU", 0.3989), ("1DM0.5-RELU", 0), ("1DC0.5-SIGMOID", 0.5)]
)
def test_dropconnect_averages_the_activation_that_follows_it(layers, expected):
    x = np.ones((1, 2, 2, 1), np.float32)
    params = {
        "dense0": {"kernel": np.float32([[1], [-1], [1], [-1]]), "bias": np.zeros(1, "f")},
        "output": {"kernel": np.ones((1, 1), "f"), "bias": np.zeros(1, "f")},
    }
    assert built(f"{layers}-1N", x)[1](params, x).item() == pytest.approx(expected, abs=1e-4)


def test_the_connection_table_is_the_papers():
    runs = [{(start + i) % 6 for i in range(size)} for size in (3, 4) for start in range(6)]
    expected = [*runs, {0, 1, 3, 4}, {1, 2, 4, 5}, {0, 2, 3, 5}, set(range(6))]
    x = np.eye(6, dtype=np.float32)[:, None, None]
    params, apply = built("16T1", x)
    heard = np.asarray(apply(params, x) != apply(params, 0 * x))[:, 0, 0]
    assert [set(np.flatnonzero(column)) for column in heard.T] == expected


def test_subsampling_scales_and_shifts_the_sums():
    x = normal(2, 4, 6, 3)
    params, apply = built("SS2", x)
    gain, bias = params["output"]["gain"], params["output"]["bias"]
    expected = x.reshape(2, 2, 2, 3, 2, 3).sum((2, 4)) * gain + bias
    np.testing.assert_allclose(apply(params, x), expected, atol=1e-5)


def test_each_digits_picture_scores_best_for_it():
    x = lenet.CODES.reshape(10, 12, 7, 1)
    params, apply = built("RBF", x)
    differing = (lenet.CODES[:, None] != lenet.CODES).sum(-1)
    np.testing.assert_array_equal(apply(params, x), -4 * differing)
    assert (differing + 99 * np.eye(10)).min() >= 10


@pytest.mark.parametrize(
    ("notation", "message"),
    [
        ("1x8x8-5C3-MO2-10N", "whole units"),
        ("1x8x8-4C3-MO2-SP2-10N", "can be negative"),
        ("1x8x8-16T5-10N", "6 channels to 16"),
        ("1x8x8-80N-RBF", "84N"),
        ("3x224x224-ZCA-10N", "12,288"),
        ("1x8x8-9N-4L3", "needs rows and columns"),
        ("9DC1-10N", "under 1"),
    ],
)
def test_misplaced_layers_are_refused(notation, message):
    with pytest.raises(ValueError, match=message):
        nets.parse(notation)
