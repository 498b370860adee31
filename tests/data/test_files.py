import io
import itertools
import struct
import threading

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from deepconv import data
from deepconv.data import limits

DEEP = np.array([[0, 300], [1000, 4000]], np.uint16)


def read(path, shape, **options):
    return data.read_images([path], shape, **options)[0]


def tiff(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "gif"])
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
def test_pixels_agree_with_pillow(save, noise, suffix, mode):
    path = save(f"a.{suffix}", Image.fromarray(noise(5, 7, 3)).convert(mode))
    with Image.open(path) as image:
        assert_array_equal(read(path, (5, 7, 3)), image.convert("RGB"))


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk_becomes_rgb(save, suffix):
    path = save(f"a.{suffix}", Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK"))
    assert np.abs(read(path, (8, 8, 3)) - np.array([200, 30, 90])).max() <= 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(save, noise, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = save(f"a.{suffix}", noise(20, 40, 3), exif=exif)
    with Image.open(path) as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    assert upright.shape[:2] == ((40, 20) if orientation > 4 else (20, 40))
    assert_array_equal(read(path, upright.shape), upright)


def test_a_turned_jpeg_is_upright_for_training_evaluation_and_prediction(save, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    left_is_white = np.pad(np.full((20, 16), 255, np.uint8), [(0, 0), (0, 24)])
    path = save("a/1.jpg", left_is_white, exif=exif)
    train, _ = data.load(tmp_path)
    np.testing.assert_allclose(train.images[0, ..., 0], np.rot90(left_is_white, -1), atol=2)
    assert_array_equal(data.load_test(tmp_path, train.image_shape).images, train.images)
    ((_, predicted),) = data.read_in_parts([path], train.image_shape)
    assert_array_equal(predicted, train.images)
    assert_array_equal(data.read_picture(path), train.images[0])


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, tiff])
@pytest.mark.parametrize("maps", [1, 3])
def test_16_bits_are_kept(save, tmp_path, encode, maps):
    pixels = DEEP[..., None].repeat(maps, axis=2)
    path = save("a/1.png", bytes(encode(pixels.squeeze())))
    train, _ = data.load(tmp_path)
    assert train.peak == 4095
    assert_array_equal(train.images[0], pixels)
    assert_array_equal(read(path, train.image_shape, peak=train.peak), pixels)


def test_depths_are_converted_by_their_full_scale(save):
    shallow = save("8.png", np.array([[0, 51, 255]], np.uint8))
    deep = save("16.png", np.array([[0, 13107, 65535]], np.uint16))
    assert read(shallow, (1, 3, 1), peak=4095).ravel().tolist() == [0, 819, 4095]
    assert read(deep, (1, 3, 1)).ravel().tolist() == [0, 51, 255]


def test_resizing_keeps_16_bits(save):
    path = save("a.png", DEEP.repeat(8, 0).repeat(8, 1))
    assert_array_equal(read(path, (8, 8, 1), peak=4095)[::7, ::7, 0], DEEP)


@pytest.mark.parametrize("layout", ["pages", "pillow pages", "planes", "samples", "imagej"])
def test_a_stack_keeps_all_its_planes(save, noise, tmp_path, layout):
    planes = noise(4, 6, 9)
    if layout == "pillow pages":
        more = [Image.fromarray(plane) for plane in planes[1:]]
        path = save("a/1.tif", planes[0], save_all=True, append_images=more)
    else:
        array, options = {
            "pages": (planes, {"photometric": "minisblack", "compression": "lzw"}),
            "planes": (planes, {"photometric": "rgb", "planarconfig": "separate"}),
            "samples": (
                planes.transpose(1, 2, 0),
                {"photometric": "minisblack", "planarconfig": "contig"},
            ),
            "imagej": (planes, {"imagej": True, "metadata": {"axes": "CYX"}}),
        }[layout]
        path = save("a/1.tif", tiff(array, **options))
    assert_array_equal(data.load(tmp_path)[0].images[0], planes.transpose(1, 2, 0))
    with pytest.raises(ValueError, match=r"1\.tif: it has 4 planes"):
        read(path, (6, 9, 1))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("mode", ["LA", "RGBA"])
@pytest.mark.parametrize(("ink", "expected"), [(0, [255, 127, 0]), (255, [0, 128, 255])])
def test_ink_on_a_transparent_background_stays_visible(save, suffix, mode, ink, expected):
    pixels = np.array([[[ink, 0], [ink, 128], [ink, 255]]], np.uint8)
    path = save(f"a.{suffix}", Image.fromarray(pixels).convert(mode))
    assert read(path, (1, 3, 1)).ravel().tolist() == expected


@pytest.mark.parametrize("mode", ["L", "P", "RGB"])
def test_a_transparent_colour_becomes_white(save, mode):
    image = Image.fromarray(np.array([[0, 100, 200]], np.uint8)).convert(mode)
    path = save("a.png", image, transparency=image.getpixel((1, 0)))
    assert read(path, (1, 3, 1)).ravel().tolist() == [0, 255, 200]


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
    save("train/a/float.tif", tiff(np.full((8, 8), 0.5, np.float32)))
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


@pytest.fixture
def both(save, tmp_path, monkeypatch):
    for index in range(12):
        save(f"{index % 3}/{index}.jpg")
    eager, _ = data.load(tmp_path)
    monkeypatch.setattr(limits, "MEMORY_BUDGET", 100)
    return eager, data.load(tmp_path)[0]


def test_data_over_the_budget_streams_the_same_pixels(both):
    eager, lazy = both
    assert eager.in_memory and not lazy.in_memory
    batches = [np.array([11, 0, 0]), np.array([3]), np.arange(12)]
    for indices, batch in zip(batches, data.stream(lazy, iter(batches)), strict=True):
        assert_array_equal(batch, eager.images[indices])
    assert_array_equal(lazy.split(0.25)[1].images[:], eager.split(0.25)[1].images[:])


def test_an_endless_stream_stops_when_closed(both):
    batches = data.stream(both[1], itertools.repeat(np.arange(2)))
    next(batches)
    (worker,) = [thread for thread in threading.enumerate() if "grain" in thread.name]
    batches.close()
    worker.join(10)
    assert not worker.is_alive()


def test_a_file_that_changes_is_noticed(both, save, tmp_path):
    before = both[1].fingerprint
    assert data.load(tmp_path)[0].fingerprint == before
    save("0/0.jpg", np.zeros((8, 8, 3), np.uint8))
    assert data.load(tmp_path)[0].fingerprint != before
    save("0/0.jpg", b"")
    with pytest.raises(ValueError, match=r"0\.jpg: the file is empty"):
        list(data.stream(both[1], [np.arange(12)]))
    with pytest.raises(ValueError, match=r"0\.jpg: the file is empty"):
        data.load(tmp_path)
