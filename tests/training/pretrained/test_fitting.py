import dataclasses

import jax
import numpy as np
import onnxruntime
import pytest

import deepconv as dc
from deepconv.training.presets import fine_tuning
from deepconv.training.pretrained import backbone, last_layer, logistic, tuning

KEY = jax.random.key(0)
QUICK = {"epochs": 1, "batch_size": 15, "distort": dc.image.Distort(), "devices": 1}


@pytest.fixture(scope="module")
def fitted(published, shades, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, dc.fit_pretrained(KEY, published["resnet18"], shades, workdir=folder)


def forbid(monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail(f"{name} ran again"))


def test_the_result_is_an_ordinary_calibrated_model(fitted, shades, tmp_path):
    folder, result = fitted
    model, (held, evaluation) = dc.load(folder), result.out_of_fold
    assert (model.classes, model.licence, model.reading) == (shades.classes, "cc-by-nc-4.0", {})
    assert model.temperature == result.model.temperature != 1
    assert model.seen.covers(shades).all()
    assert (len(held), evaluation.error, list(result.learning_curve)) == (60, 0, [12, 24, 48])
    assert result.fine_tuning.startswith("not tried")
    expected = model.predict(shades.images)
    assert (expected.argmax(1) == shades.labels).all()
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"images": shades.images})[0], expected, atol=1e-4)
    assert dc.model.grad_cam(model, shades.images[:2]).max((1, 2)).tolist() == [1, 1]


def test_a_finished_run_keeps_no_features_of_the_images(fitted):
    assert [path.name for path in (fitted[0] / "transfer").iterdir()] == ["last-layer.npz"]


def test_a_diverged_run_that_was_half_cleared_begins_again(fitted, published, shades, tmp_path):
    (tmp_path / "run.json").write_bytes((fitted[0] / "run.json").read_bytes())
    (tmp_path / "diverged").touch()
    result = dc.fit_pretrained(KEY, published["resnet18"], shades, workdir=tmp_path)
    assert result.penalty == fitted[1].penalty


def test_a_finished_run_does_no_work_and_other_runs_are_refused(
    fitted, published, shades, monkeypatch
):
    folder, first = fitted
    forbid(monkeypatch, backbone, "features")
    forbid(monkeypatch, logistic, "fit")
    again = dc.fit_pretrained(KEY, published["resnet18"], shades, workdir=folder)
    jax.tree.map(np.testing.assert_array_equal, again.model.variables, first.model.variables)
    for start, data, more in [
        ("convnext_tiny", shades, {}),
        ("resnet18", shades.take(slice(50)), {}),
        ("resnet18", shades, {"folds": 3}),
    ]:
        with pytest.raises(ValueError, match="holds a run with other settings"):
            dc.fit_pretrained(KEY, published[start], data, workdir=folder, **more)
    with pytest.raises(ValueError, match="holds a run with other settings"):
        dc.fit(KEY, dc.Recipe("2N"), shades, workdir=folder)


