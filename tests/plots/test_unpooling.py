"""Unpooling, on a net small enough to follow by hand."""

import jax
import numpy as np
import pytest

import deepconv as dc
from deepconv.plots.unpooling import rebuilt

KEY = jax.random.key(0)
RAW = np.array([[102, 0], [0, 153]], np.uint8)[..., None]


def model(notation):
    conv = {"kernel": np.full((1, 1, 1, 1), 2, "f"), "bias": np.zeros(1, "f")}
    return dc.Model(dc.nets.parse(notation), {"params": {"conv0": conv}}, RAW.shape, ("a", "b"))


def test_values_go_back_to_places_drawn_by_their_share_or_uniformly():
    net = model("1C1-RELU-SP2-2N")
    pictures = np.asarray(jax.jit(lambda: rebuilt(net, KEY, RAW[None], draws=2000))())
    pictures = pictures.reshape(2, 2000, 4)
    np.testing.assert_allclose(pictures.sum(-1), 2 * (0.4 * 0.8 + 0.6 * 1.2), rtol=1e-5)
    np.testing.assert_allclose((pictures > 0).mean(1), [[0.4, 0, 0, 0.6], [0.25] * 4], atol=0.04)


def test_a_rectifier_drops_negative_values_on_the_way_down():
    """Two maps copy the image, and the next layer takes twice the first less the second."""
    first = {"kernel": np.ones((1, 1, 1, 2), "f"), "bias": np.zeros(2, "f")}
    second = {"kernel": np.array([2, -1], "f").reshape(1, 1, 2, 1), "bias": np.zeros(1, "f")}
    variables = {"params": {"conv0": first, "conv1": second}}
    net = dc.Model(dc.nets.parse("2C1-RELU-1C1-RELU-SP2-2N"), variables, RAW.shape, ("a", "b"))
    pictures = np.asarray(jax.jit(lambda: rebuilt(net, KEY, RAW[None], draws=2))())
    np.testing.assert_allclose(pictures.sum((2, 3, 4)), 2 * (0.4**2 + 0.6**2), rtol=1e-5)


def test_the_figure_has_a_row_for_each_way_to_draw():
    (axes,) = dc.plots.unpooling(KEY, model("1C1-RELU-SP2-2N"), RAW, draws=3).axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert names == ["image", "feed-forward", "uniform from pool 1 up"]
    assert len(axes.images) == 1 + 2 * 3


def test_a_net_that_draws_nothing_is_refused():
    with pytest.raises(ValueError, match="SP3s2"):
        dc.plots.unpooling(KEY, model("1C1-MP2-2N"), RAW)


def test_a_subclass_of_stochastic_pooling_is_not_taken_for_it():
    class Corners(dc.nets.StochasticPool):
        def __call__(self, x, scope):
            return x[:, ::2, ::2]

    def pictures(*layers):
        model = dc.Model(dc.nets.Network((*layers, dc.nets.GlobalMaxPool())), {}, (4, 4, 1), ("a",))
        return rebuilt(model, jax.random.key(0), np.full((1, 4, 4, 1), 255, np.uint8), draws=8)

    with pytest.raises(ValueError, match="a pool such as SP3s2"):
        pictures(Corners(2))
    drawn = np.asarray(pictures(Corners(2), dc.nets.StochasticPool(2)))
    assert len(drawn) == 2 and drawn[:, :, ::2, ::2].sum() == drawn.sum() == 16
