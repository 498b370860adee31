"""The `deepconv` command, as a user runs it."""

import csv
import html.parser
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import deepconv as dc
from deepconv.cli import spelling, tables


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + "\n"


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_defaults_learn_mirrored_and_rare_classes(trained):
    assert "Test error: 3.12% (1 of 32 images)" in trained.out  # the one with a wrong label
    for chosen in ("Input size", "Network", "Distortions", "Epochs", "Batch size"):
        assert f"{chosen}:" in trained.out
    assert {"epoch", "loss", "images_per_second"} <= metrics(trained.folder)[0].keys()


def test_the_report_is_whole_and_names_stay_text(trained, arrows):
    page = Page(trained.folder / "report.html")
    assert len(page.sources) == 9  # the one mistake has two heat maps
    assert all(source.startswith("data:image/png;base64,") for source in page.sources)
    assert not page.tags & {"b", "i", "script", "link"}
    copy, original = "test/=1+1/<i>copy1.png", "train/<b>left/0.png"
    assert str(arrows.parent) not in page.text
    assert f"{copy}\n=1+1\n{original}\n<b>left\n" in page.text
    assert "2 of these 32 images are in the training set too" in page.text
    assert "=1+1\n12\n100.0%\n91.7%\n<b>left\n10\n90.9%\n100.0%\n" in page.text


def test_the_same_command_is_done_and_another_is_refused(deepconv, trained, arrows):
    before = {path: path.read_bytes() for path in trained.folder.iterdir()}
    assert deepconv("train", arrows, "--out", trained.folder).out == trained.out
    other = deepconv("train", arrows, "--out", trained.folder, "--seed=1")
    assert other.failed and "other settings" in other.err
    assert before == {path: path.read_bytes() for path in trained.folder.iterdir()}


@pytest.mark.parametrize("name", ["report.html", "metrics.jsonl", "model.json"])
@pytest.mark.parametrize("committee", [[], ["--committee=2"]])
def test_training_keeps_a_users_file(deepconv, arrows, tmp_path, name, committee):
    (tmp_path / name).write_text("mine")
    assert deepconv("train", arrows, "--out", tmp_path, *committee).failed
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_evaluate(deepconv, trained, arrows, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "model")
    result = deepconv("evaluate", folder, arrows, "--json")
    figures = json.loads(result.out)
    assert "trained on 2 of these 32" in result.err
    assert (figures["error"], figures["count"]) == (100 / 32, 32)
    assert (figures["seen_count"], figures["unseen_error"]) == (2, 0)
    assert "2 of these 32 images" in Page(folder / figures["report"]).text
    assert "Without the 2 seen in training: 0.00%" in trained.out


def test_a_cut_off_record_of_the_training_images_is_named(deepconv, trained, arrows, tmp_path):
    path = shutil.copytree(trained.folder, tmp_path / "model") / "training_hashes.npy"
    path.write_bytes(path.read_bytes()[:-3])
    result = deepconv("evaluate", path.parent, arrows)
    assert result.failed and f"{path} is damaged" in result.err


def test_a_bug_gets_a_traceback(deepconv, trained, monkeypatch):
    monkeypatch.setattr(dc, "load", None)
    with pytest.raises(TypeError, match="not callable"):
        deepconv("show", trained.folder)


def test_one_net_is_kept_out_of_a_committee_in_progress(deepconv, trained, arrows, tmp_path):
    shutil.copytree(trained.folder, tmp_path / "members/0")
    assert "choose another folder" in deepconv("train", arrows, "--out", tmp_path).err


def test_a_report_in_the_way_is_refused_before_the_data_is_read(deepconv, trained, tmp_path):
    (mine := tmp_path / "mine.html").write_text("mine")
    command = ("evaluate", trained.folder, tmp_path / "absent")
    assert "add --overwrite" in deepconv(*command, "--report", mine).err
    assert "name of a file" in deepconv(*command, "--report", tmp_path, "--overwrite").err
    assert mine.read_text() == "mine"