def test_an_interrupted_run_computes_only_the_features_that_it_lacks(
    fitted, published, shades, tmp_path, monkeypatch
):
    counts, compute = [], backbone.features

    def features(model, images):
        counts.append(len(images))
        if len(counts) in (1, 4):
            raise KeyboardInterrupt
        return compute(model, images)

    monkeypatch.setattr(backbone, "features", features)
    monkeypatch.setattr(last_layer, "IMAGES_IN_A_FILE", 20)
    arguments, folder = (KEY, published["resnet18"], shades), tmp_path / "run"
    for is_claimed in False, True:
        with pytest.raises(KeyboardInterrupt):
            dc.fit_pretrained(*arguments, workdir=folder)
        assert folder.exists() == is_claimed
    (folder / "transfer/features-0.npz").write_bytes(b"PK\x03\x04 cut short")
    model = dc.fit_pretrained(*arguments, workdir=folder).model
    assert counts == [20] * 6
    found, expected = (backbone.head_of(each).kernel for each in (model, fitted[1].model))
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_copies_are_held_out_together(published):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (10, 4, 4, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    twins = dc.data.Dataset(images.repeat(6, 0), (np.arange(10) % 2).repeat(6))
    result = dc.fit_pretrained(KEY, published["resnet18"], twins, fine_tune=False)
    held, evaluation = result.out_of_fold
    folds = dc.data.picture_hashes(held).reshape(5, 12)
    assert [len(set(fold)) for fold in folds] == [2] * 5
    assert dc.evaluate(result.model, twins).error < evaluation.error


def test_going_on_keeps_known_classes_and_holds_out_nothing_that_was_seen(fitted, shades):
    first = fitted[1].model
    result = dc.fit_pretrained(KEY, first, shades.take([0]).with_classes(["light", "new", "dark"]))
    assert result.held_out is None
    assert result.model.net.steps[:-1] == first.net.steps[:-1]
    assert dc.evaluate(result.model, shades).error == 0
    assert dc.fit_pretrained(KEY, first, shades).held_out is None


def test_fine_tuning_is_kept_only_for_a_gain(fitted, published, shades, tmp_path, monkeypatch):
    arguments = KEY, published["resnet18"], shades
    options = {"workdir": tmp_path, "folds": 2, "committee": 2, **QUICK}
    dropped = dc.fit_pretrained(*arguments, **options)
    assert dropped.fine_tuning.startswith("dropped")
    heads = [backbone.head_of(net).kernel for net in dropped.model.members]
    assert len(heads) == 2
    assert not np.allclose(*heads)
    assert not any(net.history for net in dropped.model.members)
    assert not (tmp_path / "transfer/fold-0").exists()
    with monkeypatch.context() as patch:
        forbid(patch, tuning, "fit_committee")
        assert dc.fit_pretrained(*arguments, **options).fine_tuning == dropped.fine_tuning

    monkeypatch.setattr(tuning, "is_gain", lambda *_: True)
    kept = dc.fit_pretrained(*arguments, **options)
    assert [len(net.history) for net in dc.load(tmp_path).members] == [1] * 4
    held, evaluation = kept.held_out
    first_fold = dc.evaluate(dc.load(tmp_path / "transfer/fold-0"), held.take(slice(30)))
    np.testing.assert_array_equal(evaluation.guesses[:30], first_fold.guesses)
    assert not dc.load(tmp_path / "transfer/fold-0").seen.covers(held.take(slice(30))).any()
    before, after = (each.members[0].variables["params"] for each in (fitted[1].model, kept.model))
    moved = jax.tree.map(lambda old, new: bool((old != new).any()), before, after)
    assert not any(jax.tree.leaves(moved["conv0"]))
    assert any(jax.tree.leaves(moved["concatenate0"]))
    before, after = (each.members[0].variables["state"] for each in (fitted[1].model, kept.model))
    jax.tree.map(np.testing.assert_array_equal, before["concatenate0"], after["concatenate0"])
    with pytest.raises(ValueError, match="holds a larger committee"):
        dc.fit_pretrained(*arguments, **options | {"committee": 1})


@pytest.mark.parametrize(
    ("count", "multiplications", "expected"),
    [(360, 7.4e9, False), (360, 1e8, True), (1200, 4.5e9, True), (6000, 4.5e9, False)],
)
def test_fine_tuning_is_tried_unasked_only_if_it_is_brief_for_the_size_of_the_set(
    fitted, monkeypatch, count, multiplications, expected
):
    monkeypatch.setattr(dc.nets.Network, "multiplications", lambda *_: multiplications)
    assert fine_tuning.is_affordable(fitted[1].model, count) == expected


def test_the_default_recipe_is_gentle_with_what_was_pretrained(fitted, shades):
    model = fitted[1].model
    assert dc.default_recipe(shades, start=model).optimizer.rate < 0.001
    unlicensed = dataclasses.replace(model, licence=None)
    assert isinstance(dc.default_recipe(shades, start=unlicensed).optimizer, dc.Muon)
