import dataclasses
import errno
import json
import re
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import deepconv as dc


@pytest.fixture
def copy(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "copy")


def test_version_1_still_opens_and_predicts_the_same(stored, stored_committee, raw_images):
    (answers,) = stored_committee.member_predictions(raw_images)
    np.testing.assert_allclose(
        answers, json.loads((stored / "answers.json").read_text()), atol=1e-4
    )
    assert stored_committee.classes == ("007", "é", "<b>")


def test_a_saved_model_or_committee_comes_back(stored_committee, raw_images, tmp_path):
    for saved in stored_committee, *stored_committee.members:
        saved.save(tmp_path, overwrite=True)
        loaded = dc.load(tmp_path)
        assert type(loaded) is type(saved)
        np.testing.assert_array_equal(loaded.predict(raw_images), saved.predict(raw_images))


def test_weights_made_with_numpy_come_back(tmp_path):
    output = {"kernel": np.eye(4, 2) / 3, "bias": np.zeros(2)}
    model = dc.Model(dc.nets.parse("2N"), {"params": {"output": output}}, (2, 2, 1), ("a", "b"))
    model.save(tmp_path)
    loaded = dc.load(tmp_path).variables["params"]["output"]
    np.testing.assert_allclose(loaded["kernel"], output["kernel"], rtol=1e-6)


def test_saving_never_replaces_another_model(stored_committee, tmp_path):
    first, second = stored_committee.members
    first.save(tmp_path)
    first.save(tmp_path)
    for other in second, first.with_pooling("average"):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            other.save(tmp_path)
    assert dc.load(tmp_path).net == first.net


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 99', "upgrade deepconv"),
        ("4C3p1-RELU", "5C3p1-RELU", r"0/params/conv0/bias is \(4,\) in the file, but \(5,\)"),
        ("4C3p1-RELU", "4C3p1-BN-RELU", "norm0/bias is absent in the file"),
        ("STD-", "", "standardize0/factor is .* but absent in the net"),
        ('"007",', "", "3 outputs for 2 classes"),
        ('"type": "Pad"', '"type": "preprocess_all"', "not a setting that deepconv knows"),
        ('"members"', '"numbers"', "damaged"),
        ('"peak":', "", "damaged"),
    ],
)
def test_a_changed_description_is_refused(copy, old, new, message):
    text = (copy / "model.json").read_text("utf-8")
    (copy / "model.json").write_text(text.replace(old, new), "utf-8")
    with pytest.raises(ValueError, match=message):
        dc.load(copy)


@pytest.mark.parametrize("damage", [lambda b: b[:-100], lambda b: b[:-1] + b"\x01", lambda b: b""])
def test_damaged_weights_are_refused(copy, damage):
    weights = copy / "weights.safetensors"
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(ValueError, match=r"weights\.safetensors is damaged"):
        dc.load(copy)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no model"):
        dc.load(tmp_path)


@pytest.mark.parametrize("steps", range(3))
def test_an_interrupted_save_leaves_one_model_whole(stored_committee, tmp_path, monkeypatch, steps):
    old, new = stored_committee.members
    old.save(tmp_path)
    replace, done = Path.replace, []

    def failing(path, target):
        if len(done) == steps:
            raise OSError(errno.ENOSPC, "No space left on device")
        done.append(replace(path, target))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        with pytest.raises(OSError, match=re.escape(str(tmp_path)) if steps < 2 else "No space"):
            new.save(tmp_path, overwrite=True)
    assert str(dc.load(tmp_path).net) == str((old if steps < 2 else new).net)
    old.save(tmp_path, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "weights.safetensors"]


@pytest.mark.parametrize("steps", [1, 2])
def test_another_process_may_save_the_same_model_meanwhile(
    stored_committee, tmp_path, monkeypatch, steps
):
    write, done = dc.files.write_bytes, []

    def overtaken(path, content, **how):
        done.append(write(path, content, **how))
        if len(done) == steps:
            stored_committee.save(tmp_path)

    monkeypatch.setattr(dc.files, "write_bytes", overtaken)
    stored_committee.save(tmp_path)
    assert dc.load(tmp_path).classes == stored_committee.classes
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "weights.safetensors"]


def test_a_history_may_hold_arrays_and_a_task_may_be_your_own(stored_committee, tmp_path):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Dice(dc.tasks.Segment):
        smooth: float = 1.0

    history = ({"loss": jnp.float32(0.5)},)
    first = stored_committee.members[0]
    dataclasses.replace(first, history=history, task=Dice(smooth=2)).save(tmp_path)
    with pytest.raises(TypeError, match="cannot be stored"):
        dataclasses.replace(first, history=({"loss": print},)).save(tmp_path, overwrite=True)
    loaded = dc.load(tmp_path)
    assert (loaded.history, loaded.task) == (({"loss": 0.5},), Dice(smooth=2))
