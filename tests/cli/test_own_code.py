"""A user's layer and task, from one file through every subcommand."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import deepconv as dc

MINE = """
import dataclasses
import jax.numpy as jnp
from absl import flags
import deepconv as dc

SLOPE = flags.DEFINE_float("own_slope", 0.5, "")

@dataclasses.dataclass(frozen=True)
class Leaky(dc.nets.Layer):
    spelling = "LEAKY"
    is_activation = True

    def __call__(self, x, scope):
        return jnp.where(x > 0, x, SLOPE.value * x)

@dataclasses.dataclass(frozen=True)
class Brightness(dc.tasks.Task):
    tolerance: float = 0.5
    activation = "identity"

    def loss(self, outputs, targets):
        return (outputs[:, 0] - targets) ** 2

    def mistakes(self, outputs, targets):
        return abs(outputs[:, 0] - targets) > self.tolerance

    def metrics(self, outputs, targets):
        return {"distance": abs(outputs[:, 0] - targets)}

@dataclasses.dataclass(frozen=True)
class Halved(dc.tasks.Classify):
    def loss(self, outputs, targets):
        return super().loss(outputs, targets) / 2

    def metrics(self, outputs, targets):
        return {"label": targets}
"""


@pytest.fixture
def work(tmp_path, monkeypatch):
    from PIL import Image

    rng = np.random.default_rng(0)
    labels = np.arange(120) % 3
    images = (60 * labels[:, None, None] + rng.integers(0, 40, (120, 4, 4))).astype(np.uint8)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels)
    Image.fromarray(images[2]).save(tmp_path / "two.png")
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)
    sys.modules.pop("mine", None)  # another test's file of that name
    monkeypatch.setattr(dc.settings, "_REGISTRY", list(dc.settings._REGISTRY))
    return images, labels


def test_a_regression_from_training_to_onnx(deepconv, work):
    def run(*words):
        result = deepconv(*words, "--import=mine.py", "--own_slope=0.2")
        assert not result.failed, result.err
        return result.out

    images, labels = work
    how = "--net=8N-LEAKY-1N", "--task=Brightness(0.4)", "--set=optimizer=Adam(0.02)", "--epochs=40"
    assert "Validation error: 0.00% in 12 images (distance" in run(
        "train", "data.npz", "--out=m", *how
    )
    model = dc.load("m")
    assert (type(model.task).__name__, model.task.tolerance) == ("Brightness", 0.4)
    assert model.history[-1]["distance"] < model.history[0]["distance"]
    outputs = model.predict(images[..., None])
    figures = json.loads(run("evaluate", "m", "data.npz", "--json"))
    assert figures["distance"] == pytest.approx(abs(outputs[:, 0] - labels).mean(), rel=1e-4)
    (row,) = csv.DictReader(io.StringIO(run("predict", "m", "two.png")))
    assert float(row["output_0"]) == pytest.approx(outputs[2, 0], rel=1e-4)
    run("export", "m", "--onnx=m.onnx")
    (exported,) = onnxruntime.InferenceSession("m.onnx").run(None, {"images": images[..., None]})
    np.testing.assert_allclose(exported, outputs, atol=1e-5)
    assert "Brightness" in run("show", "m")


def test_a_classifier_with_its_own_loss_predicts_without_its_file(deepconv, work):
    how = "--import=mine.py", "--net=3N", "--task=Halved"
    assert "(label 1.000)" in deepconv("train", "data.npz", "--out=m", *how).out
    command = [sys.executable, "-m", "deepconv", "predict", "m", "two.png"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "two.png,2," in done.stdout and "the task Halved is not imported" in done.stderr


def test_a_setting_that_is_given_twice_is_refused(deepconv, work):
    for twice in ("--epochs=2", "--set=epochs=3"), ("--rate=1", "--set=optimizer.rate=2"):
        assert "given twice" in deepconv("train", "data.npz", "--out=m", *twice).err
    assert "unrecognized" in deepconv("show", "data.npz", "--import=mine.py", "--slope=1").err
