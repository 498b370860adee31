"""Saliency and Grad-CAM land on what decides the class."""

import jax
import numpy as np
import pytest

import deepconv as dc
from deepconv import image
from deepconv.model import grad_cam, input_gradients, saliency


def planted(count, seed):
    """Noise with a red, a green or a second blue patch. The first blue one means nothing."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 100, (count, 28, 36, 3), np.uint8)
    labels, masks = np.arange(count) % 3, np.zeros((count, 28, 36), bool)
    for picture, mask, label in zip(images, masks, labels, strict=True):
        for channel in 2, label:
            y, x = rng.integers(3, 19), rng.integers(7, 23)
            picture[y : y + 6, x : x + 6, channel] = 255
        mask[y : y + 6, x : x + 6] = True
    return dc.data.Dataset(images, labels, classes=("red", "green", "neither")), masks


def test_the_maps_land_on_a_planted_patch():
    net = "STD-8C3-RELU-MP2-R(8C1-RELU)-GMP-3N"
    recipe = dc.Recipe(
        net,
        preprocess=image.Resize(21, 27),
        distort=image.Distort(crop=20),
        optimizer=dc.Adam(0.02),
        epochs=16,
        batch_size=16,
    )
    model = dc.fit(jax.random.key(0), recipe, planted(128, 0)[0], progress=False)
    test, masks = planted(48, 1)
    assert dc.evaluate(model, test).error == 0
    images, labels, masks = (each[test.labels < 2] for each in (test.images, test.labels, masks))
    for method in saliency, grad_cam:
        heat = method(model, images)
        assert (heat.shape, heat.dtype, heat.min()) == (masks.shape, np.float32, 0)
        np.testing.assert_allclose(heat.max((1, 2)), 1)
        assert heat[masks].mean() > 2 * heat[~masks].mean()
        assert not heat[:, :, :3].any()  # cropped away
    peaks = heat.reshape(32, -1).argmax(1)
    assert masks.reshape(32, -1)[np.arange(32), peaks].mean() > 0.75  # the patch is 4% of an image
    assert grad_cam(model, images, 1 - labels)[masks].mean() < heat[masks].mean() / 2


def summing(net, shape, **fields):
    """A model whose kernels are all ones, so that its evidence lies where the image is bright."""
    model = dc.Model(net, {}, shape, ("a", "b"), **fields)
    shapes = model.net.variable_shapes(model.net_input_shape)
    variables = jax.tree.map(lambda like: np.full(like.shape, like.ndim > 1, np.float32), shapes)
    return dc.Model(net, variables, shape, ("a", "b"), **fields)


@pytest.mark.parametrize(
    ("net", "fields"),
    [
        ("1C9-RELU-AP2-1C3-RELU-2N", {}),
        ("1C4s4-RELU-R(1C1-RELU)-GAP-2N", {"preprocess": (image.Pad(56),)}),
        ("1C3-RELU-2N", {"preprocess": (image.Resize(20, 30),), "views": image.Views(crop=18)}),
        ("1C5-RELU-AP2-2N", {"preprocess": (image.Resize(80, 70), image.Pad(84))}),
    ],
)
def test_grad_cam_is_centred_on_a_spot_through_borders_crops_and_resizes(net, fields):
    images = np.zeros((1, 48, 56, 1), np.uint8)
    images[0, 16:20, 32:36] = 255
    heat = grad_cam(summing(net, (48, 56, 1), **fields), images, 0)[0]
    centre = (np.indices(heat.shape) * heat[None]).sum((1, 2)) / heat.sum()
    np.testing.assert_allclose(centre, (17.5, 33.5), atol=0.3)


def test_grad_cam_follows_a_stretched_character():
    images = np.zeros((1, 20, 20, 1), np.uint8)
    images[0, 6:14, 7:13] = 255
    model = summing("1C1-RELU-2N", (20, 20, 1), preprocess=(image.NormalizeWidth(16),))
    heat = grad_cam(model, images, 0)
    np.testing.assert_array_equal(heat > 0.5, images[..., 0] > 0)


@pytest.mark.parametrize(
    "step",
    [
        image.Conorm(),
        image.LocalContrastNorm(),
        image.GlobalContrastNorm(),
        image.NormalizeWidth(8),
        image.Clahe(2),
    ],
    ids=repr,
)
def test_gradients_are_finite_on_flat_images(step):
    images = np.zeros((2, 16, 16, 1), np.uint8)
    images[1, :3, :3] = 200
    gradients = input_gradients(summing("1C3-2N", (16, 16, 1), preprocess=(step,)), images, 0)
    assert np.isfinite(gradients).all()
    assert gradients[1].any()


def test_bad_requests_are_named():
    model, images = summing("1C3-RELU-2N", (6, 6, 1)), np.zeros((2, 6, 6, 1), np.uint8)
    for classes in "c", 2, -1, 0.5, [0, 7]:
        with pytest.raises(ValueError, match="is not a class"):
            saliency(model, images, classes)
    with pytest.raises(ValueError, match="one for each of the 2 images"):
        saliency(model, images, [0, 1, 0])
    with pytest.raises(ValueError, match=r"choose one of \[0, 1\]"):
        grad_cam(model, images, 0, layer=-1)
    with pytest.raises(ValueError, match="use saliency"):
        grad_cam(summing("2N", (6, 6, 1)), images, 0)
    assert not grad_cam(model, images, 0, layer=-2).any()
    assert grad_cam(model, images[:0]).shape == (0, 6, 6)
