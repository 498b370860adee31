"""Snapshots of code, which decide whether a compiled program may be used again."""

import argparse
import types

import jax
import numpy as np
import pytest
from absl import flags

import deepconv as dc
from deepconv.code_state import snapshot

SOURCE = """
import dataclasses, functools, types
import flax.linen as nn, jax, numpy as np
import deepconv as dc

SLOPE = 0.5
TABLE = np.ones(1)
CONFIG = types.SimpleNamespace(gain=1.0)
OPTIONS = {"shift": [0.0]}

def helper(x):
    return x * SLOPE * TABLE[0] * CONFIG.gain + OPTIONS["shift"][0]

class Own(dc.nets.Layer):
    power = 1

    def __call__(self, x, scope):
        return (lambda x: helper(x))(x) ** self.power

class Module(nn.Module):
    @nn.compact
    def __call__(self, x):
        return helper(x.reshape(len(x), -1))
"""
EDITS = [
    "SLOPE = 0.505",
    "TABLE[0] = 2",
    "CONFIG.gain = 3.0",
    "OPTIONS['shift'][0] = 1.0; SLOPE = -1",
    "def helper(x): return -x",
    "helper = jax.jit(lambda x: 4 * x)",
    "helper = functools.partial(jax.numpy.multiply, 4)",
]


@pytest.fixture
def notebook():
    module = types.ModuleType("notebook")
    exec(SOURCE, vars(module))
    return module


@pytest.mark.parametrize("edit", [*EDITS, "Own.power = 2", "Own.__call__ = lambda s, x, _: x"])
def test_an_edit_shows_and_nothing_else_does(notebook, edit):
    layer = notebook.Own()
    before = snapshot([layer], with_built_in=False)
    exec("unrelated = 3", vars(notebook))
    assert snapshot([layer], with_built_in=False) == before
    exec(edit, vars(notebook))
    assert snapshot([layer], with_built_in=False) != before


@pytest.mark.parametrize("as_module", [False, True])
def test_the_same_model_predicts_with_the_edited_code(notebook, as_module):
    net = (
        notebook.Module()
        if as_module
        else dc.nets.Network((notebook.Own(), dc.nets.GlobalMaxPool()))
    )
    model = dc.Model(net, {"params": {}}, (1, 1, 2), ("a", "b"))
    images = np.array([0, 255], np.uint8).reshape(1, 1, 1, 2)
    for edit in ["", *EDITS[:2], EDITS[4]]:
        exec(edit, vars(notebook))
        wanted = jax.nn.softmax(notebook.helper(np.array([0.0, 1.0])))
        np.testing.assert_allclose(model.predict(images)[0], wanted, rtol=1e-5)


def test_a_new_model_uses_an_edited_operation_of_ours(monkeypatch):
    def first_probability():
        model = dc.Model("MP1-GAP", {"params": {}}, (1, 1, 2), ("a", "b"))
        return model.predict(np.array([0, 255], np.uint8).reshape(1, 1, 1, 2))[0, 0]

    assert first_probability() < 0.3
    monkeypatch.setattr(dc.nets.MaxPool, "__call__", lambda self, x, scope: dc.ops.relu(x))
    monkeypatch.setattr(dc.nets.GlobalAveragePool, "__call__", lambda self, x, _: -x.mean((1, 2)))
    assert first_probability() > 0.7


def test_running_a_net_changes_no_snapshot():
    layers = dc.nets.parse("STD-4C3-BN-RELU-SP2-LRN3-8DC0.5-RELU-D0.5-2N")
    before = snapshot([*layers.layers, dc.tasks.Classify()], with_built_in=True)
    images = np.random.default_rng(0).random((2, 6, 6, 1), np.float32)
    jax.eval_shape(lambda: dc.nets.initialize(jax.random.key(0), layers, images))
    assert snapshot([*layers.layers, dc.tasks.Classify()], with_built_in=True) == before


class ConfigDict:
    """As that of ml_collections, which is an installed library."""

    __module__ = "json"

    def __init__(self, **fields):
        vars(self)["_fields"] = fields

    def __getattr__(self, name):
        return self._fields[name]

    def __setattr__(self, name, value):
        self._fields[name] = value


@pytest.mark.parametrize("kind", ["argparse", "ConfigDict", "FLAGS", "flag"])
def test_a_setting_that_a_library_holds_shows(notebook, kind):
    values = flags.FlagValues()
    holder = flags.DEFINE_float("gain", 1.0, "", flag_values=values)
    config = {"argparse": argparse.Namespace(gain=1.0), "ConfigDict": ConfigDict(gain=1.0)}.get(
        kind, values
    )
    notebook.CONFIG = holder if kind == "flag" else config
    before = snapshot([notebook.Own()], with_built_in=False)
    assert snapshot([notebook.Own()], with_built_in=False) == before
    config.gain = 2.0
    assert snapshot([notebook.Own()], with_built_in=False) != before


def test_own_code_inside_a_module_of_flax_shows(notebook):
    module = notebook.nn.Sequential([notebook.Module(), notebook.nn.Dense(2)])
    before = snapshot([module], with_built_in=False)
    jax.eval_shape(module.init, jax.random.key(0), np.ones((1, 2)))
    assert snapshot([module], with_built_in=False) == before
    exec(EDITS[0], vars(notebook))
    assert snapshot([module], with_built_in=False) != before
