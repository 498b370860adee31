import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from deepconv import data
from deepconv.data.annotations import palettes
from tests.data.helpers import DEEP, read


def test_depths_are_converted_by_their_full_scale(save):
    shallow = save("8.png", np.array([[0, 51, 255]], np.uint8))
    deep = save("16.png", np.array([[0, 13107, 65535]], np.uint16))
    assert read(shallow, (1, 3, 1), peak=4095).ravel().tolist() == [0, 819, 4095]
    assert read(deep, (1, 3, 1)).ravel().tolist() == [0, 51, 255]


def test_resizing_keeps_16_bits(save):
    path = save("a.png", DEEP.repeat(8, 0).repeat(8, 1))
    assert_array_equal(read(path, (8, 8, 1), peak=4095)[::7, ::7, 0], DEEP)


def tiff(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, **options)
    return path


@pytest.mark.parametrize(("factor", "peak"), [(16, 255), (64, 255), (1, 255), (257, 4095)])
def test_files_of_another_bit_depth_are_refused_by_every_reader(save, noise, factor, peak):
    path = save("set/a/1.png", noise(8, 8).astype(np.uint16) * factor)
    save("pairs/1_mask.png", np.eye(8, dtype=bool))
    pairs = save("pairs/1.png", path.read_bytes()).parent
    arrays = pairs.parent / "a.npz"
    np.savez(arrays, images=data.load(path.parents[1])[0].images, labels=[0])
    for reader in (
        lambda: read(path, (4, 4, 1), peak=peak),
        lambda: list(data.read_in_parts([path], (8, 8, 1), peak=peak)),
        lambda: data.read_picture(path, peak=peak),
        lambda: data.load_test(path.parents[1], (8, 8, 1), peak=peak),
        lambda: data.load_test(arrays, (8, 8, 1), peak=peak),
        lambda: data.load_masks(pairs, peak=peak),
    ):
        with pytest.raises(ValueError, match=r"like th(e training|ose)"):
            reader()


def test_a_somewhat_brighter_file_and_a_hot_pixel_keep_the_training_scale(save):
    pixels = np.full((40, 40), 5000, np.uint16)
    pixels[0, 0] = 65535
    assert_array_equal(read(save("a.png", pixels), (40, 40, 1), peak=4095)[..., 0], pixels)


def test_files_that_use_a_sliver_of_the_scale_are_pointed_out(save, tmp_path):
    save("a/1.png", DEEP)
    with pytest.warns(UserWarning, match="from 0 to 4000, and the training images from 0 to 65535"):
        assert data.load_test(tmp_path, (2, 2, 1), peak=65535).images.max() == 4000


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([0, 0.25, 1], "f4"), ([-1000, -500, 1000], "i2"), ([1e6, 1.25e6, 2e6 - 1], "f8")],
)
def test_measurements_are_read_on_the_scale_of_the_training_set(tmp_path, values, dtype):
    tiff(tmp_path / "train/a/1.tif", np.array([values], dtype))
    path = tiff(tmp_path / "test/a/1.tif", np.full((1, 3), values[1], dtype))
    train, test = data.load(tmp_path)
    assert train.reading == {
        "value_range": [values[0], values[2]],
        "dimmest": values[2] - values[0],
    }
    np.testing.assert_allclose(train.images.ravel() / train.peak, [0, 0.25, 1], atol=1e-4)
    assert (test.images == train.images[0, 0, 1]).all()
    assert_array_equal(read(path, (1, 3, 1), peak=train.peak, **train.reading), test.images[0])
    with pytest.raises(ValueError, match="floating-point values"):
        read(path, (1, 3, 1))
    tiff(path, np.full((1, 3), 30 * values[2], dtype))
    with pytest.raises(ValueError, match="scale it like those"):
        data.load(tmp_path)


def test_whole_numbers_saved_as_floats_suit_a_model_of_whole_numbers(tmp_path):
    path = tiff(tmp_path / "a.tif", DEEP.astype(np.float32))
    assert_array_equal(read(path, (2, 2, 1), peak=4095)[..., 0], DEEP)


@pytest.mark.parametrize("bands", [2, 4, 5])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_the_bands_of_an_array_are_channels(tmp_path, noise, bands, options):
    pixels = noise(16, 12, bands)
    tiff(tmp_path / "a/1.tif", pixels, **options)
    assert_array_equal(data.load(tmp_path)[0].images[0], pixels)


def test_an_opaque_fourth_band_suits_a_colour_model(tmp_path, noise):
    pixels = noise(8, 8, 3)
    path = tiff(tmp_path / "a.tif", np.dstack([pixels, np.full((8, 8), 255, np.uint8)]))
    assert_array_equal(read(path, (8, 8, 3)), pixels)


def test_an_opaque_fourth_plane_is_a_channel_only_beside_real_bands(tmp_path, noise, save):
    pixels = noise(8, 8, 4)
    pixels[..., 3] = 255
    for name in "1", "2":
        path = tiff(tmp_path / f"set/a/{name}.tif", pixels)
    assert_array_equal(data.load(tmp_path / "set")[0].images[0], pixels[..., :3])
    assert_array_equal(data.read_picture(path), pixels[..., :3])
    tiff(tmp_path / "pairs/1.tif", pixels)
    save("pairs/1_mask.png", np.eye(8, dtype=bool))
    assert_array_equal(data.load_masks(tmp_path / "pairs").train.images[0], pixels[..., :3])
    tiff(tmp_path / "set/a/3.tif", noise(8, 8, 4))
    assert_array_equal(data.load(tmp_path / "set")[0].images[0], pixels)


