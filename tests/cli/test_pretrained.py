"""`deepconv train` from a pretrained net: given, chosen, or out of reach."""

import json
import os
import re
import socket
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import deepconv as dc
from deepconv.cli import starts
from deepconv.training.presets import starts as presets
from tests.interchange.helpers import IMAGES, weights_of, write

QUICK = "--epochs=1", "--devices=1", "--distort=none"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Only their left edge tells the classes apart."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for name, edge in ("whole", 90), ("chipped", 255):
        (root / name).mkdir()
        for number in range(10):
            pixels = rng.integers(0, 180, (8, 16, 3), np.uint8).repeat(8, 0).repeat(8, 1)
            pixels[:, :24] = edge
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


@pytest.fixture(scope="module")
def timm(tmp_path_factory):
    return write(tmp_path_factory.mktemp("timm"), weights_of(), "resnet18")


def test_the_table_of_a_net_with_long_blocks_fits_a_terminal(deepconv, timm):
    text = deepconv("show", timm).out
    assert max(len(line) for line in text.splitlines() if line.startswith("|")) <= 80
    assert "..." in text and str(dc.load(timm).net) in text


def test_show_says_that_photographs_will_be_read_at_another_size(deepconv, photos, arrows):
    assert "a pretrained net reads them at its own size" in deepconv("show", photos).out
    assert "pretrained" not in deepconv("show", arrows).out


def test_photographs_start_from_the_default_weights_and_keep_that_choice(
    deepconv, photos, timm, tmp_path, monkeypatch
):
    monkeypatch.setattr(presets, "STRONG", presets.STRONG._replace(name=str(timm)))
    command = "train", photos, f"--out={tmp_path}"
    first = deepconv(*command)
    assert (first.failed, first.err) == (False, "")
    assert f"the pretrained {timm}" in first.out
    assert "--init=none" in first.out
    assert "cc-by-nc-4.0" in first.out
    assert re.search(r"Out-of-fold error: \d+\.\d\d% \([0-4] of 20 images\)", first.out)
    assert dc.load(tmp_path).input_shape == (64, 96, 3)
    assert "--folds=5" not in (tmp_path / "report.html").read_text("utf-8")

    monkeypatch.setattr(presets, "default_weights", lambda _: (None, "the rule has changed"))
    assert deepconv(*command).out == first.out
    assert "other settings" in deepconv(*command, "--init=none").err
    more = deepconv("train", photos, f"--out={tmp_path / 'more'}", f"--init={tmp_path}")
    assert "no images can be held out" in more.out


def test_flags_of_training_ask_for_fine_tuning(deepconv, photos, timm, tmp_path):
    command = "train", photos, f"--out={tmp_path}", f"--init={timm}", "--size=32", "--maps=1"
    assert "keeps its layers" in deepconv(*command, "--net=2N").err
    assert "can only classify" in deepconv(*command[:4], "--task=segment").err
    result = deepconv(*command, *QUICK, "--rate=0.002")
    assert "Fine-tuning: dropped" in result.out
    assert "warning" not in result.err
    recipe = json.loads((tmp_path / "run.json").read_text())["recipe"]
    assert (recipe["epochs"], recipe["optimizer"]["rate"]) == (1, 0.002)
    assert dc.load(tmp_path).input_shape == (32, 32, 1)


@pytest.mark.parametrize(
    "flag",
    [
        "--init=none",
        "--net=2N",
        "--preprocess=Histeq",
        "--set=net=2N",
        "--distort=crop=48",
        "--set=distort.crop=48",
    ],
)
def test_flags_of_a_new_net_leave_nothing_to_choose(deepconv, photos, tmp_path, monkeypatch, flag):
    def fit(*_, start, **__):
        raise ValueError(f"fit from {start}")

    monkeypatch.setattr(starts, "choose", None)
    monkeypatch.setattr(dc, "fit", fit)
    assert deepconv("train", photos, f"--out={tmp_path}", flag).err == "error: fit from None"


