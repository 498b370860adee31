"""JAX's own switches and kinds of key, through `fit`, `load` and `predict`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepconv as dc


def float_types(model):
    return {leaf.dtype.name for leaf in jax.tree.leaves(model.variables)}


def test_x64_trains_resumes_and_loads_in_float32(
    fit, recipe, model, train, held_out, gap, tmp_path
):
    model.save(tmp_path / "narrow")
    expected = model.predict(held_out.images)
    with jax.enable_x64(True):
        found = dc.load(tmp_path / "narrow").predict(held_out.images)
        member = dc.training.Member(jax.random.key(0), recipe, tmp_path / "wide")
        with pytest.raises(TimeoutError):
            dc.training.fit_members([member], train, deadline=0)
        wide = fit(workdir=tmp_path / "wide", validation=held_out)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert found.dtype == np.float32 and float_types(wide) == {"float32"}
    assert gap(dc.load(tmp_path / "wide"), wide) == 0
    assert dc.evaluate(wide, held_out).error < 10


def test_x64_changes_nothing_in_the_default_optimiser_or_the_distortions(fit, gap):
    distort = dc.image.Distort(translate=0.05, rotate_degrees=5, cutout=2, brightness=0.1)
    net, init = "STD-4C3-MP2-8DC0.2-RELU-4N", dc.nets.Init("normal", 0.2)
    recipe = dc.Recipe(
        net, distort=distort, init=init, epochs=1, batch_size=13, precision="float32"
    )
    with jax.enable_x64(True):
        model = fit(recipe)
    assert float_types(model) == {"float32"} and gap(model, fit(recipe)) < 1e-3


def test_without_jit_a_layer_sees_values_and_the_model_is_the_same(fit, recipe, gap, tmp_path):
    seen = []

    class Watch(dc.nets.Layer):
        spelling = "WATCH"

        def __call__(self, x, scope):
            if scope.train:
                seen.append(isinstance(x, jax.core.Tracer))
            return x

    recipe = recipe.replace(net="WATCH-4C3-RELU-MP2-4N", epochs=1, batch_size=25)
    expected = fit(recipe)
    seen.clear()
    with jax.disable_jit():
        model = fit(recipe)
        model.save(tmp_path)
        images = np.zeros((3, 8, 8, 1), np.uint8)
        found = dc.load(tmp_path).predict(images)
    assert seen == [False, False] and gap(model, expected) < 1e-5
    np.testing.assert_allclose(found, expected.predict(images), atol=1e-5)


def test_an_rbg_key_trains_resumes_and_predicts(recipe, train, held_out, gap, tmp_path):
    key = jax.random.key(0, impl="rbg")
    model = dc.fit(key, recipe, train, progress=False)
    with pytest.raises(TimeoutError):
        dc.training.fit_members([dc.training.Member(key, recipe, tmp_path)], train, deadline=0)
    assert gap(dc.fit(key, recipe, train, workdir=tmp_path, progress=False), model) == 0
    sampling = dc.load(tmp_path).with_pooling("stochastic", draws=4)
    assert dc.evaluate(sampling, held_out, key=key).error < 10


def test_debug_nans_is_silent_on_a_good_run(fit, model, held_out, gap, tmp_path):
    with jax.debug_nans(True):
        assert gap(fit(workdir=tmp_path), model) < 1e-4
        assert dc.evaluate(dc.load(tmp_path), held_out).error < 10


def test_debug_nans_names_the_operation(fit, recipe):
    class Root(dc.nets.Layer):
        spelling = "ROOT"

        def __call__(self, x, scope):
            return jnp.sqrt(x - 2) if scope.train else x

    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="encountered in sqrt"):
        fit(recipe.replace(net="ROOT-4N"))
