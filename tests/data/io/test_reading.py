import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from deepconv import data
from tests.data.helpers import read, tiff


def test_other_proportions_get_margins_and_lose_nothing(save):
    arrow = np.full((4, 8), 200, np.uint8)
    arrow[1:3, :2] = 0
    expected = np.pad(arrow, [(2, 2), (0, 0)], constant_values=200)
    assert_array_equal(read(save("a.png", arrow), (8, 8, 1))[..., 0], expected)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("size", [None, 16])
def test_prediction_gets_the_array_that_training_got(save, tmp_path, suffix, size):
    stripes = np.tile(np.arange(97, dtype=np.uint8) % 2 * 255, (61, 1))
    path = save(f"a/1.{suffix}", stripes)
    train, _ = data.load(tmp_path, size=size)
    assert train.image_shape == ((16, 16, 1) if size else (61, 97, 1))
    assert_array_equal(data.read_images(path, train.image_shape), train.images)


def test_every_unreadable_file_is_named(save, noise, tmp_path):
    whole = save("train/a/good.jpg", noise(64, 64, 3)).read_bytes()
    png = save("train/a/misnamed.jpg", format="PNG").read_bytes()
    save("train/a/half.jpg", whole[: len(whole) // 2])
    save("train/a/half.png", png[:100])
    save("train/a/float.tif", tiff(np.full((8, 8), np.nan, np.float32)))
    save("train/a/film.gif", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    save("test/a/empty.png", b"")
    save("test/a/phone.heic", b"\0\0\0\x18ftypheic")
    with pytest.raises(ValueError, match="6 images cannot be read") as raised:
        data.load(tmp_path)
    for name in ["half.jpg", "half.png", "float.tif", "film.gif", "empty.png", "phone.heic"]:
        assert name in str(raised.value)


def test_limits_are_checked_from_the_header(save):
    png = save("a.png").read_bytes()
    huge = save("huge.png", png[:16] + struct.pack(">II", 50_000, 50_000) + png[24:])
    with pytest.raises(ValueError, match=r"huge\.png: it has 2,500,000,000 pixels"):
        read(huge, (8, 8, 3))
    with pytest.raises(ValueError, match=r"huge\.pgm: .* limit is 170,000,000; scale it down"):
        read(save("huge.pgm", b"P5 16320 12240 255 "), (8, 8, 3))
    with pytest.raises(ValueError, match="sides from 1 to 4,096"):
        read(huge, (100_000, 100_000, 3))


def test_find_images_keeps_files_of_one_name_apart(save, tmp_path):
    paths = [save("a/1.jpg"), save("a/1.png"), save("b/1.png")]
    save("a/._1.png", b"junk")
    save("a/notes.txt", b"")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert data.find_images([tmp_path, paths[0]]) == paths
    with pytest.raises(FileNotFoundError, match="absent"):
        data.find_images(tmp_path / "absent")
