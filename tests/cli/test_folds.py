"""`deepconv train --folds`, and the calibration at the end of training."""

import re
import shutil

import numpy as np
import pytest

import deepconv as dc

QUICK = "--net=2N", "--epochs=30", "--rate=0.1", "--distort=none"


@pytest.fixture
def random_labels(tmp_path):
    """Four copies each of 60 images, which a linear layer learns by heart."""
    rng = np.random.default_rng(0)
    images, labels = rng.integers(0, 256, (60, 16, 16), np.uint8), np.arange(60) % 2
    np.savez(tmp_path / "data.npz", x_train=images.repeat(4, 0), y_train=labels.repeat(4))
    return tmp_path / "data.npz"


def test_folds_score_chance_resume_and_leave_a_model(deepconv, random_labels, tmp_path):
    command = "train", random_labels, f"--out={(out := tmp_path / 'model')}", *QUICK
    first = deepconv(*command, "--folds=3")
    assert not first.failed, first.err
    assert "fold 3 of 3" in first.err
    pattern = r"Out-of-fold error: .* of 240 images\), 95% interval ([\d.]+) to ([\d.]+)%"
    low, high = map(float, re.search(pattern, first.out).groups())
    assert low < 50 < high and high - low > 20  # as for 60 images, not 240
    assert "Confidences: calibrated on 240 held-out images" in first.out
    model = dc.load(out)
    images = np.load(random_labels)["x_train"][..., None]
    assert len(model.members) == 3 and model.temperature > 2
    assert "Calibration" in (out / "report.html").read_text()
    assert "Labels most likely wrong" in (out / "report.html").read_text()

    shutil.rmtree(out / "folds" / "2")
    (out / "model.json").unlink()
    assert deepconv(*command, "--folds=3").out == first.out
    np.testing.assert_array_equal(dc.load(out).predict(images), model.predict(images))
    assert "a run of 3 folds" in deepconv(*command, "--folds=4").err
    assert deepconv(*command).failed and deepconv(*command, "--committee=3").failed
    np.testing.assert_array_equal(dc.load(out).predict(images), model.predict(images))


def test_folds_keep_out_of_another_runs_folder(deepconv, trained, arrows):
    assert (
        "already holds a run" in deepconv("train", arrows, "--out", trained.folder, "--folds=2").err
    )


def test_training_calibrates_where_it_has_enough_images(deepconv, trained, tmp_path):
    assert "not calibrated, since calibration needs 50 held-out images" in trained.out
    rng = np.random.default_rng(0)
    arrays = {
        f"x_{name}": rng.integers(0, 256, (80, 16, 16), np.uint8) for name in ("train", "val")
    }
    np.savez(tmp_path / "data.npz", y_train=np.arange(80) % 2, y_val=np.arange(80) % 2, **arrays)
    command = "train", tmp_path / "data.npz", f"--out={tmp_path / 'model'}", *QUICK
    first = deepconv(*command)
    assert "Confidences: calibrated on 80 held-out images" in first.out
    assert dc.load(tmp_path / "model").predict(arrays["x_val"][..., None]).max(1).mean() < 0.65
    hashes = tmp_path / "model" / "training_hashes.npy"
    record = hashes.read_bytes()
    hashes.write_text("damaged")
    assert deepconv(*command).out == first.out
    assert hashes.read_bytes() == record