def test_grey_with_alpha_is_grey(tmp_path, noise):
    pixels = noise(8, 8, 2)
    pixels[..., 1] = 255
    tiff(tmp_path / "a/1.tif", pixels, photometric="minisblack", extrasamples=["unassalpha"])
    assert_array_equal(data.load(tmp_path)[0].images[0], pixels[..., :1])


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_grey_saved_as_colour_is_grey(save, noise, tmp_path, suffix):
    path = save(f"set/a/1.{suffix}", noise(8, 8, 1).repeat(3, 2))
    assert_array_equal(data.load(tmp_path / "set")[0].images[0], read(path, (8, 8, 3))[..., :1])
    save("set/a/1_mask.png", np.eye(8, dtype=bool))
    assert data.load_masks(tmp_path / "set").train.image_shape == (8, 8, 1)


@pytest.mark.parametrize("dtype", ["f4", "u2"])
def test_data_that_was_loaded_on_its_own_scale_is_not_scored(tmp_path, dtype):
    tiff(tmp_path / "train/a/1.tif", DEEP.astype(dtype))
    tiff(tmp_path / "other/a/1.tif", 16 * DEEP.astype(dtype))
    train, other = (data.load(tmp_path / name)[0] for name in ("train", "other"))
    assert palettes.matched(train, train) is train
    with pytest.raises(ValueError, match=f"not on the scale.*peak={train.peak}"):
        palettes.matched(other, train)


@pytest.mark.parametrize("bits", [8, 12, 14])
def test_files_of_fewer_bits_are_refused_by_every_reader_for_16(save, noise, tmp_path, bits):
    pixels = noise(8, 8).astype(np.uint16)
    save("train/a/1.png", pixels << 8)
    train = data.load(tmp_path / "train")[0]
    path = save("test/a/1.png", pixels << bits - 8)
    save("test/pairs/1_mask.png", np.eye(8, dtype=bool)).with_name("1.png").symlink_to(path)
    pairs = (tmp_path / "test/pairs").rename(tmp_path / ".pairs")
    np.savez(arrays := tmp_path / ".a.npz", images=[pixels << bits - 8], labels=["a"])
    scale = {"peak": train.peak, **train.reading}
    for reader in (
        lambda: read(path, (4, 4, 1), **scale),
        lambda: next(data.read_in_parts([path], (8, 8, 1), **scale)),
        lambda: data.read_picture(path, **scale),
        lambda: data.load_test(path.parents[1], (8, 8, 1), **scale),
        lambda: data.load_splits(path.parents[1], **scale),
        lambda: data.load_test(arrays, (8, 8, 1), **scale),
        lambda: data.load_masks(pairs, like=train),
        lambda: data.load(tmp_path),
        lambda: palettes.matched(data.load(path.parents[1])[0], train),
    ):
        with pytest.raises(ValueError, match="fewer bits"):
            reader()


def test_a_file_of_16_bits_does_not_let_one_of_12_through(save, noise, tmp_path):
    pixels = noise(8, 8).astype(np.uint16)
    paths = [save("train/a/1.png", pixels << 8), save("test/a/2.png", pixels << 4)]
    train = data.load(tmp_path / "train")[0]
    save("test/a/1.png", pixels << 8)
    for number, shift in enumerate([8, 4], 1):
        save(f"pairs/{number}.png", pixels << shift)
        save(f"pairs/{number}_mask.png", np.eye(8, dtype=bool))
    np.savez(arrays := tmp_path / "a.npz", images=[pixels << 8, pixels << 4], labels=[0, 0])
    scale = {"peak": train.peak, **train.reading}
    parts = data.read_in_parts(paths, (8, 8, 1), **scale)
    assert next(parts)[0] == paths[:1]
    for reader, subject in (
        (lambda: next(parts), "2.png: it holds"),
        (lambda: data.read_images(paths, (8, 8, 1), **scale), "2.png: it holds"),
        (lambda: data.load_masks(tmp_path / "pairs", like=train), "2.png: it holds"),
        (lambda: data.load_test(tmp_path / "test", (8, 8, 1), **scale), "some of these"),
        (lambda: data.load_test(arrays, (8, 8, 1), **scale), "some of these"),
    ):
        with pytest.raises(ValueError, match=f"{subject}.*--dimmest={pixels.max() << 4}"):
            reader()
    scale["dimmest"] = pixels.max() << 4
    assert_array_equal(data.read_images(paths, (8, 8, 1), **scale)[1, ..., 0], pixels << 4)


@pytest.mark.filterwarnings("error")
def test_images_as_dim_as_a_training_image_are_read(save, tmp_path):
    path = save("a/1.png", DEEP)
    train = data.load(tmp_path, peak=65535)[0]
    assert_array_equal(read(path, (2, 2, 1), peak=65535, **train.reading), train.images[0])


def test_going_on_with_dimmer_images_lowers_the_limit(save, tmp_path):
    save("a/1.png", DEEP)
    save("a/2.png", 16 * DEEP)
    np.savez(tmp_path / ".a.npz", images=[DEEP, 16 * DEEP], labels=[0, 1])
    for source in tmp_path, tmp_path / ".a.npz":
        train = data.load_splits(source, size=4, peak=65535, dimmest=60000).train
        assert train.reading == {"dimmest": 4000}
