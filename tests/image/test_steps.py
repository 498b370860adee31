import dataclasses
import json
import tracemalloc

import cv2
import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import color, exposure, filters

from deepconv import image as im

IN_UNIT_RANGE = [im.Imadjust(), im.Histeq(), im.Clahe(), im.Conorm()]
SIGNED = [im.LocalContrastNorm(), im.GlobalContrastNorm()]
OTHERS = [im.Pad(50), im.Resize(8, 9), im.NormalizeWidth(10), im.EdgeMaps(), im.HatMaps(5)]


def pictures(*shape):
    """Smooth, dim and noisy, so that histograms are far from flat."""
    noise = np.random.default_rng(0).normal(size=shape)
    smooth = ndimage.gaussian_filter(noise, (0, 2, 2, 0.5))
    return np.clip(0.3 + 0.12 * smooth / smooth.std() + 0.005 * noise, 0, 1).astype(np.float32)


def each_map(function, images):
    return np.stack([np.dstack([function(m) for m in np.moveaxis(x, -1, 0)]) for x in images])


def blur(images, size, sigma):
    return ndimage.gaussian_filter(images, sigma, mode="nearest", radius=size // 2, axes=(1, 2))


def imadjust(plane):
    return exposure.rescale_intensity(plane, tuple(np.percentile(plane, (1, 99))), (0, 1))


def clahe(plane, tiles=8, clip_share=0.01):
    levels = np.round(255 * plane).astype(np.uint8)
    return cv2.createCLAHE(256 * clip_share, (tiles, tiles)).apply(levels) / 255


HISTOGRAM_METHODS = [
    (im.Imadjust(), imadjust, 1e-5),
    (im.Histeq(), exposure.equalize_hist, 1e-3),
    (im.Clahe(), clahe, 0.51 / 128),  # OpenCV rounds twice
]


@pytest.mark.parametrize(("step", "reference", "tolerance"), HISTOGRAM_METHODS)
def test_histogram_methods_match_references_on_each_map(step, reference, tolerance):
    images = pictures(3, 48, 48, 2)
    np.testing.assert_allclose(step(images), each_map(reference, images), atol=tolerance)


@pytest.mark.filterwarnings("ignore:Conversion from CIE-LAB")
@pytest.mark.parametrize(("step", "reference", "tolerance"), HISTOGRAM_METHODS)
def test_histogram_methods_change_only_the_lightness_of_rgb(step, reference, tolerance):
    images = pictures(3, 50, 37, 3)
    lab = color.rgb2lab(images)
    lab[..., :1] = 100 * each_map(reference, lab[..., :1] / 100)
    errors = np.abs(np.asarray(step(images)) - color.lab2rgb(lab))
    # Rounding puts a few pixels in the next bin, and the gamma curve is steep near black.
    assert errors.mean() < tolerance + 1e-5
    assert np.quantile(errors, 0.99) < 4 * tolerance + 1e-4


@pytest.mark.parametrize(("size", "tiles", "share"), [((15, 15), 8, 0.01), ((90, 80), 2, 0.006)])
def test_clahe_matches_opencv_on_tiny_and_large_tiles(size, tiles, share):
    images = pictures(2, *size, 1)
    expected = each_map(lambda plane: clahe(plane, tiles, share), images)
    np.testing.assert_allclose(im.Clahe(tiles, share)(images), expected, atol=0.51 / 128)


def test_conorm_matches_scipy():
    images = pictures(3, 50, 37, 3)
    response = blur(images, 5, 0.5) - blur(images, 5, 2)
    rms = np.sqrt((response**2).mean(axis=(1, 2, 3), keepdims=True))
    np.testing.assert_allclose(
        im.Conorm()(images), (0.5 + response / rms / 6).clip(0, 1), atol=1e-5
    )


def test_local_contrast_norm_matches_scipy():
    images = pictures(3, 50, 37, 3)
    centred = images - blur(images, 7, 2)
    spread = np.sqrt(blur(centred**2, 7, 2))
    expected = centred / np.maximum(spread, spread.mean(axis=(1, 2), keepdims=True))
    np.testing.assert_allclose(im.LocalContrastNorm()(images), expected, atol=1e-4)


def test_global_contrast_norm_matches_numpy():
    images = pictures(3, 50, 37, 3)
    expected = [(image - image.mean()) / image.std() for image in images]
    np.testing.assert_allclose(im.GlobalContrastNorm()(images), expected, atol=1e-4)


def test_edge_maps_match_scikit_image():
    images = pictures(2, 9, 11, 2)
    kernels = [filters.sobel_h, filters.sobel_v, filters.scharr_h, filters.scharr_v]
    expected = np.concatenate([images, *(each_map(kernel, images) for kernel in kernels)], -1)
    np.testing.assert_allclose(im.EdgeMaps()(images), expected, atol=1e-6)


def test_hat_maps_match_scipy_and_peak_at_one_on_a_step():
    images = pictures(2, 15, 30, 2)
    images[0] = (np.arange(30) >= 15)[None, :, None]
    hat = blur(images, 21, 21 / 18) - blur(images, 21, 21 / 6)
    hat /= hat[0].max()
    expected = np.concatenate([images, hat.clip(0), (-hat).clip(0)], -1)
    np.testing.assert_allclose(im.HatMaps(21)(images), expected, atol=1e-5)


def pillow_resize(plane, height, width):
    return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR))


