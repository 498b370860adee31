"""Whole networks against plain NumPy, layer by layer as written, so rewrites are tested too."""

import collections
import functools

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtr

from deepconv import nets, ops

IMAGES = np.random.default_rng(0).random((6, 11, 12, 2), np.float32)


def convolve(x, kernel, stride=1, padding=0, groups=1):
    x = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    patches = sliding_window_view(x, kernel.shape[:2], (1, 2))[:, ::stride, ::stride]
    pairs = zip(np.split(patches, groups, 3), np.split(kernel, groups, 3), strict=True)
    return np.concatenate([np.einsum("nhwcij,ijco->nhwo", *pair) for pair in pairs], 3)


def pool(x, layer, reduce):
    size, step = layer.window, layer.stride or layer.window
    reach = layer.padding + 1 if layer.padding else step
    rows, columns = (
        [slice(max(at, 0), at + size) for at in range(-layer.padding, side - size + reach, step)]
        for side in x.shape[1:3]
    )
    rows = [[reduce(x[:, i, j], (1, 2)) for j in columns] for i in rows]
    return np.transpose(rows, (2, 0, 1, 3))


def weighted(x, axes):
    return (x**2).sum(axes) / np.maximum(x.sum(axes), 1e-30)


def reference(layers, x, params, state, *, train, output=None):
    counts = collections.Counter()
    for layer in layers:
        name = "output" if layer is output else f"{layer.name}{counts[layer.name]}"
        counts[layer.name] += 1
        own, kept = params.get(name, {}), state.get(name, {})
        match layer:
            case nets.Conv(stride=stride, padding=padding, groups=groups):
                table = layer.table(x.shape[-1]) if layer.sources else 1
                x = convolve(x, own["kernel"] * table, stride, padding, groups)
                x = x + own["bias"] if layer.bias else x
            case nets.Dense():
                x = x.reshape(len(x), -1) @ own["kernel"] + own["bias"]
            case nets.Whiten():
                x = convolve(x, kept["kernel"]) + own["bias"]
            case nets.BatchNorm():
                flat = x.reshape(-1, x.shape[-1])
                mean = flat.mean(0) if train else kept["mean"]
                variance = flat.var(0) if train else kept["variance"]
                x = (x - mean) / np.sqrt(variance + 1e-5) * own["gain"] + own["bias"]
            case nets.ResponseNorm(size=size):
                squares = np.pad(x**2, [(0, 0)] * 3 + [(size // 2, size // 2)])
                sums = sliding_window_view(squares, size, 3).sum(-1)
                x = x / (layer.offset + layer.sum_alpha * sums) ** layer.beta
            case nets.Residual():
                theirs = own.get("shortcut", {}), kept.get("shortcut", {})
                shortcut = reference(layer.shortcut, x, *theirs, train=train)
                x = shortcut + reference(layer.steps, x, own, kept, train=train)
            case nets.LayerNorm(epsilon=epsilon):
                x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
                x = x * own["gain"] + own["bias"]
            case nets.Standardize():
                x = (x - x.mean((0, 1, 2))) / x.std((0, 1, 2))
            case nets.LayerScale():
                x = x * own["gain"]
            case nets.Pool():
                reduce = {nets.MaxPool: np.max, nets.AveragePool: np.mean}
                x = pool(x, layer, reduce.get(type(layer), weighted))
            case _:
                x = {
                    "TANH": 1.7159 * np.tanh(2 * x / 3),
                    "RELU": np.maximum(x, 0),
                    "GELU": x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
                    "ERFGELU": x * ndtr(x),
                    "LINEAR": x,
                    "D0.5": x,
                    "X0.5": x / 2,
                    "MEAN": x - x.mean(0),
                    "GAP": x.mean((1, 2)) if x.ndim == 4 else None,
                    "GMP": x.max((1, 2)) if x.ndim == 4 else None,
                }[str(layer)]
    return x


@functools.cache
def variables_of(text):
    """Initial variables, moved so that no bias is 0 and no gain 1."""
    net, rng = nets.parse(text), np.random.default_rng(1)
    variables = jax.device_get(
        jax.jit(nets.initialize, static_argnums=1)(jax.random.key(0), net, IMAGES)
    )
    moved = jax.tree.map(
        lambda x: x + rng.normal(0, 0.2, x.shape).astype("f4"), variables["params"]
    )
    return {**variables, "params": moved}


def expected_scores(net, variables, *, train):
    output = [layer for layer in net.layers if layer.wants_activation][-1]
    params, state = variables["params"], variables.get("state", {})
    return reference(net.steps, IMAGES.astype(float), params, state, train=train, output=output)


forward = jax.jit(nets.forward, static_argnums=0, static_argnames="train")

PAPERS = "MEAN-4C3-MP2-6C2t3-MP3s2-5N-3N"
MODERN = "STD-W2-GELU-4C3p1g2-GELU-MP2-BN-R(4C3p1-BN-RELU-MP1)-4C2s2-AP2-GMP-X0.5-3N"
WEIGHTED = "4C3p1-RELU-WP3s2-LRN3a0.5-3C2-LINEAR-MP2s1-GAP"
NESTED = (
    "4C3b0-LINEAR-MP3s2p1-R(6C3s2p1b0-BN-RELU+AP3s2p1-6C1-BN-LINEAR)"
    "-R(6C3p1g6-LNe0.1-ERFGELU-LSi0.5)-RELU-WP2p1-GAP-LN-3N"
)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("text", [PAPERS, MODERN, NESTED, "4C3-RELU-SP3s2-D0.5-3N"])
def test_prediction_equals_the_reference(text, platform):
    net, variables = nets.parse(text), variables_of(text)
    with ops.targeting(platform), jax.default_matmul_precision("highest"):
        scores, changed = forward(net, variables, IMAGES, train=False)
    np.testing.assert_allclose(scores, expected_scores(net, variables, train=False), atol=1e-4)
    assert not changed


@pytest.mark.parametrize("text", [PAPERS, MODERN, WEIGHTED, NESTED])
def test_gradients_equal_differences_of_the_reference(text):
    net, variables, rng = nets.parse(text), variables_of(text), np.random.default_rng(2)
    params, mix = variables["params"], rng.normal(size=(6, 3))

    def total(params):
        return (forward(net, {**variables, "params": params}, IMAGES, train=True)[0] * mix).sum()

    def expected(direction, step):
        moved = jax.tree.map(lambda x, d: x + step * d, params, direction)
        return (expected_scores(net, {**variables, "params": moved}, train=True) * mix).sum()

    value, gradients = jax.device_get(jax.jit(jax.value_and_grad(total))(params))
    assert value == pytest.approx(expected(params, 0), abs=1e-3)
    for _ in range(3):
        direction = jax.tree.map(lambda x: rng.normal(size=x.shape), params)
        slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradients, direction)))
        difference = (expected(direction, 1e-7) - expected(direction, -1e-7)) / 2e-7
        assert slope == pytest.approx(difference, rel=1e-3, abs=1e-3)


