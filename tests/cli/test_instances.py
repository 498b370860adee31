"""Outlining single objects in a user's own files, from training to Fiji and ONNX."""

import csv
import json

import numpy as np
import onnxruntime
import pytest
import roifile
import tifffile
from PIL import Image
from skimage import measure

import deepconv as dc
from deepconv.cli import instances
from deepconv.data.annotations.objects import discs

NET = "--net=1x24x24-STD-8C3s1p1-BN-RELU-R(MP2-8C3p1-BN-RELU-UP2)-8C3p1-BN-RELU-3C1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Numbered discs that touch, in 16-bit images of two sizes. The last image has none."""
    root, rng = tmp_path_factory.mktemp("cells"), np.random.default_rng(0)
    (root / "images").mkdir()
    (root / "masks").mkdir()
    for number in range(8):
        places = rng.permutation(np.argwhere(np.ones((3, 4))) * 9 + 6)[: (9 - number % 3)]
        mask = discs((32, 44 - 4 * (number % 2)), places[: 9 * (number < 7)], 5).astype(np.uint8)
        picture = (500 + 2000 * (mask > 0) + rng.integers(0, 300, mask.shape)).astype(np.uint16)
        Image.fromarray(picture).save(root / "images" / f"{number}.png")
        Image.fromarray(mask).save(root / "masks" / f"{number}.png")
    return root


@pytest.fixture(scope="module")
def model(deepconv, folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "model"
    flags = ("--task=detect", NET, "--epochs=100", "--devices=1", "--distort=flip,quarter_turns")
    result = deepconv("train", folder, f"--out={out}", *flags)
    assert not result.failed, result.err
    assert "objects, about 10 pixels across" in result.out
    return out


def test_counts_and_outlines_are_scored(deepconv, folder, model):
    figures = json.loads(deepconv("evaluate", model, folder, "--json").out)
    assert figures["average_precision_50"] > 0.9 > 0.5 > figures["count_error"]
    assert "Found against labelled counts" in (model / "report.html").read_text()


def test_the_label_image_the_table_the_rois_and_the_maps_agree(deepconv, folder, model, tmp_path):
    flags = [f"--{name}={tmp_path / name}" for name in ("instances", "probabilities", "overlays")]
    result = deepconv("predict", model, folder / "images", *flags)
    assert not result.failed, result.err
    numbers = np.asarray(Image.open(tmp_path / "instances/1.png"))
    picture = np.asarray(Image.open(folder / "images/1.png"))
    assert (numbers.dtype, numbers.max()) == (np.uint16, 8)
    table = csv.DictReader((tmp_path / "instances/objects.csv").read_text().splitlines())
    rows = [row for row in table if row["path"].endswith("1.png")]
    regions = measure.regionprops(numbers, picture)
    np.testing.assert_allclose(
        [[float(r[name]) for name in ("object", "y", "x", "area", "mean_intensity")] for r in rows],
        [(each.label, *each.centroid, each.area, each.intensity_mean) for each in regions],
        atol=0.01,
    )
    rois = roifile.roiread(tmp_path / "instances/1.zip")
    assert [(r.top, r.left, r.bottom, r.right) for r in rois] == [each.bbox for each in regions]
    assert not np.asarray(Image.open(tmp_path / "instances/7.png")).any()
    with tifffile.TiffFile(tmp_path / "probabilities/1.tif") as file:
        assert file.imagej_metadata["Labels"] == ["background", "object", "depth"]
        np.testing.assert_array_equal(
            file.asarray().transpose(1, 2, 0), dc.load(model).scan(picture)
        )
    assert "--overwrite" in deepconv("predict", model, folder / "images", flags[0]).err
    clash = deepconv("predict", model, folder / "images", f"--instances={folder / 'images'}")
    assert "would be replaced" in clash.err


def test_numbers_beyond_16_bits_are_kept(deepconv, folder, model, tmp_path, monkeypatch):
    monkeypatch.setattr(instances, "_MOST_IN_16_BITS", 7)
    deepconv("predict", model, folder / "images/1.png", f"--instances={tmp_path}")
    assert tifffile.imread(tmp_path / "1.tif").max() == 8 and not (tmp_path / "1.png").exists()


def test_the_onnx_file_scans_alike(model, tmp_path):
    loaded = dc.load(model)
    loaded.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    picture = np.random.default_rng(0).integers(0, 3000, (5, 300, 1), np.uint16)
    (found,) = session.run(None, {"images": picture[None]})[0]
    np.testing.assert_allclose(found, loaded.scan(picture, tile=40), atol=1e-4)
    assert "watershed" in session.get_modelmeta().custom_metadata_map["outlines"]


def test_numbered_objects_are_not_learned_as_classes(deepconv, folder, tmp_path):
    assert "--task=detect" in deepconv("train", folder, f"--out={tmp_path}", "--task=segment").err
