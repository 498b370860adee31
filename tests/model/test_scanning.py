import dataclasses

import jax
import numpy as np
import pytest

import deepconv as dc
from deepconv import nets, ops
from deepconv.image import Histeq, Views


def random_model(notation, seed=0, **settings):
    """Every variable is random, so that no bias or statistic can go astray unseen."""
    net, rng = nets.parse(notation), np.random.default_rng(seed)

    def draw(leaf):
        if leaf.ndim < 2:
            return rng.uniform(0.3, 1, leaf.shape).astype(np.float32)
        return rng.normal(0, 2 / np.sqrt(leaf.size / leaf.shape[-1]), leaf.shape).astype(np.float32)

    variables = jax.tree.map(draw, net.variable_shapes(net.input_shape))
    classes = tuple(map(str, range(net.output_shape()[-1])))
    return dc.Model(net, variables, net.input_shape, classes, **settings)


def picture_for(model, height=19, width=23):
    return np.random.default_rng(1).integers(0, 256, (height, width, model.input_shape[2]), "u1")


def windows_of(picture, model):
    size = model.input_shape[:2]
    padded = np.pad(picture, [*((side // 2, (side - 1) // 2) for side in size), (0, 0)], "reflect")
    every = np.lib.stride_tricks.sliding_window_view(padded, size, (0, 1))
    return np.moveaxis(every, 2, -1).reshape(-1, *model.input_shape)


def assert_scans_as_windows(model, picture, **how):
    expected = model.predict(windows_of(picture, model)).reshape(*picture.shape[:2], -1)
    np.testing.assert_allclose(model.scan(picture, **how), expected, atol=1e-4)
    return expected


@pytest.fixture(scope="module")
def small():
    return random_model("1x11x11-4C4-MP2-5C3-MP2-6N-3N")


@pytest.mark.parametrize(
    "notation",
    [
        "3x14x17-STD-4C3-RELU-SP3s3-LRN3-5C2-BN-GELU-D0.5-4N-R(4N)-2N",
        "2x12x12-W2-4C4s2-R(4C1)-AP2s1-GMP-X0.5-3N",
        "1x13x13-4C3t1-MP3s2-4C2g2-GAP-2N",
        "1x8x8-4C3b0-LN-ERFGELU-LS-MP2-4N-LN-2N",
    ],
)
def test_scan_equals_window_by_window(notation):
    model = random_model(notation)
    assert assert_scans_as_windows(model, picture_for(model)).std((0, 1)).max() > 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_scan_equals_window_by_window_on_random_nets(seed):
    rng = np.random.default_rng(seed)
    side, layers = int(rng.integers(1, 3)), []
    for _ in range(2):
        kernel, pool = rng.integers(2, 5), rng.integers(2, 4)
        side = side * pool + kernel - 1
        layers.insert(0, f"{rng.integers(2, 6)}C{kernel}-{rng.choice(['MP', 'AP'])}{pool}")
    model = random_model(f"1x{side}x{side}-{'-'.join(layers)}-3N", seed)
    assert_scans_as_windows(model, picture_for(model, *rng.integers(3, 14, 2) * 2 + 1))


def test_a_large_image_scans_as_its_windows():
    model = random_model("1x19x19-STD-32C2-MP2-BN-RELU-16C2-AP2-4C2-MP3-5N-3N")
    picture = picture_for(model, 131, 301)
    expected = model.predict(windows_of(picture, model)[::7])
    np.testing.assert_allclose(model.scan(picture).reshape(-1, 3)[::7], expected, atol=1e-4)


@pytest.mark.parametrize("net", ["11x11-2C4-MP2-32C3-MP2", "19x19-2C2-MP2-32C2-AP2-64C2-MP3"])
def test_nets_that_widen_after_a_pool_scan_as_their_windows(net):
    model = random_model(f"1x{net}-3N")
    picture = picture_for(model, 101, 103)
    expected = model.predict(windows_of(picture, model)[::7])
    scanned = model.scan(picture, tile=104)
    np.testing.assert_allclose(scanned.reshape(-1, 3)[::7], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("notation", "reason"), [("MP3s2p1", "it pads each window"), ("R(2C1s2+2C1s2)", "its shortcut")]
)
def test_padded_pools_and_shortcuts_are_not_scanned(notation, reason):
    model = random_model(f"1x7x7-{notation}-2N")
    with pytest.raises(ValueError, match=reason):
        model.scan(picture_for(model))


def test_tiles_leave_no_seams(small):
    assert_scans_as_windows(small, picture_for(small), tile=7)


@pytest.mark.parametrize(
    "notation",
    [
        "1x8x8-STD-3C3p1-R(MP2-4C3p1-BN-RELU-R(AP2-4C5p2-UP2)-3C3p1-UP2)-3C3p1-2C1",
        "2x12x12-3C5s3p1-CAT(LINEAR+MP3s2p1-2C3p1-BUP2)-2C3p1-LINEAR-BUP3",
        "1x4x4-BUP2-3C3p1-R(MP4-3C3p1-UP4)-2C1-AP2",
    ],
)
def test_a_fully_convolutional_net_scans_in_tiles_as_in_one_piece(notation):
    model = random_model(notation, task=dc.tasks.Segment())
    picture = picture_for(model, 36, 48)
    mirrored = np.pad(picture, [(48, 48), (48, 48), (0, 0)], "reflect")[None] / np.float32(255)
    whole = jax.jit(
        lambda x: nets.forward(nets.Network(model.net.layers), model.variables, x, train=False)[0]
    )

    expected = np.asarray(jax.nn.softmax(whole(mirrored)))[0, 48:-48, 48:-48]
    assert expected.std((0, 1)).max() > 1e-3
    np.testing.assert_allclose(model.scan(picture, tile=11), expected, atol=1e-4)
    symmetric = model.scan(picture, tile=11, symmetric=True)
    flipped = model.scan(picture[::-1], tile=11, symmetric=True)[::-1]
    np.testing.assert_allclose(symmetric, flipped, atol=1e-4)


def test_prediction_works_in_a_64_bit_context(small):
    windows = windows_of(picture_for(small), small)
    expected = small.predict(windows)
    with jax.enable_x64(True):
        np.testing.assert_allclose(small.predict(windows), expected, atol=1e-5)


@pytest.mark.parametrize("size", [(1, 1), (2, 5)])
def test_images_smaller_than_the_window(small, size):
    assert_scans_as_windows(small, picture_for(small, *size))


def test_the_accelerators_path_scans_alike(small):
    picture = picture_for(small)
    with ops.targeting("gpu"):
        scanned = small.scan(picture)
    np.testing.assert_allclose(scanned, small.scan(picture), atol=1e-4)


def test_committees_average_their_members(small):
    committee = dc.Committee([small, random_model(str(small.net), seed=1)])
    assert_scans_as_windows(committee, picture_for(small))


def test_a_model_keeps_its_flip_and_crop(small):
    model = dataclasses.replace(small, input_shape=(14, 16, 1), views=Views(crop=11, flip=True))
    assert_scans_as_windows(model, picture_for(model))


def test_a_pixel_task_flips_an_even_window_about_its_pixel():
    model = random_model("1x6x6-3C3-MP2-2N", task=dc.tasks.Segment(symmetric=True))
    picture = picture_for(model, 9, 9)
    expected = [
        np.rot90(model.scan(np.rot90(picture[::step], turn), symmetric=False), -turn)[::step]
        for turn in range(4)
        for step in (1, -1)
    ]
    np.testing.assert_allclose(model.scan(picture), np.mean(expected, axis=0), atol=1e-5)


def test_symmetric_averages_the_eight_views_of_each_window():
    model = random_model("1x6x6-3C3-MP2-2N")
    picture = picture_for(model, 9, 7)
    turns = [np.rot90(windows_of(picture, model), turn, (1, 2)) for turn in range(4)]
    expected = np.mean([model.predict(v) for t in turns for v in (t, t[:, ::-1])], axis=0)
    scanned = model.scan(picture, symmetric=True)
    np.testing.assert_allclose(scanned, expected.reshape(9, 7, 2), atol=1e-4)


@pytest.mark.parametrize(
    ("notation", "message"),
    [
        ("1x8x8-4C3-4C3p1-2N", "layer 2, 4C3p1.*zeros"),
        ("1x9x9-4C3-MP2-2N", "layer 2, MP2.*size 8"),
        ("1x8x8-4C3-2C1", "makes 2x6x6 of 1x8x8"),
        ("1x8x8-4C3-2C3p2", "4C3 cannot.*Pad it"),
        ("1x8x8-MEAN-2C1", "MEAN cannot"),
        ("1x8x8-MEAN-4C3-2N", "layer 1, MEAN"),
        ("1x8x8-4C3-RELU-DP2-2N", "layer 3, DP2.*samples"),
        ("1x8x8-4C3-R(4C3p1)-2N", "layer 2.*4C3p1.*zeros"),
    ],
)
def test_a_net_that_cannot_be_scanned_is_refused_by_layer(notation, message):
    net = nets.parse(notation)
    with pytest.raises(ValueError, match=message):
        dc.Model(net, {}, net.input_shape, ("a", "b")).scan(np.zeros((9, 9, 1), np.uint8))


def test_steps_and_views_of_a_single_window_are_refused(small):
    picture = picture_for(small)
    with pytest.raises(ValueError, match="Histeq"):
        dataclasses.replace(small, preprocess=(Histeq(),)).scan(picture)
    with pytest.raises(ValueError, match="shift_pixels=1"):
        dataclasses.replace(small, views=Views(shift_pixels=1)).scan(picture)
    with pytest.raises(ValueError, match="blur=True"):
        dataclasses.replace(small, views=Views(blur=True)).scan(picture)


def test_bad_pictures_are_refused(small):
    with pytest.raises(TypeError, match="raw uint8"):
        small.scan(np.zeros((9, 9, 1)))
    with pytest.raises(ValueError, match=r"\(height, width, 1\)"):
        small.scan(np.zeros((9, 9, 3), np.uint8))
    with pytest.raises(ValueError, match="limit"):
        small.scan(np.broadcast_to(np.uint8(0), (50_000, 50_000, 1)))