def test_batch_norm_ignores_padding():
    text = "BN-3N-BN"
    net, variables = nets.parse(text), variables_of(text)
    padded = np.concatenate([IMAGES, 100 * IMAGES[:2]])
    weights = np.float32([1] * 6 + [0] * 2)
    scores, changed = forward(net, variables, padded, train=True, weights=weights)
    np.testing.assert_allclose(scores[:6], expected_scores(net, variables, train=True), atol=1e-4)
    running = changed["state"]["norm0"]
    np.testing.assert_allclose(running["mean"], IMAGES.mean((0, 1, 2)), rtol=1e-4)
    np.testing.assert_allclose(running["variance"], IMAGES.var((0, 1, 2)), rtol=1e-4)


def test_whitening_decorrelates_patches():
    text = "W2e0.000001"
    variables = variables_of(text)
    maps = convolve(IMAGES, variables["state"]["whiten0"]["kernel"]).reshape(-1, 16)
    np.testing.assert_allclose(maps[:, :8].T @ maps[:, :8] / len(maps), np.eye(8), atol=1e-3)
    np.testing.assert_allclose(maps[:, :8], -maps[:, 8:])


def test_raw_images_are_refused():
    with pytest.raises(TypeError, match="to_float"):
        forward(nets.parse("GAP"), {"params": {}}, IMAGES.astype(np.uint8), train=False)


def test_two_random_layers_draw_independently():
    ones, key = np.ones((100, 10, 10, 1), np.float32), jax.random.key(0)
    kept, _ = forward(nets.parse("D0.5-D0.5"), {"params": {}}, ones, train=True, key=key)
    assert np.mean(np.asarray(kept) > 0) == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("shape", [(), (1,), (2,), (4,)])
def test_a_bias_of_another_shape_never_reaches_a_kernel(shape):
    own = {"kernel": np.ones((1, 1, 2, 3), np.float32), "bias": np.ones(shape, np.float32)}
    with pytest.raises(ValueError, match=r"bias or gain must have shape \(3,\)"):
        forward(nets.parse("3C1"), {"params": {"output": own}}, IMAGES, train=False)
