"""Features and input gradients, against a network written out with lax."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepconv as dc
from deepconv import image
from deepconv.model import compiled

CLASSES = ("a", "b", "c")
IMAGES = np.random.default_rng(0).integers(0, 256, (5, 10, 10, 3), np.uint8)


def random_model(net, seed=0, shape=(10, 10, 3), **fields):
    model = dc.Model(net, {}, shape, CLASSES, **fields)
    rng = np.random.default_rng(seed)

    def sample(path, like):
        values = rng.normal(0, 0.3, like.shape).astype(np.float32)
        return np.exp(values) if "var" in jax.tree_util.keystr(path) else values

    variables = jax.tree.map_with_path(sample, model.net.variable_shapes(model.net_input_shape))
    return dataclasses.replace(model, variables=variables)


@pytest.fixture(scope="module")
def model():
    views = image.Views(crop=8, flip=True, corners=True)
    return random_model("4C3-RELU-MP2-R(4C1)-6N-D0.5-3N-X0.5", views=views)


def reference(model, pixels):
    """The output of every step, from the central crop."""
    params = model.variables["params"]

    def conv(x, own):
        layout = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(x, own["kernel"], (1, 1), "VALID", None, None, layout)
        return y + own["bias"][None, None, None]

    def dense(x, own):
        return x.reshape(len(x), -1) @ own["kernel"] + own["bias"][None]

    def tanh(x):
        return 1.7159 * jnp.tanh(2 * x / 3)

    outputs = [jnp.asarray(pixels[:, 1:9, 1:9], jnp.float32)]
    for step in [
        lambda x: conv(x, params["conv0"]),
        lambda x: jnp.maximum(x, 0),
        lambda x: x.reshape(-1, 3, 2, 3, 2, 4).max((2, 4)),
        lambda x: x + tanh(conv(x, params["residual0"]["conv0"])),
        lambda x: dense(x, params["dense0"]),
        tanh,
        lambda x: x,
        lambda x: dense(x, params["output"]),
        lambda x: x / 2,
    ]:
        outputs.append(step(outputs[-1]))
    return outputs[1:]


def test_every_step_whatever_is_fused(model):
    wanted = reference(model, IMAGES / 255)
    assert len(wanted) == len(model.net.steps)
    for layer in [*range(len(wanted)), -1, -9, np.int64(2)]:
        found = model.features(IMAGES, layer=layer)
        assert (found.dtype, found.shape) == (np.float32, wanted[layer].shape)
        np.testing.assert_allclose(found, wanted[layer], atol=1e-4)
    np.testing.assert_allclose(model.features(IMAGES), wanted[6], atol=1e-4)
    np.testing.assert_allclose(model.features(IMAGES, precision="bfloat16"), wanted[6], atol=0.15)


def test_a_single_layer_reads_the_flat_pixels():
    features = random_model("3N").features(IMAGES)
    np.testing.assert_allclose(features, IMAGES.reshape(5, -1) / 255, atol=1e-6)


@pytest.mark.parametrize("count", [0, 1, 21])
def test_any_number_of_images(model, monkeypatch, count):
    monkeypatch.setattr(compiled, "_LIMITS", dict.fromkeys(compiled._LIMITS, (2**20, 4, 2)))
    images = np.random.default_rng(1).integers(0, 256, (21, 10, 10, 3), np.uint8)
    wanted = reference(model, images / 255)
    for layer, at in (None, 6), (2, 2):
        found = model.features(images[:count], layer=layer)
        assert found.shape == wanted[at][:count].shape
        np.testing.assert_allclose(found, wanted[at][:count], atol=1e-4)

    classes = np.arange(21) % 3
    slopes = jax.grad(lambda x: reference(model, x)[-1][np.arange(21), classes].sum())(images / 255)
    found = dc.model.input_gradients(model, images[:count], classes[:count])
    assert found.shape == images[:count].shape
    np.testing.assert_allclose(found, slopes[:count], atol=1e-4)


def test_bad_layers_are_named(model):
    for layer in 9, -10, "conv0":
        with pytest.raises(ValueError, match=r"index into net.steps \(0: 4C3, 1: RELU"):
            model.features(IMAGES, layer=layer)
    for layer in True, 1.0, [1]:
        with pytest.raises(TypeError, match="one index"):
            model.features(IMAGES, layer=layer)


def test_a_committee_joins_features_and_averages_gradients():
    members = [random_model("2C3-3N"), random_model("4C5-3N", 1)]
    committee = dc.Committee(members)
    joined = np.concatenate([member.features(IMAGES) for member in members], 1)
    np.testing.assert_array_equal(committee.features(IMAGES), joined)
    with pytest.raises(ValueError, match=r"committee\.members"):
        committee.features(IMAGES, layer=0)
    each = [dc.model.input_gradients(member, IMAGES, 1) for member in members]
    found = dc.model.input_gradients(committee, IMAGES, "b")
    np.testing.assert_allclose(found, np.mean(each, 0), atol=1e-6)


def test_a_sampling_net_gives_the_features_of_its_prediction():
    model, key = random_model("4C3-RELU-DP2-3N"), jax.random.key(0)
    with pytest.raises(ValueError, match="pass key="):
        model.features(IMAGES)
    output = model.variables["params"]["output"]
    logits = model.features(IMAGES, key=key) @ output["kernel"] + output["bias"]
    np.testing.assert_allclose(jax.nn.softmax(logits), model.predict(IMAGES, key=key), atol=1e-5)
    assert dc.model.grad_cam(model, IMAGES, key=key).max() == 1


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.relu(nn.Conv(2, (1, 1), name="conv")(x))


class Own(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = Block(name="block")(x).mean((1, 2))
        return nn.Sequential([nn.Dense(4, name="hidden"), nn.Dense(3, name="output")])(x)


def test_the_submodules_of_a_linen_module():
    model = random_model(Own())
    params = model.variables["params"]
    conv = IMAGES / 255 @ params["block"]["conv"]["kernel"][0, 0] + params["block"]["conv"]["bias"]
    hidden = conv.clip(0).mean((1, 2)) @ params["hidden"]["kernel"] + params["hidden"]["bias"]
    np.testing.assert_allclose(model.features(IMAGES, layer="block/conv"), conv, atol=1e-5)
    np.testing.assert_allclose(model.features(IMAGES), hidden, atol=1e-5)
    with pytest.raises(ValueError, match="'block/conv', 'block', "):
        model.features(IMAGES, layer=0)

    # After global average pooling and linear layers, Grad-CAM is the class activation map.
    weights = params["hidden"]["kernel"] @ params["output"]["kernel"]
    heat = (conv.clip(0) @ weights).clip(0)
    best = int(heat.sum((0, 1, 2)).argmax())
    wanted = heat[..., best] / heat[..., best].max((1, 2), keepdims=True)
    np.testing.assert_allclose(dc.model.grad_cam(model, IMAGES, best), wanted, atol=1e-4)


def test_only_a_flax_module_can_be_had_back(model):
    with pytest.raises(TypeError, match=r"nets\.forward"):
        model.trained_module()