def test_resize_matches_pillow():
    images = pictures(2, 20, 9, 2)
    expected = each_map(lambda plane: pillow_resize(plane, 7, 14), images)
    np.testing.assert_allclose(im.Resize(7, 14)(images), expected, atol=1e-5)


def test_pad_centres():
    images = pictures(1, 28, 25, 1)
    expected = np.pad(images, [(0, 0), (0, 1), (2, 2), (0, 0)])
    np.testing.assert_array_equal(im.Pad(29)(images), expected)


def glyphs():
    """A block, one at the right edge, an upright 1, a slanted 1 and nothing."""
    planes = np.zeros((5, 28, 28), np.float32)
    planes[0, 4:24, 7:21] = planes[1, 4:24, 14:] = 0.5 + pictures(1, 20, 14, 1)[0, ..., 0] / 2
    planes[2, 4:24, 13:16] = 1
    cv2.line(planes[3], (20, 4), (8, 23), 1, 2)
    return planes[..., None]


@pytest.mark.parametrize("pixels", [10, 20])
def test_normalize_width_resizes_the_box_as_pillow_does_and_spares_narrow_glyphs(pixels):
    images = glyphs()
    expected = images.copy()
    expected[:2] = 0
    box = pillow_resize(images[0, :, 7:21, 0], 28, pixels)
    for n, left in enumerate([14 - pixels // 2, min(21 - pixels // 2, 28 - pixels)]):
        expected[n, :, left : left + pixels, 0] = box
    step = im.NormalizeWidth(pixels)
    np.testing.assert_allclose(step(images), expected, atol=1e-5)
    np.testing.assert_allclose(step(1 - images), 1 - expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(15, 15, 1), (50, 37, 3)])
@pytest.mark.parametrize("step", IN_UNIT_RANGE + SIGNED, ids=repr)
def test_contrast_methods_on_awkward_images(step, shape):
    images = pictures(3, *shape)
    images[0] = 0.3
    images[1] = np.where(images[1, ..., :1] > 0.3, 0.6, 0.2)
    results = np.asarray(step(images))
    assert results.shape == images.shape
    assert np.isfinite(results).all()
    assert np.ptp(results[0]) < 1e-3
    assert (results[1] != images[1]).mean() > 0.99
    if step in IN_UNIT_RANGE:
        assert 0 <= results.min() <= results.max() <= 1
    images[0], images[1] = 0, 1
    beside_others = np.asarray(step(images))
    assert np.isfinite(beside_others).all()
    np.testing.assert_array_equal(beside_others[2], results[2])


def test_steps_chain_under_jit_and_vmap():
    steps = (im.Imadjust(), im.Conorm(), im.GlobalContrastNorm())
    images = pictures(3, 15, 15, 1)
    results = jax.jit(jax.vmap(lambda x: im.preprocess(steps, x)))(images[:, None])
    np.testing.assert_allclose(results[:, 0], steps[2](steps[1](steps[0](images))), atol=1e-4)


@pytest.mark.parametrize("step", IN_UNIT_RANGE + SIGNED + OTHERS, ids=repr)
def test_steps_survive_json_and_vmap(step):
    copy = type(step)(**json.loads(json.dumps(dataclasses.asdict(step))))
    assert len({step, copy}) == 1
    result = jax.eval_shape(jax.vmap(step), np.zeros((2, 3, 12, 12, 3), np.float16))
    assert (result.shape[:2], result.dtype) == ((2, 3), np.float32)


@pytest.mark.parametrize("count", [0, 1, 1100])
def test_preprocess_all_covers_every_image(count):
    raw = np.random.default_rng(0).integers(0, 5000, (count, 3, 3, 1), np.uint16)
    result = im.preprocess_all([im.Pad(5)], raw, peak=4000)
    expected = np.pad(np.minimum(raw / 4000, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_preprocess_all_works_on_all_signs_in_small_pieces_of_one_shape():
    sizes = []

    @dataclasses.dataclass(frozen=True)
    class Corner(im.Step):
        def apply(self, images):
            sizes.append(len(images))
            return images[:, :1, :1]

    signs = np.broadcast_to(np.uint8(255), (39_209, 48, 48, 3))
    tracemalloc.start()
    result = im.preprocess_all([Corner()], signs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_allclose(result, np.ones((39_209, 1, 1, 3)))
    assert peak < signs.size / 10
    assert len(sizes) == 2  # one trace for the result's shape, one to compile
    assert max(sizes) < 1000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: im.HatMaps(4), "HatMaps.size must be odd"),
        (lambda: im.Clahe(clip_share=2.0), "clip_share must be above 0 and below 1"),
        (lambda: im.Conorm(centre_sigma=3), "below surround_sigma"),
        (lambda: im.Resize(8.5, 8), "Resize.height must be a whole number"),
        (lambda: im.Pad(20)(glyphs()), "use Resize"),
        (lambda: im.NormalizeWidth(29)(glyphs()), "28 wide"),
        (lambda: im.Histeq()(glyphs()[0]), "count, height, width, channels"),
        (lambda: im.preprocess([im.Histeq], glyphs()), r"such as Histeq\(\)"),
        (lambda: im.preprocess_all([], glyphs()), "uint8 or uint16"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_direct_call_runs_an_edited_step():
    class Scaled(im.Step):
        def apply(self, images):
            return gain * images

    step, ones = Scaled(), np.ones((1, 2, 2, 1), np.float32)
    for gain in 2, 3:
        np.testing.assert_array_equal(step(ones), gain * ones)
