"""No score is lost, mixed up, stale, or recorded under a setting that it did not have."""

import dataclasses
import io
import runpy
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

import deepconv as dc
from deepconv.data.sets import microscopy
from experiments import __main__, cells, cifar10, membranes, mnist
from experiments.harness import Experiment, Row, main, records

RECIPE = dc.Recipe("2N", optimizer=dc.SGD(1), epochs=3)


def save_stripes(path, *, white=255, test_labels=(0, 1)):
    images = np.zeros((2, 4, 4, 1), np.uint8)
    images[0, 0], images[1, :, 0] = white, white
    np.savez(path, x_train=images, y_train=[0, 1], x_test=images, y_test=test_labels)


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_stripes("stripes.npz")
    return Experiment("own", "Own", "stripes.npz", [Row("a/b", None, RECIPE)])


def test_a_figure_that_fails_costs_no_score_and_no_other_figure(tmp_path, capsys):
    flags = ["--sample", "--set=net=20N-10N", "--epochs=1", "--limit=50"]
    main(mnist.EXPERIMENT, [*flags, f"--workdir={tmp_path}"])
    assert len(records.read(tmp_path / "results.json")) == 1
    assert "warning: sample/column has no filters figure" in capsys.readouterr().err
    assert list(tmp_path.glob("figures/*mistakes*"))


def test_a_workdir_is_of_one_experiment(own, tmp_path):
    main(own, ["--workdir=."])
    (record,) = before = records.read(path := tmp_path / "results.json")
    with pytest.raises(SystemExit, match="has results of own; give other another workdir"):
        main(dataclasses.replace(own, name="other"), ["--workdir=."])
    with pytest.raises(ValueError, match="has results of own"):  # as when both began at once
        records.merge(path, [record | {"experiment": "other"}])
    assert records.read(path) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--epochs=2 --set=epochs=3", "--epochs=2 would undo --set=epochs=3"),
        ("--set=epochs=2 --set=Epochs=3", "would undo"),
        ("--set=optimizer.rate=0.5 --set=optimizer=Adam(0.1)", "would undo"),
        ("--set=net=4C4-MP2-7N", "end the network with 10N"),
    ],
)
def test_no_setting_is_recorded_and_ignored(tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        main(mnist.EXPERIMENT, ["--sample", f"--workdir={tmp_path}", *flags.split()])
    assert not (tmp_path / "results.json").exists()


def test_a_net_that_does_not_suit_its_own_data_is_refused(own):
    with pytest.raises(SystemExit, match="end the network with 2N"):
        main(dataclasses.replace(own, rows=[Row("a/b", None, RECIPE.replace(net="7N"))]), [])


def test_data_is_read_again_by_each_call(own, tmp_path):
    for white, labels, error in (255, (0, 1), 0), (255, (1, 0), 100), (250, (0, 1), 0):
        save_stripes("stripes.npz", white=white, test_labels=labels)
        main(own, [])
        (record,) = records.read(tmp_path / "runs/own/results.json")
        assert record["test_error"] == error


@pytest.mark.parametrize("command", [__main__.main, lambda: main(cifar10.EXPERIMENT, ["--list"])])
def test_a_console_that_lacks_a_letter_still_prints(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    command()
    sys.stdout.flush()
    assert rb"Cire\u015fan" in written.getvalue()


def test_the_record_has_the_command_that_was_run(own, tmp_path, monkeypatch):
    (script := tmp_path / "study.py").write_text("main(EXPERIMENT)")
    flags = ["--workdir", str(tmp_path), "--seeds", "1", f"--data={tmp_path / 'stripes.npz'}"]
    monkeypatch.setattr(sys, "argv", ["", *flags, "--shared"])
    runpy.run_path(str(script), {"main": main, "EXPERIMENT": own}, "__main__")
    (record,) = records.read(tmp_path / "results.json")
    assert record["command"] == "python study.py --seeds 1 --data=stripes.npz"


@pytest.mark.parametrize(
    ("module", "flags", "label"),
    [
        (cells, [], "2018 Data Science Bowl (part: 1 + 1 images)"),
        (membranes, ["--data=isbi2012/contest"], "ISBI 2012"),
    ],
)
def test_microscopy_runs_on_the_publishers_layouts(tmp_path, module, flags, label):
    blob = np.pad(np.full((4, 4), 255, np.uint8), 6)
    (tmp_path / "isbi2012").mkdir()
    for name in "train-volume", "train-labels", "test-volume", "test-labels":
        tifffile.imwrite(tmp_path / f"isbi2012/{name}.tif", np.stack([blob] * 5))
    listed = microscopy._NUCLEI_LIST.read_text().split()
    for name in listed[1][:12], listed[-1][:12]:
        for kind in "images", "masks":
            (folder := tmp_path / "nuclei/stage1_train" / name / kind).mkdir(parents=True)
            Image.fromarray(blob).save(folder / f"{name}.png")
    small = ["--set=net=1x3x3-2C3-2N", "--set=task.tile=8", "--set=distort=Distort", "--epochs=1"]
    main(module.EXPERIMENT, [f"--data_dir={tmp_path}", f"--workdir={tmp_path}", *small, *flags])
    (record,) = records.read(tmp_path / "results.json")
    assert record["data"]["label"].startswith(label)
