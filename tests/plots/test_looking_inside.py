"""Heat maps over images, and features in two dimensions."""

import io

import jax
import matplotlib
import numpy as np
import pytest

import deepconv as dc
from deepconv.plots.embedding import principal_components

CLASSES = ("$a$", "b\\")


@pytest.fixture(scope="module")
def data():
    images = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 2), np.uint8)
    return dc.data.Dataset(images, np.arange(30) % 2, classes=CLASSES)


@pytest.fixture(scope="module")
def model(data):
    variables = dc.nets.initialize(jax.random.key(0), "4C3-RELU-2N", data.images / 255)
    return dc.Model("4C3-RELU-2N", variables, data.image_shape, CLASSES)


@pytest.mark.parametrize("name", ["saliency", "grad_cam"])
def test_each_image_stands_above_its_map(model, data, name):
    figure = getattr(dc.plots, name)(model, data.images, data.labels)
    (axes,) = figure.axes
    maps = getattr(dc.model, name)(model, data.images[:24], data.labels[:24])
    texts = [text.get_text() for text in axes.texts]
    assert [text for text in texts if text != "no evidence"] == [*CLASSES] * 12
    assert texts.count("no evidence") == (~maps.any((1, 2))).sum()
    grey = data.images[3].mean(-1, keepdims=True) / 255
    wanted = 0.35 * grey + 0.65 * matplotlib.colormaps["inferno"](maps[3])[..., :3]
    drawn = np.asarray(axes.images[3].get_array())
    np.testing.assert_allclose(drawn[:8, :, :1], grey, atol=0.005)
    np.testing.assert_allclose(drawn[8:], wanted, atol=1e-5)
    figure.savefig(io.BytesIO())


def test_principal_components_are_those_of_an_svd():
    features = np.random.default_rng(0).normal(5, 1, (20, 6)).astype(np.float32)
    vectors, sizes, _ = np.linalg.svd(features - features.mean(0))
    wanted = vectors[:, :2] * sizes[:2]
    found = principal_components(features)
    np.testing.assert_allclose(found * np.sign((found * wanted).sum(0)), wanted, atol=1e-4)


def test_the_map_places_each_image_by_its_features(model, data):
    figure = dc.plots.embedding(model, data, project=lambda x: x[:, :2], thumbnails=True)
    (axes,) = figure.axes
    np.testing.assert_allclose(
        axes.collections[0].get_offsets(), model.features(data.images)[:, :2]
    )
    assert [text.get_text() for text in figure.legends[0].texts] == list(CLASSES)
    assert 1 < len(axes.artists) < 30
    figure.savefig(io.BytesIO())
    assert len(dc.plots.embedding(model, data, most=20).axes[0].collections[0].get_offsets()) == 20
    with pytest.raises(ValueError, match=r"shape \(30, 2\)"):
        dc.plots.embedding(model, data, project=lambda x: x)
