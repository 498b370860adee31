"""Default recipes, the balance of classes, and going on from a trained model."""

import dataclasses

import jax
import numpy as np
import pytest

import deepconv as dc
from deepconv.training import transfer


def blank(count, shape, classes):
    images = np.broadcast_to(np.uint8(0), (count, *shape))
    return dc.data.Dataset(images, np.arange(count) % classes)


@pytest.mark.parametrize("seed", range(20))
def test_the_net_fits_any_images_and_no_label_is_destroyed(seed):
    rng = np.random.default_rng(seed)
    height, width = np.exp(rng.uniform(0, 6.5, 2)).astype(int).tolist()
    shape = height, width, int(rng.choice([1, 3, 4, 9] if height > 4 else [1, 3]))
    classes = int(rng.choice([2, 10, 3755]))
    data = blank(classes * int(rng.choice([1, 30, 200])), shape, classes)
    recipe = dc.default_recipe(data)
    assert recipe.net.output_shape(shape) == (classes,)
    distort = recipe.distort
    assert not (distort.flip or distort.flip_vertical or distort.quarter_turns or recipe.views.flip)
    assert np.radians(distort.rotate_degrees) * max(height, width) < 0.4 * min(height, width)
    assert not (distort.crop or distort.cutout or distort.brightness or recipe.preprocess)


def test_given_settings_are_kept_and_the_rest_adapts():
    data = blank(1000, (64, 64, 3), 5)
    usual = dc.default_recipe(data)
    assert dc.default_recipe(data, epochs=1).optimizer.rate > usual.optimizer.rate
    assert dc.default_recipe(data, preprocess=dc.image.Resize(32, 32)).net != usual.net
    own = dc.default_recipe(data, net="8C5-MP4-5N", batch_size=7)
    assert (str(own.net), own.batch_size, own.optimizer) == ("8C5-MP4-5N", 7, dc.Muon())


def test_a_net_without_hidden_layers_gets_a_rate_for_its_inputs():
    data = blank(100, (28, 28, 1), 10)
    assert dc.default_recipe(data, net="10N").optimizer == dc.training.Adam(0.011)
    assert dc.default_recipe(data, net="MP4-10N").optimizer == dc.training.Adam(0.042)


def test_validation_is_stratified_and_spares_lone_examples():
    rest, held = dc.training.hold_out(blank(200, (8, 8, 1), 4))
    assert (len(rest), np.bincount(held.labels).tolist()) == (180, [5] * 4)
    rest, held = dc.training.hold_out(blank(4, (8, 8, 1), 4))
    assert (len(rest), held) == (4, None)


def test_it_is_said_when_what_was_seen_leaves_nothing_to_hold_out():
    images = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 1), np.uint8)
    data = dc.data.Dataset(images, np.arange(20) % 2)
    with pytest.warns(UserWarning, match="nothing is held out.* 20 of these 20"):
        assert dc.training.hold_out(data, seen=dc.data.Seen(data)) == (data, None)


@pytest.mark.parametrize(
    ("balance", "shares"), [(0, [900, 100, 1]), (0.5, [30, 10, 1]), (1, [1, 1, 1])]
)
def test_balance_sets_the_share_of_each_class(balance, shares):
    labels = np.repeat([0, 1, 3], [900, 100, 1])
    data = dc.data.Dataset(np.zeros((1001, 8, 8, 1), np.uint8), labels)
    order = dc.tasks.Classify(balance=balance).order(np.random.default_rng(0), data)
    counts = np.bincount(labels[order])[[0, 1, 3]]
    np.testing.assert_allclose(counts, 1001 * np.divide(shares, sum(shares)), atol=1)
    assert np.bincount(order)[:900].max() == 1, "no image of a common class is drawn twice"


@pytest.mark.parametrize("classes", [("3", "new", "0"), ("3", "new", "0", "other")])
def test_known_classes_keep_their_output_weights(model, classes):
    fresh = jax.tree.map(lambda leaf: np.full_like(leaf, 7), model.variables)
    output = fresh["params"]["output"]
    output.update({name: leaf[..., : len(classes)] for name, leaf in output.items()})
    carried = transfer.carry_over(model, fresh, classes)
    old, new = (each["params"]["output"]["kernel"] for each in (model.variables, carried))
    np.testing.assert_array_equal(new[:, [0, 2]], old[:, [3, 0]])
    assert (new[:, 1] == 7).all()
    jax.tree.map(np.testing.assert_array_equal, carried["state"], model.variables["state"])


def test_the_start_is_used_and_identifies_the_run(fit, recipe, model, tmp_path):
    once = recipe.replace(epochs=1)
    continued = fit(once, seed=1, start=model, workdir=tmp_path)
    assert continued.history[0]["loss"] < 0.7 * fit(once, seed=1).history[0]["loss"]
    other = dataclasses.replace(model, variables=continued.variables)
    for start in (None, other):
        with pytest.raises(ValueError, match="weights to start from"):
            fit(once, seed=1, start=start, workdir=tmp_path)
