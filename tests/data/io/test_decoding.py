import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from deepconv import data
from tests.data.helpers import DEEP, read, tiff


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
    pixels = np.dstack([DEEP, DEEP.T, DEEP][:maps])
    path = save("a/1.png", bytes(encode(pixels.squeeze())))
    train, _ = data.load(tmp_path)
    assert train.peak == 4095
    assert_array_equal(train.images[0], pixels)
    assert_array_equal(read(path, train.image_shape, peak=train.peak), pixels)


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
