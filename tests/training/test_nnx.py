"""A user's own NNX module, from a recipe to an exported model."""

import functools
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import optax
import pytest

import deepconv as dc
from deepconv import code_state, nets
from deepconv.training import Member, fit_members

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)


class Own(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(1, 4, (3, 3), strides=2, rngs=rngs)
        self.rest = nnx.Sequential(
            nnx.BatchNorm(4, momentum=0.5, rngs=rngs), nnx.relu, nnx.Dropout(0.2, rngs=rngs)
        )
        self.output = nnx.Linear(64, 4, rngs=rngs)

    def __call__(self, x):
        return self.output(self.rest(self.conv(x)).reshape(x.shape[0], -1))


def arrays(module):
    state = nnx.state(module, nnx.Not(nnx.RngKey))
    return [np.array(leaf) for leaf in jax.tree.leaves(state)]


@pytest.fixture(scope="module")
def module():
    return Own(nnx.Rngs(0))


@pytest.fixture(scope="module")
def own_recipe(module):
    return dc.Recipe(module, optimizer=dc.Adam(0.05), epochs=4, batch_size=13)


@pytest.fixture(scope="module")
def trained(fit, own_recipe):
    return fit(own_recipe)


def test_it_trains_resumes_and_loads(fit, module, own_recipe, trained, train, gap, tmp_path):
    assert dc.evaluate(trained, train).error < 10
    with pytest.raises(TimeoutError):
        fit_members([Member(jax.random.key(0), own_recipe, tmp_path)], train, deadline=0)
    assert gap(fit(own_recipe, workdir=tmp_path), trained) == 0
    with pytest.raises(ValueError, match=r"pass net=Own\("):
        dc.load(tmp_path)
    for net in Own(nnx.Rngs(5)), Own:
        assert gap(dc.load(tmp_path, net=net), trained) == 0
    with pytest.raises(ValueError, match="other settings"):
        fit(own_recipe.replace(net=Own(nnx.Rngs(1))), workdir=tmp_path)

    np.testing.assert_equal(arrays(module), arrays(Own(nnx.Rngs(0))))
    assert module.rest.layers[0].use_running_average is False


def test_the_module_and_the_onnx_file_predict_as_the_model_does(trained, train, tmp_path):
    wanted = trained.predict(train.images)
    back = trained.trained_module()
    assert type(back) is Own
    np.testing.assert_allclose(jax.nn.softmax(back(train.images / 255)), wanted, atol=1e-5)
    np.testing.assert_allclose(trained.predict(train.images[:1]), wanted[:1], atol=1e-5)
    trained.export(tmp_path / "own.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "own.onnx")
    np.testing.assert_allclose(session.run(None, {"images": train.images})[0], wanted, atol=1e-5)


def test_a_step_is_that_of_flaxs_own_loop(fit, train):
    def build():
        module = Own(nnx.Rngs(3))
        module.rest.layers[2].rate = 0.0
        return module

    def loss(module):
        logits = module(train.images / 255)
        return optax.softmax_cross_entropy_with_integer_labels(logits, train.labels).mean()

    model = fit(dc.Recipe(build(), optimizer=optax.sgd(0.1), epochs=1, batch_size=len(train)))
    reference = build()
    optimizer = nnx.Optimizer(reference, optax.sgd(0.1), wrt=nnx.Param)
    nnx.jit(lambda module, own: own.update(module, nnx.grad(loss)(module)))(reference, optimizer)
    for found, wanted in zip(arrays(model.trained_module()), arrays(reference), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_an_instance_keeps_its_weights_and_a_constructor_samples_them(module):
    def first(net, seed):
        variables = nets.initialize(jax.random.key(seed), net, np.ones((1, 8, 8, 1)))
        return np.asarray(variables["params"]["conv"]["kernel"])

    np.testing.assert_array_equal(first(module, 1), module.conv.kernel[...])
    np.testing.assert_array_equal(first(Own, 1), first(lambda rngs: Own(rngs), 1))
    np.testing.assert_array_equal(first(Own, 1), first(functools.partial(Own), 1))
    assert (first(Own, 1) != first(Own, 2)).all()
    with pytest.raises(TypeError, match="must return an NNX module"):
        dc.Recipe(lambda rngs: 3)


@pytest.mark.parametrize("from_instance", [True, False])
def test_members_differ(fit_committee, own_recipe, gap, from_instance):
    recipe = own_recipe if from_instance else own_recipe.replace(net=Own, epochs=1)
    assert gap(*fit_committee(2, recipe, devices=1).members) > 0.01


def test_a_recipe_keeps_the_module_as_it_was_and_names_its_weights():
    module = Own(nnx.Rngs(0))
    recipe = dc.Recipe(module)
    module.conv.kernel[...] += 1
    assert recipe.describe() == dc.Recipe(Own(nnx.Rngs(0))).describe()
    assert recipe.describe() != dc.Recipe(module).describe()
    assert str(dc.Recipe(Own).net) == "Own(NNX, from new weights)"
    assert len(str(recipe.net)) < 40


class Unusual(nnx.Module):
    """Takes `rngs` in the call, and has a mode, a counter, an array and shared weights."""

    def __init__(self, rngs):
        self.first, self.second = nnx.Dropout(0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.third = nnx.Dropout(0.5)
        self.gain = nnx.Param(jnp.ones((1, 1)))
        self.tied, self.table = self.gain, np.ones((1, 1), np.float32)
        self.training, self.steps = False, nnx.Variable(0)

    def __call__(self, x, rngs, train=False):
        assert train == self.training
        self.steps[...] += 1
        x = x.reshape(x.shape[0], -1) * self.tied[...] * self.table
        return jnp.stack([self.first(x), self.second(x), self.third(x, rngs=rngs)], 1)


def test_each_stream_is_its_own_and_follows_the_key(tmp_path):
    net, images = nets.as_net(Unusual(nnx.Rngs(0))), np.ones((1, 8, 8, 1), np.float32)
    variables = nets.initialize(jax.random.key(0), net, images)
    step = jax.jit(lambda key: nets.forward(net, variables, images, train=True, key=key))
    (first, changed), (second, _) = step(jax.random.key(1)), step(jax.random.key(2))
    assert len({np.asarray(mask).tobytes() for mask in (*first[0], *second[0])}) == 6
    np.testing.assert_array_equal(step(jax.random.PRNGKey(1))[0], first)
    assert changed["state"]["steps"] == 1
    assert net.parameter_count((8, 8, 1)) == 1
    np.testing.assert_array_equal(nets.forward(net, variables, images, train=False)[0], 1)
    with pytest.raises(ValueError, match="pass key="):
        nets.forward(net, variables, images, train=True)
    dc.Model(net, variables, (8, 8, 1), ("a",)).export(tmp_path / "unusual.onnx")


def test_features_and_grad_cam_by_submodule(trained, train):
    back, images = trained.trained_module(), train.images[:4]
    maps = back.rest(back.conv(images / 255))
    np.testing.assert_allclose(trained.features(images), maps.reshape(4, -1), atol=1e-5)
    np.testing.assert_allclose(trained.features(images, layer="rest"), maps, atol=1e-5)
    assert trained.features(images, layer="rest/layers/0").min() < 0
    with pytest.raises(ValueError, match="'conv', 'rest/layers/0'"):
        trained.features(images, layer=1)

    evidence = maps @ back.output.kernel[...].reshape(16, 4, 4).mean(0)
    best = int(evidence.max((0, 1, 2)).argmax())
    heat = jax.image.resize(jnp.maximum(evidence[..., best], 0), (4, 8, 8), "linear")
    wanted = heat / np.maximum(heat.max((1, 2), keepdims=True), 1e-20)
    assert wanted.max() == 1
    np.testing.assert_allclose(dc.model.grad_cam(trained, images, best), wanted, atol=1e-4)


SOURCE = """
from flax import nnx

def helper(x):
    return 2 * x

def activation(x):
    return x * SLOPE

SLOPE = 1.0

class Inner(nnx.Module):
    def __call__(self, x):
        return helper(x)

class Outer(nnx.Module):
    def __init__(self, value):
        self.gain, self.layers = nnx.Param(value), nnx.Sequential(Inner(), activation)

    def __call__(self, x):
        return self.layers(x.reshape(len(x), -1)) * self.gain[...]
"""


def test_edits_of_helpers_show_but_weights_do_not():
    notebook = types.ModuleType("notebook")
    exec(SOURCE, vars(notebook))
    first, second = (nets.as_net(notebook.Outer(jnp.float32(value))) for value in (1, 2))
    model = dc.Model(first, {"params": {"gain": np.float32(1)}}, (1, 1, 2), ("a", "b"))
    images = np.array([0, 255], np.uint8).reshape(1, 1, 1, 2)
    for edit, logit in [("", 2.0), ("def helper(x): return -x", -1.0), ("SLOPE = 3.0", -3.0)]:
        exec(edit, vars(notebook))
        np.testing.assert_allclose(model.predict(images)[0, 1], jax.nn.sigmoid(logit), rtol=1e-5)
        gradient = dc.model.input_gradients(model, images, "b")
        np.testing.assert_allclose(gradient.ravel(), [0, logit])
    snapshots = [code_state.snapshot(net.code(), with_built_in=False) for net in (first, second)]
    assert snapshots[0] == snapshots[1]


def test_other_nets_do_not_import_nnx():
    code = """
import sys, flax.linen as nn, deepconv as dc
dc.Recipe(nn.Sequential([nn.Dense(2)])).net.output_shape((1, 1, 1))
assert "flax.nnx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
