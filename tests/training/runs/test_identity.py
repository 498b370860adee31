"""Edited code is never answered with an old result, and unchanged code is never refused."""

import dataclasses
import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import deepconv as dc
from deepconv import settings
from deepconv.training import Member, fit_members
from deepconv.training.runs import run

CODE = {}
"""What the classes below read, as they would read a helper or a global."""
ORIGINAL = {
    "train": lambda x: 1.5 * x,
    "evaluate": lambda x: 1.5 * x,
    "first gain": jnp.ones,
    "loss": lambda x: x,
    "preprocess": lambda x: 0.9 * x,
    "schedule": lambda done: 1 - 0.9 * done,
    "direction": lambda x: x,
    "order": lambda x: x,
}


@pytest.fixture(autouse=True)
def original_code():
    CODE.update(ORIGINAL)


class Edited(dc.nets.Layer):
    spelling = "EDITED"

    def __call__(self, x, scope):
        gain = scope.param("gain", lambda _: CODE["first gain"](()))
        return CODE["train" if scope.train else "evaluate"](x) * gain


@dataclasses.dataclass(frozen=True)
class EditedTask(dc.tasks.Classify):
    def loss(self, outputs, targets):
        return CODE["loss"](super().loss(outputs, targets))

    def order(self, rng, data):
        return CODE["order"](super().order(rng, data))


@dataclasses.dataclass(frozen=True)
class EditedStep(dc.image.Step):
    def apply(self, images):
        return CODE["preprocess"](images)


@dataclasses.dataclass(frozen=True)
class EditedSchedule(dc.training.Schedule):
    def __call__(self, done):
        return CODE["schedule"](done)


@dataclasses.dataclass(frozen=True)
class EditedOptimizer(dc.training.Optimizer):
    def direction(self):
        return optax.stateless_with_tree_map(lambda gradient, _: CODE["direction"](gradient))


RECIPE = dc.Recipe(
    "5N-EDITED-4N",
    preprocess=EditedStep(),
    task=EditedTask(),
    optimizer=EditedOptimizer(0.1, schedule=EditedSchedule()),
    epochs=3,
    batch_size=5,
    precision="float32",
)


def interrupt(recipe, train, folder):
    with pytest.raises(TimeoutError):
        fit_members([Member(jax.random.key(0), recipe, folder)], train, deadline=0)


@pytest.fixture(scope="module")
def folders(fit, train, tmp_path_factory):
    CODE.update(ORIGINAL)
    begun, finished = (tmp_path_factory.mktemp(name) for name in ("begun", "finished"))
    interrupt(RECIPE, train, begun)
    fit(RECIPE, workdir=finished)
    return begun, finished


@pytest.mark.parametrize(
    ("part", "code", "named"),
    [
        ("train", lambda x: 1.515 * x, "a constant"),
        ("train", lambda x: 1.5 * x + 0.01 * x**2, "outputs in training"),
        ("train", lambda x: 1.5 * jax.lax.stop_gradient(x), "changed: the gradient"),
        ("evaluate", lambda x: 1.5 * x * 1.01, "changed: the outputs in evaluation"),
        ("first gain", lambda shape: jnp.ones(shape) * 1.01, "the first weights"),
        ("loss", lambda x: 1.01 * x, "the loss"),
        ("preprocess", lambda x: 0.909 * x, "a constant"),
        ("schedule", lambda done: 1 - 0.9 * done - 0.01 * (done > 0.9), "the optimiser's update"),
        ("direction", lambda x: jnp.clip(x, -1, 1), "the optimiser's update"),
        ("order", np.sort, "the choice of examples"),
    ],
)
def test_an_edit_is_refused(fit, folders, part, code, named):
    CODE[part] = code
    with pytest.raises(ValueError, match=f"{named}.*choose another folder"):
        fit(RECIPE, workdir=folders[0])


def test_a_finished_folder_refuses_an_edited_built_in_operation(fit, folders, monkeypatch):
    monkeypatch.setattr(dc.tasks.Classify, "loss", lambda self, outputs, targets: outputs[:, 0])
    with pytest.raises(ValueError, match="the loss"):
        fit(RECIPE, workdir=folders[1])


def test_an_edited_class_weight_is_refused(train):
    @dataclasses.dataclass(frozen=True)
    class Weighted(dc.tasks.Classify):
        def loss(self, outputs, targets):
            return jnp.asarray(weights)[targets] * super().loss(outputs, targets)

    weights = np.arange(1, 5, dtype=np.float32)
    member = Member(jax.random.key(0), dc.Recipe("4N", task=Weighted(), optimizer=dc.SGD(0.1)))
    stored = run.Run(member, train)._probe.record
    weights[2] *= 1.1
    assert "the loss of each class" in run.Run(member, train)._probe.changes(stored)


def test_a_rewrite_that_computes_the_same_is_accepted(fit, folders):
    CODE["train"] = lambda x: x + x / 2
    assert fit(RECIPE, workdir=folders[1]).history == dc.load(folders[1]).history


