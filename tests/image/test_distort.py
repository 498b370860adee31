import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from deepconv.image import Distort, Views, elastic_field, warp, warp_masks

KEY = jax.random.key(0)
EVERYTHING = Distort(
    translate=0.1,
    shift_pixels=1,
    rotate_degrees=15,
    scale=0.15,
    shear_degrees=10,
    elastic_alpha=36,
    flip=True,
    flip_vertical=True,
    quarter_turns=True,
    crop=8,
    border="mirror",
    cutout=2,
    brightness=0.1,
    contrast=0.1,
    colour_noise=0.1,
    channel_jitter=0.1,
)


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def distort_copies(distort, image, count):
    return np.asarray(jax.jit(distort)(KEY, np.repeat(image[None], count, 0)))


def assert_drawn_evenly(results, candidates):
    matches = (results[:, None] == np.stack(candidates)[None]).all(axis=(2, 3, 4))
    assert (matches.sum(axis=1) == 1).all()
    expected = len(results) / len(candidates)
    assert np.abs(matches.sum(axis=0) - expected).max() < 4 * np.sqrt(expected)


@pytest.mark.parametrize("nearest", [False, True])
@pytest.mark.parametrize(
    ("border", "mode"),
    [("edge", "nearest"), ("mirror", "mirror"), ("zero", "grid-constant"), ("wrap", "grid-wrap")],
)
def test_warp_matches_scipy(border, mode, nearest):
    images, positions = noise(2, 5, 7, 3), 30 * noise(2, 2, 9, 11) - 12
    result = jax.jit(lambda x, p: warp(x, *p, border=border, nearest=nearest))(images, positions)
    for n, c in np.ndindex(2, 3):
        expected = ndimage.map_coordinates(
            images[n, ..., c], positions[:, n], order=1 - nearest, mode=mode
        )
        np.testing.assert_allclose(result[n, ..., c], expected, atol=1e-5)


def test_warp_by_whole_pixels_is_exact():
    images = noise(1, 6, 6, 2)
    rows, columns = np.indices((6, 6), np.float32)[:, None]
    run = jax.jit(lambda *arguments: warp(*arguments, border="wrap"))
    np.testing.assert_array_equal(run(images, rows, columns - 1), np.roll(images, 1, 2))
    np.testing.assert_array_equal(run(images, columns, 5 - rows), np.rot90(images, 1, (1, 2)))


def test_warp_masks_keeps_255_and_ignores_the_outside():
    masks = np.array([[[0, 255]]], np.uint8)
    result = jax.jit(warp_masks)(masks, np.zeros((1, 1, 4)), np.array([[[-0.6, 0.4, 0.6, 1.6]]]))
    assert result.tolist() == [[[-1, 0, 255, -1]]]


def test_elastic_strength_is_the_same_on_both_axes_and_at_the_border():
    field = np.asarray(jax.jit(lambda k: elastic_field(k, (16, 100, 800), alpha=34, sigma=4))(KEY))
    for part in (field, field[:, :, [0, -1]]):
        np.testing.assert_allclose(np.sqrt((part**2).mean(axis=(0, 2, 3))), 1.38, rtol=0.05)


@pytest.mark.parametrize("sigma", [0.7, 2.5])
def test_elastic_field_has_the_covariance_of_smoothed_pixel_noise(sigma):
    field = jax.jit(lambda k: elastic_field(k, (1, 400, 400), alpha=1, sigma=sigma))(KEY)[0, 0]
    expected = ndimage.gaussian_filter(2 * noise(400, 400) - 1, sigma, mode="wrap")

    def covariances(x):
        return [(x * np.roll(x, lag, (0, 1))).mean() for lag in (0, 1, 3, 6)]

    np.testing.assert_allclose(
        covariances(np.asarray(field)), covariances(expected), atol=0.08 * expected.var()
    )


@pytest.mark.parametrize("distort", [Distort(), Distort(elastic_alpha=0, elastic_sigma=8)])
def test_no_distortion_is_no_work(distort):
    images = noise(2, 6, 6, 1)
    np.testing.assert_array_equal(distort(KEY, images), images)
    assert not jax.make_jaxpr(distort)(KEY, images).eqns


def test_eight_copies_get_eight_distortions_even_with_a_wide_sigma():
    results = distort_copies(Distort(elastic_alpha=36, elastic_sigma=8), noise(28, 28, 1), 8)
    assert np.isfinite(results).all()
    assert len(np.unique(results, axis=0)) == 8