def test_predict_labels_all_that_can_be_read(deepconv, trained, arrows, tmp_path):
    folder = shutil.copytree(arrows / "test", tmp_path / "new")
    for name in ("empty.png", "rare/empty.jpg"):
        (folder / name).touch()
    result = deepconv("predict", trained.folder, folder, f"--csv={tmp_path / 'labels.csv'}")
    assert result.failed and "empty.png" in result.err and "empty.jpg" in result.err
    rows = rows_of((tmp_path / "labels.csv").read_text())
    assert len(rows) == 32 and list(rows[0])[:3] == ["path", "label", "confidence"]
    model = dc.load(trained.folder)
    expected = model.predict(dc.data.read_images([row["path"] for row in rows], model.input_shape))
    names = [model.classes[best].replace("=", "'=") for best in expected.argmax(1)]
    assert [row["label"] for row in rows] == names
    np.testing.assert_allclose([float(r["confidence"]) for r in rows], expected.max(1), atol=1e-5)


def test_predict_replaces_a_file_only_when_told_to(deepconv, trained, arrows, tmp_path):
    table = tmp_path / "labels.csv"
    command = ("predict", trained.folder, arrows / "test", "--csv", table)
    printed = deepconv(*command[:3]).out
    for content in ("mine", printed + "my note"):
        table.write_bytes(content.encode())
        assert "--overwrite" in deepconv(*command).err
        assert table.read_bytes() == content.encode()
    assert not deepconv(*command, "--overwrite").failed
    assert table.read_bytes() == printed.encode()
    assert "--overwrite" in deepconv("predict", trained.folder, "absent", "--csv", table).err


def test_only_formulas_are_marked_as_text():
    for formula in ("=1+1", "+1+1", "-2+3", "@SUM(A1)", " =A1", "\tx"):
        assert tables.as_text(formula) == f"'{formula}"
    for plain in ("cat", "a=b", "-1", "+", "007", 0.5):
        assert tables.as_text(plain) == plain


def test_export(deepconv, trained, arrows, tmp_path):
    assert not deepconv("export", trained.folder, f"--onnx={tmp_path / 'm.onnx'}").failed
    images = dc.data.load(arrows)[1].images
    (got,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"images": images})
    np.testing.assert_allclose(got, dc.load(trained.folder).predict(images), atol=1e-4)


@pytest.mark.parametrize(("step", "refused"), [("Histeq", True), ("Conorm", False)])
def test_train_says_first_what_cannot_be_exported(
    deepconv, arrows, tmp_path, monkeypatch, step, refused
):
    monkeypatch.setattr(dc, "fit", lambda *_, **__: sys.exit())
    text = deepconv("train", arrows, f"--out={tmp_path}", f"--preprocess={step}").out
    assert "Epochs" in text
    assert (f"{step} cannot be exported to ONNX" in text) == refused


def test_show(deepconv, trained, arrows, tmp_path):
    text = deepconv("show", arrows, "--png", tmp_path / "a.png").out
    assert "| rare    | 4     | 10   |" in text and f"Wrote {tmp_path / 'a.png'}" in text
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert str(dc.load(trained.folder).net) in deepconv("show", trained.folder).out


def test_a_committee_and_new_classes(deepconv, arrows, tmp_path):
    first, second, data = tmp_path / "first", tmp_path / "second", tmp_path / "data"
    quick = ("--epochs=1", "--distort=none")
    own = ("--net=1x8x8-3N", "--committee=2", "--rate=0.02")
    assert "8x8, grey" in deepconv("train", arrows, "--out", first, *own, *quick).out
    assert [line["member"] for line in metrics(first)] == [0, 1]
    shutil.copytree(arrows / "test/rare", data / "up")
    shutil.copytree(arrows / "test/=1+1", data / "=1+1")
    result = deepconv("train", data, "--init", first, "--out", second, *quick)
    assert not result.failed, result.err
    committee = dc.load(second)
    assert (len(committee), committee.classes) == (2, ("=1+1", "up"))
    assert str(committee.members[1].net) == "1x8x8-2N"


