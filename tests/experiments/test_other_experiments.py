"""SVHN, CIFAR-100, letters, Chinese and ImageNet, and the regularisers' rows."""

import dataclasses
import json
import struct

import numpy as np
import pytest

import deepconv as dc
from deepconv.data.sets.letters import TASKS
from deepconv.model.inference import net_input_shape
from experiments import chinese, cifar100, imagenet, letters, mnist, svhn
from experiments.harness import Experiment, Row, main, records
from experiments.harness.evidence import Evidence
from experiments.papers import dropconnect


@pytest.mark.parametrize(
    ("module", "rows", "errors"),
    [
        (svhn, "pooling", [3.98, 3.65, 3.13, 3.72, 3.81, 2.80]),
        (cifar100, "pooling", [42.51, 50.90, 47.77]),
        (letters, "committee", [7.71, 1.91, 7.58, 8.21]),
        (mnist, "mlp", [0.49, 0.46, 0.41, 0.35, 0.44]),
        (mnist, "dropconnect/relu-*", [1.62, 1.28, 1.20]),
    ],
)
def test_published_errors(module, rows, errors):
    assert [row.published_error for row in module.EXPERIMENT.select([rows])] == errors


@pytest.mark.parametrize(
    ("module", "shape", "classes"),
    [
        (svhn, (32, 32, 3), 10),
        (cifar100, (32, 32, 3), 100),
        (letters, (28, 28, 1), None),
        (chinese, (48, 48, 1), 3755),
        (imagenet, (256, 256, 3), 1000),
    ],
)
def test_every_net_fits_its_data(module, shape, classes):
    for row in module.EXPERIMENT.rows:
        count = classes or len(set(TASKS[row.data.removeprefix("letters/")].values()))
        for recipe in {*row.recipes("fast"), *row.recipes("paper")}:
            seen = net_input_shape(shape, recipe.preprocess, recipe.test_views)
            assert recipe.net.output_shape(seen) == (count,), row.name


def test_variants_regularise_the_same_layers():
    assert dropconnect.variants("8C3-20DC0.4-RELU-10N") == {
        "none": "8C3-20N-RELU-10N",
        "dropout": "8C3-20N-RELU-D0.4-10N",
        "dropconnect": "8C3-20DC0.4-RELU-10N",
    }


def test_a_part_of_a_set_trains_with_its_own_classes_and_no_published_error(tmp_path):
    for split in ("train", "test"):
        (folder := tmp_path / "casia" / split).mkdir(parents=True)
        bars = np.full((2, 9, 9), 255, np.uint8)
        bars[0, 4], bars[1, :, 4] = 0, 0
        records = [
            struct.pack("<I2sHH", 91, code.encode("gbk"), 9, 9) + bar.tobytes()
            for code, bar in zip("一中", bars, strict=True)
        ]
        (folder / "1.gnt").write_bytes(b"".join(records) * 8)
    small = ["--set=net=4C5s4-MP2-3755N", "--set=batch_size=4", "--epochs=5"]
    main(chinese.EXPERIMENT, [f"--data_dir={tmp_path}", f"--workdir={tmp_path / 'run'}", *small])
    (record,) = json.loads((tmp_path / "run" / "results.json").read_text())
    assert (record["test_error"], record["metrics"]["top_10_error"]) == (0, 0)
    assert record["published_error"] is None
    assert not record["data"]["comparable"]


def test_a_row_counts_its_pretraining_and_is_stale_when_that_changes(tmp_path):
    recipe = dc.Recipe("10N", epochs=1)
    row = Row("a/b", None, recipe, pretrain=recipe.replace(epochs=2))
    main(Experiment("mnist", "Digits", "mnist_sample", [row], "a"), [f"--workdir={tmp_path}"])
    (record,) = records.read(tmp_path / "results.json")
    assert record["pretraining"]["epochs"] == 2
    assert record["pretraining"]["seconds"] > 0
    assert "| 2 + 1 " in (tmp_path / "results.md").read_text()
    other = dataclasses.replace(row, pretrain=recipe.replace(epochs=3))
    assert records.recipes_hash(row, "fast") == record["recipes"]
    assert records.recipes_hash(other, "fast") != record["recipes"]


def test_a_student_learns_from_the_nets_of_its_committees_row(tmp_path):
    recipe = dc.Recipe("10N", optimizer=dc.SGD(0.1), epochs=1)
    student = Row("a/student", None, recipe, teachers=(recipe, recipe))
    rows = [Row("a/committee", None, [recipe] * 2), student]
    main(Experiment("mnist", "Digits", "mnist_sample", rows), [f"--workdir={tmp_path}"])
    folders = [path for path in (tmp_path / "nets").iterdir() if path.is_dir()]
    recipes = [dc.training.runs.folders.stored_identity(path)["recipe"] for path in folders]
    assert sorted("teacher" in each for each in recipes) == [False, False, True]
    other = dataclasses.replace(student, teachers=(recipe,))
    assert records.recipes_hash(other, "fast") != records.recipes_hash(student, "fast")
    flags = ["--rows=a/committee", "--validate", f"--set=teacher={folders[0]}"]
    with pytest.raises(SystemExit, match="the teacher was trained on 500 of the 500"):
        main(Experiment("mnist", "Digits", "mnist_sample", rows), [f"--workdir={tmp_path}", *flags])


@pytest.mark.parametrize("task", [dc.tasks.Segment(tile=8), dc.tasks.Reconstruct()])
def test_rows_of_other_tasks_keep_what_their_error_is_made_of(task, tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 1), np.uint8)
    segments = isinstance(task, dc.tasks.Segment)
    data = dc.data.Dataset(images, (images[..., 0] > 127).astype(int) if segments else [0, 1] * 2)
    monkeypatch.setattr(dc.data, "load", lambda *_, **__: (data, data))
    net = "1x3x3-2C3-2N" if segments else "2C3-MP2-2N"
    row = Row("a/b", None, dc.Recipe(net, task=task, epochs=1))
    main(Experiment("own", "Own", str(tmp_path), [row], "a"), [f"--workdir={tmp_path}"])
    (record,) = records.read(tmp_path / "results.json")
    assert "mistakes" in record["examples"]
    assert Evidence.of(record).outcomes.errors == pytest.approx(record["test_errors"])


def test_a_function_gives_an_experiment_its_data(tmp_path):
    def stripes():
        images = np.zeros((40, 4, 4, 1), np.uint8)
        images[::2, 0], images[1::2, :, 0] = 255, 255
        data = dc.data.Dataset(images, [0, 1] * 20)
        return dc.data.Splits(data, test=data.limit(10))

    row = Row("a/b", None, dc.Recipe("2N", optimizer=dc.SGD(1), epochs=3))
    main(Experiment("own", "Own", stripes, [row]), [f"--workdir={tmp_path}"])
    (record,) = records.read(tmp_path / "results.json")
    assert (record["test_error"], record["data"]["test_size"]) == (0, 10)
