"""`deepconv predict --heatmaps`."""

import jax
import numpy as np
import pytest
from PIL import Image

import deepconv as dc


def save_model(folder, notation, **reading):
    """With kernels of ones, the evidence for the first class is the brightness."""
    net = dc.nets.parse(notation)
    variables = dc.nets.initialize(jax.random.key(0), net, np.ones((1, 32, 32, 3), np.float32))
    variables = jax.tree.map(lambda x: np.full(x.shape, x.ndim > 1, np.float32), variables)
    dc.Model(net, variables, (32, 32, 3), ("=spot", "none"), reading=reading).save(folder)
    return folder


@pytest.fixture
def photos(tmp_path):
    """A spot at row 20 and column 250 of a wide image, and the same stored on its side."""
    (folder := tmp_path / "photos").mkdir()
    pixels = np.zeros((100, 300, 3), np.uint8)
    pixels[10:30, 240:260] = 255
    Image.fromarray(pixels).save(folder / "wide.png")
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(folder / "turned.jpg", exif=exif)
    return folder


def test_the_heat_lies_on_the_original_and_broken_files_are_named(deepconv, photos, tmp_path):
    model, out = save_model(tmp_path / "model", "1C1-RELU-GAP-2N"), tmp_path / "heat"
    (photos / "broken.png").write_bytes(b"no image")
    result = deepconv("predict", model, photos, "--heatmaps", out)
    assert result.failed and "broken.png" in result.err and result.out.count("=spot") == 2
    assert sorted(path.name for path in out.iterdir()) == ["turned.png", "wide.png"]
    for path in out.iterdir():
        picture = np.asarray(Image.open(path)).astype(int)
        assert picture.shape == (100, 300, 3)
        rows, columns = np.nonzero(picture[..., 0] - picture[..., 2] > 40)  # grey has no such gap
        np.testing.assert_allclose([rows.mean(), columns.mean()], [19.5, 249.5], atol=3)


def test_a_model_that_crops_is_explained_on_the_part_that_it_saw(deepconv, tmp_path):
    model, out = save_model(tmp_path / "model", "1C1-RELU-GAP-2N", crop=True), tmp_path / "heat"
    pixels = np.zeros((100, 300, 3), np.uint8)
    pixels[10:30, 170:190] = 255
    Image.fromarray(pixels).save(tmp_path / "wide.png")
    assert not deepconv("predict", model, tmp_path / "wide.png", "--heatmaps", out).failed
    picture = np.asarray(Image.open(out / "wide.png")).astype(int)
    assert picture.shape == (100, 100, 3)
    rows, columns = np.nonzero(picture[..., 0] - picture[..., 2] > 40)
    np.testing.assert_allclose([rows.mean(), columns.mean()], [19.5, 79.5], atol=3)


def test_no_file_is_replaced(deepconv, photos, tmp_path):
    command = "predict", save_model(tmp_path / "model", "1C1-RELU-GAP-2N"), photos, "--heatmaps"
    before = {path: path.read_bytes() for path in photos.iterdir()}
    assert "would be replaced" in deepconv(*command, photos, "--overwrite").err
    assert before == {path: path.read_bytes() for path in photos.iterdir()}
    (mine := tmp_path / "wide.png").write_text("mine")
    assert "add --overwrite" in deepconv(*command, tmp_path).err and mine.read_text() == "mine"
    assert not deepconv(*command, tmp_path, "--overwrite").failed
    assert Image.open(mine).size == (300, 100)


def test_a_net_without_a_map_is_refused(deepconv, photos, tmp_path):
    model = save_model(tmp_path / "model", "2N")
    result = deepconv("predict", model, photos, "--heatmaps", tmp_path / "heat")
    assert result.failed and "rows and columns" in result.err