def test_all_unreadable_files_are_named_before_training(deepconv, arrows, tmp_path):
    data = shutil.copytree(arrows, tmp_path / "data")
    bad = [data / "train/rare/0.png", data / "test/rare/1.png"]
    for path in bad:
        path.write_bytes(path.read_bytes()[:60])
    result = deepconv("train", data, "--out", tmp_path / "model")
    assert result.failed and all(str(path) in result.err for path in bad)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("", "deepconv --help"),
        ("train {data}", "--out"),
        ("train {data} --out={out} --epochs=0", "from 1"),
        ("train {data} --out={out} --size=big", "HEIGHTxWIDTH"),
        ("train {data} --out={out} --size=100000", "4,096"),
        ("train {data} --out={out} --net=4Q3", "not a layer"),
        ("train {data} --out={out} --net=4C3-7N", "end the network with 3N"),
        ("train {data} --out={out} --net=99999999N-3N", "limit"),
        ("train {data} --out={out} --preprocess=Blur", "Histeq"),
        ("train {data} --out={out} --preprocess=Pad", "the step is Pad(side"),
        ("train {data} --out={out} --net=1x8x8-3N --size=9", "start it with that size"),
        ("train ~no_such_user --out={out}", "neither a file"),
        ("show ~no_such_user", "neither a file"),
        ("predict {model} ~no_such_user.png", "does not exist"),
        ("predict {model} {data} --csv={model}/model.json/a.csv", "another place"),
        ("export {model} --onnx={model}/model.json/a.onnx", "another place"),
        ("train {data} --out={out} --preprocess=Resize(99999,99999)", "limit"),
        ("train {data} --out={out} --distort=mirror", "flip"),
        ("train {data} --out={out} --distort=scale=much", "scale"),
        ("train {data} --out={out} --init={data}", "holds no model"),
        ("train {data} --out={data}/test/rare/0.png", "another --out"),
        ("train {data}/train/rare --out={out}", "folder per class"),
        ("train mnst --out={out}", "mnist"),
        ("predict {data} x.png", "holds no model"),
        ("predict {model} {out}", "does not exist"),
        ("export {model} --onnx={data}", "name of a file"),
    ],
)
def test_a_mistake_is_one_line(deepconv, trained, arrows, tmp_path, arguments, remedy):
    places = {"data": arrows, "out": tmp_path / "out", "model": trained.folder}
    result = deepconv(*(word.format(**places) for word in arguments.split()))
    assert result.failed and remedy in result.err and len(result.err.splitlines()) == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "upgrade"),
        ({"weights_sha256": "0"}, "damaged"),
        ({"input_shape": [10**6, 10**6, 1]}, "limit"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(deepconv, trained, tmp_path, change, message):
    path = shutil.copytree(trained.folder, tmp_path / "model") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    result = deepconv("show", path.parent)
    assert result.failed and message in result.err


def test_flags_spell_steps_and_distortions():
    image = dc.image
    steps = (image.Resize(8, 9), image.Histeq(), image.Conorm(size=7))
    assert spelling.steps("Resize(8, 9), histeq,Conorm(size=7)") == steps
    assert spelling.steps("none") == ()
    usual = image.Distort(scale=0.1)
    changed = image.Distort(scale=0.1, flip=True, border="mirror", rotate_degrees=20)
    assert spelling.distortions("flip, border=mirror,rotate-degrees=20", usual) == changed
    assert spelling.distortions("none,flip=false", usual) == image.Distort()


def test_help_has_examples_and_does_not_wait_for_jax():
    command = [sys.executable, "-X", "importtime", "-m", "deepconv", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "deepconv train photos --out=model" in result.stdout
    assert "jaxlib" not in result.stderr