def test_shifts_and_flips_are_exact_and_even():
    image = noise(5, 6, 2)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)], "reflect")
    shifts = [padded[y : y + 5, x : x + 6] for y, x in np.ndindex(3, 3)]
    results = distort_copies(Distort(shift_pixels=1, flip=True, border="mirror"), image, 1000)
    assert_drawn_evenly(results, shifts + [shift[:, ::-1] for shift in shifts])


def test_crops_turns_and_vertical_flips_are_exact_and_even():
    image = noise(5, 6, 2)
    crops = [image[y : y + 4, x : x + 4] for y, x in np.ndindex(2, 3)]
    turned = [np.rot90(crop, turns) for crop in crops for turns in range(4)]
    results = distort_copies(Distort(crop=4, quarter_turns=True, flip_vertical=True), image, 2000)
    assert_drawn_evenly(results, turned + [crop[::-1] for crop in turned])


@pytest.mark.parametrize(
    ("distort", "measure", "limit"),
    [
        (Distort(translate=0.1), lambda centre, down, across: centre - [10, 15], [2.1, 3.1]),
        (Distort(scale=0.2), lambda _, down, across: 1 / (down + across) - 1, 0.2),
        (Distort(rotate_degrees=15), lambda _, down, across: np.arctan2(*across.T), np.pi / 12),
        (Distort(shear_degrees=15), lambda _, down, across: np.arctan(down[:, 1]), np.pi / 12),
    ],
)
def test_affine_settings_have_their_stated_range(distort, measure, limit):
    sources = distort_copies(distort, np.indices((21, 31), np.float32).transpose(1, 2, 0), 500)
    centre = sources[:, 10, 15]
    amounts = measure(centre, sources[:, 11, 15] - centre, sources[:, 10, 16] - centre) / limit
    for extreme in (amounts.max(axis=0), -amounts.min(axis=0)):
        assert ((extreme > 0.97) & (extreme < 1.001)).all()


def test_a_rotated_plain_colour_has_no_dark_corners():
    results = distort_copies(Distort(rotate_degrees=45), np.full((9, 9, 3), 0.7, np.float32), 8)
    np.testing.assert_allclose(results, 0.7)


def test_masks_move_with_their_images():
    masks = 4 * (noise(8, 12, 12) > 0.5).astype(np.uint8)
    images = masks[..., None].astype(np.float32)
    distort = Distort(rotate_degrees=40, flip=True, elastic_alpha=20)
    moved, moved_masks = map(np.asarray, jax.jit(distort.with_masks)(KEY, images, masks))
    np.testing.assert_allclose(moved, jax.jit(distort)(KEY, images), atol=1e-4)
    assert np.unique(moved_masks).tolist() == [-1, 0, 4]
    # The nearest pixel has at least a quarter of the bilinear weight.
    assert np.abs(moved[..., 0] - moved_masks)[moved_masks >= 0].max() <= 3


def test_cutout_fills_one_square_with_the_mean_colour():
    image = noise(10, 12, 3)
    results = distort_copies(Distort(cutout=4), image, 200)
    changed = (results != image).any(axis=-1)
    assert np.abs(results[changed] - image.mean(axis=(0, 1))).max() < 1e-5
    assert changed.any(axis=0).all()
    assert changed.any(axis=1).sum(axis=1).max() == changed.any(axis=2).sum(axis=1).max() == 4


def test_brightness_and_contrast_have_their_stated_range():
    image = noise(4, 4, 3)
    results = distort_copies(Distort(brightness=0.1, contrast=0.3), image, 500).reshape(500, -1)
    shifts, factors = results.mean(axis=1) - image.mean(), results.std(axis=1) / image.std()
    np.testing.assert_allclose([shifts.min(), shifts.max()], [-0.1, 0.1], atol=0.005)
    np.testing.assert_allclose([factors.min(), factors.max()], [0.7, 1.3], atol=0.01)


def test_channel_jitter_has_its_range_in_each_channel_however_dim():
    image = noise(4, 4, 3) * np.float32([1, 0.1, 0.01])
    results = distort_copies(Distort(channel_jitter=0.3), image, 1000)
    mean, deviation = image.mean((0, 1)), image.std((0, 1))
    amounts = np.hstack([results.mean((1, 2)) - mean, results.std((1, 2)) - deviation])
    amounts /= np.tile(deviation, 2)
    np.testing.assert_allclose([-amounts.min(0), amounts.max(0)], 0.3, atol=0.01)
    np.testing.assert_allclose(np.corrcoef(amounts.T), np.eye(6), atol=0.12)