@pytest.mark.parametrize("part", ["train", "loss", "preprocess", "schedule", "first gain"])
def test_a_second_fit_in_one_process_runs_the_edited_code(fit, folders, gap, part):
    CODE[part] = lambda x: 0.5 * ORIGINAL[part](x)
    assert gap(fit(RECIPE), dc.load(folders[1])) > 1e-3


def test_unchanged_code_is_compiled_once(fit, fit_committee, folders, gap, monkeypatch):
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("compiled again"))
    assert gap(fit(RECIPE), dc.load(folders[1])) == 0
    assert len(fit_committee(2, RECIPE, devices=1)) == 2


def test_a_large_array_that_the_code_reads_counts(fit, gap):
    def trained(rate):
        rates = jnp.full(1000, rate)
        return fit(dc.Recipe("4N", optimizer=optax.sgd(lambda step: rates[step]), epochs=1))

    assert gap(trained(0.1), trained(0.2)) > 1e-4


def test_fast_kernels_stand_in_for_another_machine_and_are_accepted(train, monkeypatch):
    """They round otherwise, in a net with sampling, ties and fitted eigenvectors."""
    net = "W2-8C3p1-BN-RELU-SP2-8C3p1-RELU-MP2-D0.5-8DC0.2-RELU-4N"
    distort = dc.image.Distort(rotate_degrees=10, shift_pixels=1)
    member = Member(jax.random.key(0), dc.Recipe(net, distort=distort, precision="bfloat16"))
    stored = run.Run(member, train)._probe.record
    monkeypatch.setattr(dc.ops, "plain_definitions", lambda: dc.ops.targeting("cpu"))
    probe = run.Run(member, train)._probe
    assert probe.changes(stored | dict.fromkeys(["program", "structure"], "of another JAX")) == ""


def test_a_folder_is_checked_without_jit_too(fit, folders):
    with jax.disable_jit():
        assert fit(RECIPE, workdir=folders[1]).history == dc.load(folders[1]).history
        CODE["train"] = lambda x: 1.515 * x
        with pytest.raises(ValueError, match="outputs in training"):
            fit(RECIPE, workdir=folders[1])


def test_code_that_needs_its_batch_size_is_recorded(fit, tmp_path):
    CODE["train"] = lambda x: x.reshape(5, -1)
    assert fit(RECIPE, workdir=tmp_path).history == fit(RECIPE, workdir=tmp_path).history


class Module(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(4)(CODE["train"](x).reshape(len(x), -1))


def test_a_folder_without_a_probe_resumes_and_keeps_its_hash(fit, train, gap, tmp_path):
    recipe = dc.Recipe(Module(), optimizer=dc.SGD(0.1), epochs=2)
    interrupt(recipe, train, tmp_path)
    stored = json.loads((tmp_path / "run.json").read_text())
    del stored["probe"]
    (tmp_path / "run.json").write_text(json.dumps(stored))
    CODE["train"] = jnp.tanh
    with pytest.raises(ValueError, match="code of the module"):
        fit(recipe, workdir=tmp_path)
    CODE["train"] = lambda x: dc.ops.max_pool(x, window=2)
    with pytest.warns(UserWarning, match="cannot tell whether your module was edited"):
        run.Run(Member(jax.random.key(0), recipe, tmp_path), train).check_folder()
    CODE.update(ORIGINAL)
    assert gap(fit(recipe, workdir=tmp_path), fit(recipe)) == 0
    assert "probe" in json.loads((tmp_path / "run.json").read_text())


def test_descriptions_keep_their_hashes():
    """Stored runs and results are known by them. Declare a new field with `settings.added`."""
    recipes = [dc.Recipe("4N"), dc.Recipe("4N", optimizer=dc.SGD(1), task=dc.tasks.Segment())]
    assert settings.digest([recipe.describe() for recipe in recipes]) == "ea678eef9710"


def test_an_added_field_is_described_only_where_it_is_set():
    @dataclasses.dataclass(frozen=True)
    class Later(dc.Recipe):
        mixing: float = settings.added(0.0)

    assert Later("4N").describe() == dc.Recipe("4N").describe()
    assert Later("4N", mixing=0.2).describe()["mixing"] == 0.2


@pytest.mark.parametrize(
    "task", [dc.tasks.Segment(), dc.tasks.Detect(), dc.tasks.Reconstruct(noise=0.1)], ids=repr
)
def test_the_probe_suits_the_other_tasks(train, task):
    masks = np.zeros((len(train), 8, 8), np.int32)
    masks[:, 3, 3] = 1
    data = dc.data.Dataset(train.images, masks) if task.scans else train
    recipe = dc.Recipe("1x5x5-2C2-MP2-2N" if task.scans else "2C3-MP2-4N", task=task)
    first, second = (run.Run(Member(jax.random.key(n), recipe), data)._probe for n in (0, 1))
    assert second.changes(first.record | {"program": "other", "structure": "other"}) == ""