def test_a_run_that_has_no_record_of_a_choice_resumes_from_nothing(photos, tmp_path):
    (tmp_path / "run.json").write_text("{}")
    choice, model = starts.choose(tmp_path, dc.data.load(photos)[0])
    assert (choice.init, model) == ("none", None)


def test_a_users_own_file_is_not_replaced_by_the_record(deepconv, photos, tmp_path):
    (tmp_path / "start.json").write_text('{"mine": 1}')
    assert "already has a start.json" in deepconv("train", photos, f"--out={tmp_path}").err


@pytest.fixture
def silent_hub(tmp_path):
    """A port of this machine that refuses until it listens, and then never answers."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        kept = {k: v for k, v in os.environ.items() if not k.upper().endswith("_PROXY")}
        own = {
            "HF_ENDPOINT": f"http://127.0.0.1:{port.getsockname()[1]}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "home/hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_ETAG_TIMEOUT": "100000",
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "compiled"),
        }
        yield port, kept | own


def test_without_a_network_it_trains_from_nothing_and_says_so(
    deepconv, photos, silent_hub, tmp_path
):
    command = "train", str(photos), f"--out={tmp_path / 'model'}", "--size=64", *QUICK
    result = subprocess.run(
        [sys.executable, "-m", "deepconv", *command],
        env=silent_hub[1],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "114 MB" in result.stdout
    assert "apache-2.0" in result.stdout
    report = (tmp_path / "model/report.html").read_text("utf-8")
    for text in result.stderr, result.stdout.partition("Validation error")[2], report:
        assert "trained from nothing" in text
        assert "config.json, model.safetensors and README.md" in text
    choice, model = starts.choose(tmp_path / "model", dc.data.load(photos)[0])
    assert (choice.init, model) == ("none", None)
    assert choice.note in result.stdout
    assert dc.load(tmp_path / "model").licence is None


def test_a_hub_that_never_answers_is_given_up(photos, silent_hub, tmp_path):
    port, environment = silent_hub
    port.listen()
    code = (
        "import pathlib, sys, deepconv as dc; from deepconv.cli import starts\n"
        "starts._SECONDS_FOR_THE_HUB = 0.2\n"
        "print(starts.choose(pathlib.Path(sys.argv[1]), dc.data.load(sys.argv[2])[0]))"
    )
    command = [sys.executable, "-c", code, tmp_path, photos]
    printed = subprocess.check_output(command, env=environment, text=True, timeout=600)
    assert "init='none'" in printed
    assert "timed out" in printed


def test_a_published_net_is_shown_and_reads_the_middle_of_files(deepconv, photos, timm, tmp_path):
    assert "Licence:       cc-by-nc-4.0" in deepconv("show", timm).out
    model, path = dc.load(timm), photos / "chipped/0.png"
    middle = np.asarray(Image.open(path))[None, :, 40:88]
    np.testing.assert_array_equal(dc.data.read_images([path], (64, 48, 3), crop=True), middle)
    test = dc.data.load_test(photos, model.input_shape, crop=True)
    np.testing.assert_array_equal(test.images[:1], middle)
    assert test.reading == model.reading == {"crop": True}
    confidence = deepconv("predict", timm, path).out.splitlines()[1].split(",")[2]
    assert float(confidence) == pytest.approx(model.predict(middle).max(), abs=1e-5)
    model.export(tmp_path / "model.onnx")
    metadata = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta()
    assert "rows and columns from its middle" in metadata.custom_metadata_map["resize"]


def test_a_net_from_the_hub_gets_no_folder_for_its_report(deepconv, timm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = dc.load(timm)
    monkeypatch.setattr(dc, "load", lambda _: model)
    np.savez("data.npz", images=IMAGES, labels=[0, 1, 2])
    result = deepconv("evaluate", "hf:timm/tiny", "data.npz")
    assert "Error:" in result.out
    assert "--report=FILE" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["data.npz"]