def test_colour_noise_has_the_covariance_of_alexnets():
    image = noise(4, 4, 3).cumsum(axis=-1)
    shifts = (distort_copies(Distort(colour_noise=0.1), image, 4000) - image)[:, 0, 0]
    values, vectors = np.linalg.eigh(np.cov(image.reshape(-1, 3).T, bias=True))
    np.testing.assert_allclose((shifts @ vectors).std(axis=0), 0.1 * values, rtol=0.05)


def test_colour_noise_in_float16_survives_many_pixels():
    image, distort = noise(32, 32, 3), Distort(colour_noise=1)
    expected = distort_copies(distort, image, 80)
    np.testing.assert_allclose(distort_copies(distort, image.astype("f2"), 80), expected, atol=2e-3)


def test_all_distortions_together_under_vmap_and_grad():
    images, keys = noise(2, 10, 10, 3), jax.random.split(KEY)
    results = jax.jit(jax.vmap(EVERYTHING, (0, None)))(keys, images)
    total, gradient = jax.jit(jax.value_and_grad(lambda x: EVERYTHING(keys[1], x).sum()))(images)
    np.testing.assert_allclose(results[1].sum(), total, rtol=1e-5)
    assert not np.allclose(results[0], results[1])
    assert np.isfinite(gradient).all()
    assert jax.eval_shape(EVERYTHING, KEY, images.astype(jnp.bfloat16)).dtype == jnp.bfloat16


def test_equal_settings_have_equal_json():
    def as_json(distort):
        return json.dumps(dataclasses.asdict(distort))

    assert Distort(**json.loads(as_json(EVERYTHING))) == EVERYTHING
    typed = Distort(rotate_degrees=15, crop=np.int64(8))
    assert as_json(typed) == as_json(Distort(rotate_degrees=15.0, crop=8))
    assert repr(typed) == "Distort(rotate_degrees=15.0, crop=8)"


@pytest.mark.parametrize(
    "setting",
    [
        {"translate": 4},
        {"scale": -0.1},
        {"rotate_degrees": float("nan")},
        {"elastic_sigma": 0},
        {"shift_pixels": 0.5},
        {"flip": 0.5},
        {"crop": 0},
        {"border": "reflect"},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises((TypeError, ValueError), match=next(iter(setting))):
        Distort(**setting)


def test_images_that_do_not_fit_are_refused():
    images = noise(1, 4, 6, 1)
    with pytest.raises(ValueError, match="square"):
        Distort(quarter_turns=True)(KEY, images)
    with pytest.raises(ValueError, match="at most 4"):
        Distort(crop=5)(KEY, images)
    with pytest.raises(TypeError, match="to_float"):
        Distort()(KEY, images.astype(np.uint8))
    with pytest.raises(ValueError, match="masks must have shape"):
        Distort().with_masks(KEY, images, np.zeros((1, 4, 4), int))


def test_views():
    images = noise(2, 8, 10, 3)
    crops = [images[:, y : y + 4, x : x + 4] for y, x in [(2, 3), (0, 0), (0, 6), (4, 0), (4, 6)]]
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    for views, expected in [
        (Views(), [images]),
        (Views(crop=4), crops[:1]),
        (Views(crop=4, corners=True, flip=True), crops + [crop[:, :, ::-1] for crop in crops]),
        (Views(shift_pixels=1), [images, padded[:, :-2, :-2], padded[:, 2:, 2:]]),
    ]:
        np.testing.assert_array_equal(jax.jit(views)(images), expected)
        assert views.count == len(expected)
    with pytest.raises(ValueError, match="set crop"):
        Views(corners=True)


def test_a_blurred_view_is_cut_from_the_blurred_image():
    images, weights = noise(2, 8, 10, 3), np.array([1, 10, 1]) / 12
    blurred = ndimage.convolve(images, np.outer(weights, weights), mode="nearest", axes=(1, 2))
    views = Views(crop=8, flip=True, blur=True)
    np.testing.assert_allclose(views(images), Views(crop=8, flip=True)(blurred), atol=1e-6)
    np.testing.assert_array_equal(views.central(images), views(images)[:1])


def test_a_blurred_view_spreads_a_dot_as_far_as_distortions_do():
    dot = np.zeros((20, 20, 1), np.float32)
    dot[10, 10] = 1

    def variance(images):
        rows, places = np.sum(images, (2, 3)), np.arange(20)
        return np.mean(rows @ places**2 - (rows @ places) ** 2)

    distorted = variance(distort_copies(Distort(translate=0.1), dot, 2000))
    assert variance(np.asarray(Views(blur=True)(dot[None])[0])) == pytest.approx(
        distorted, rel=0.04
    )
