"""One run of the command on files that are awkward in several ways at once."""

import csv
import io
import json
import shutil

import jax
import numpy as np
import pytest
import tifffile
from PIL import Image

import deepconv as dc


def save(path, number, brightest):
    """Twelve squares, of which one is bright."""
    path.parent.mkdir(parents=True, exist_ok=True)
    squares = np.kron(np.eye(12)[number].reshape(3, 4), np.ones((2, 2)))
    Image.fromarray((brightest * squares).astype(np.min_scalar_type(brightest))).save(path)


def test_numbered_16_bit_classes_and_a_folder_above(deepconv, tmp_path, monkeypatch):
    for number, copy in np.ndindex(12, 3):
        save(tmp_path / f"here/data/{number}/{copy}.png", number, 4000 - copy)
    monkeypatch.chdir(tmp_path / "here")
    flags = ("--net=STD-12N", "--distort=none", "--epochs=60", "--batch_size=2", "--devices=1")
    first, again = (deepconv("train", "data", "--out=../runs/a", *flags) for _ in range(2))
    assert not first.failed, first.err
    assert again.out == first.out
    assert len((tmp_path / "runs/a/metrics.jsonl").read_text().splitlines()) == 60
    model = dc.load(tmp_path / "runs/a")
    assert (model.peak, model.pixel_type) == (4095, "uint16")

    expected = {"new/a/1.png": 10, "new/b/1.png": 2, "new/a/1.jpg": 11}
    for name, number in expected.items():
        save(tmp_path / "here" / name, number, 250 if name.endswith("jpg") else 4000)
    rows = csv.DictReader(io.StringIO(deepconv("predict", "../runs/a", "new").out))
    assert {row["path"]: int(row["label"]) for row in rows} == expected


QUICK = ("--net=2N", "--distort=none", "--epochs=1", "--devices=1")


def test_floating_point_files_keep_their_training_scale(deepconv, tmp_path):
    rng = np.random.default_rng(0)
    for level, number in np.ndindex(2, 10):
        (tmp_path / f"data/{level}").mkdir(parents=True, exist_ok=True)
        pixels = np.float32(rng.normal(level - 0.7, 0.1, (6, 6)))
        tifffile.imwrite(tmp_path / f"data/{level}/{number}.tif", pixels)
    data, model = tmp_path / "data", tmp_path / "model"
    assert "File values:" in deepconv("train", data, "--out", model, *QUICK).out
    alone = next(csv.DictReader(io.StringIO(deepconv("predict", model, data / "0/0.tif").out)))
    expected = dc.load(model).predict(dc.data.load(data)[0].images[:1])
    assert abs(float(alone["confidence"]) - expected.max()) < 1e-5
    assert json.loads(deepconv("evaluate", model, data, "--json").out)["count"] == 20


def test_what_any_ancestor_trained_on_is_not_held_out_or_scored_unannounced(deepconv, tmp_path):
    rng = np.random.default_rng(0)

    def add(folder, numbers):
        for number in numbers:
            (path := tmp_path / folder / f"{number % 2}/{number}.png").parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(rng.integers(0, 256, (16, 16), np.uint8)).save(path)

    def train(data, out, *flags):
        result = deepconv("train", tmp_path / data, "--out", tmp_path / out, *QUICK, *flags)
        assert not result.failed, result.err
        return result

    add("a", range(100))
    add("b", range(100, 120))
    train("a", "first")
    train("b", "second", "--init", tmp_path / "first")
    shutil.copytree(tmp_path / "a", tmp_path / "b", dirs_exist_ok=True)
    third = train("b", "third", "--init", tmp_path / "second")
    assert "114 train, 6 validation" in third.out and "trained on" not in third.err
    assert (
        "trained on 90 of these 100"
        in deepconv("evaluate", tmp_path / "second", tmp_path / "a").err
    )
    dc.load(tmp_path / "first").save(tmp_path / "bare")
    assert "does not record" not in train("a", "copied", "--init", tmp_path / "bare").err
    (tmp_path / "bare" / "training_hashes.npy").unlink()
    assert "does not record" in deepconv("evaluate", tmp_path / "bare", tmp_path / "a").out
    fourth = train("a", "fourth", "--init", tmp_path / "bare")
    assert "does not record" in fourth.err and "may include its training images" in fourth.out
    scored = deepconv("evaluate", tmp_path / "fourth", tmp_path / "b")
    assert "from one that does not record" in scored.out


def test_new_images_of_an_ancestors_patients_are_not_held_out(deepconv, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for name, patients in ("old", np.arange(40) % 10), ("new", np.arange(48) % 12):
        images = rng.integers(0, 256, (len(patients), 8, 8, 1), np.uint8)
        labels = np.arange(len(patients)) // 20 % 2
        splits = {"val_images": ~images[:2], "val_labels": [0, 1]} if name == "old" else {}
        np.savez(
            tmp_path / name,
            train_images=images,
            train_labels=labels,
            train_groups=patients,
            **splits,
        )
    new, first, second = tmp_path / "new.npz", tmp_path / "first", tmp_path / "second"
    assert not deepconv("train", tmp_path / "old.npz", "--out", first, *QUICK).failed
    scored = json.loads(deepconv("evaluate", first, new, "--json").out)
    assert scored["seen_count"] == 40 and "notes" not in scored
    assert "Note" not in deepconv("train", new, "--init", first, "--out", second, *QUICK).out
    data = dc.data.load(new)[0]
    assert set(data.groups[~dc.load(second).seen.covers(data)].tolist()) in ({10}, {11})

    monkeypatch.setattr("platformdirs.user_data_path", lambda _: tmp_path / "another user")
    assert "may include new images of its groups" in deepconv("evaluate", first, new).out


@pytest.mark.parametrize(
    ("net", "brightest", "is_refused"),
    [("STD-2N", 65535, True), ("2N", 65535, True), ("STD-2N", 4095, False)],
)
def test_a_model_that_recorded_no_dimmest_image_refuses_12_bits_unless_it_had_such(
    deepconv, tmp_path, net, brightest, is_refused
):
    images = np.random.default_rng(0).integers(0, brightest, (8, 6, 8, 1), np.uint16)
    net = dc.nets.parse(net)
    variables = dc.nets.initialize(jax.random.key(0), net, images / np.float32(65535))
    model = dc.Model(net, variables, (6, 8, 1), ("0", "1"), peak=65535, pixel_type="uint16")
    model.save(folder := tmp_path / "model")
    save(tmp_path / "16/0/a.png", 0, 60000)
    save(tmp_path / "12/0/a.png", 0, 4000)
    assert not deepconv("predict", folder, tmp_path / "16").failed
    for command in "predict", "evaluate":
        result = deepconv(command, folder, tmp_path / "12")
        assert result.failed == is_refused == ("--dimmest=4000" in result.err)
    assert not deepconv("predict", folder, tmp_path / "12", "--dimmest=4000").failed
    if is_refused and len(net.steps) > 1:
        save(tmp_path / "14/0/a.png", 0, 16000)
        assert "--dimmest=16000" in deepconv("predict", folder, tmp_path / "14").err
