"""Temperature scaling, on a model whose logits are known to be too large."""

import numpy as np
import onnxruntime
import pytest
from scipy import special

import deepconv as dc

KERNEL = np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32) * 2
KERNEL -= KERNEL.mean(0)


def sharpened(factor, **fields):
    output = {"kernel": factor * KERNEL, "bias": np.zeros(4, np.float32)}
    return dc.Model("1x4x4-4N", {"params": {"output": output}}, (4, 4, 1), tuple("0123"), **fields)


def drawn(count, seed):
    """Images whose labels are drawn from the probabilities of `sharpened(1)`."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 256, (count, 4, 4, 1), np.uint8)
    logits = images.reshape(count, -1) / 255 @ KERNEL
    return dc.data.Dataset(images, (logits + rng.gumbel(size=logits.shape)).argmax(1))


@pytest.mark.parametrize("factor", [0.4, 3])
def test_it_finds_the_temperature_and_changes_no_label(factor):
    model, test = sharpened(factor), drawn(4000, 1)
    calibrated = dc.calibrate(model, drawn(4000, 0))
    assert calibrated.temperature == pytest.approx(factor, rel=0.12)
    assert dc.calibrate(calibrated, drawn(4000, 0)).temperature == calibrated.temperature
    before, after = dc.evaluate(model, test), dc.evaluate(calibrated, test)
    np.testing.assert_array_equal(before.guesses, after.guesses)
    assert after.calibration_error < 0.03 < 0.1 < before.calibration_error


@pytest.mark.parametrize("committee", [False, True])
def test_every_way_to_predict_agrees_after_saving(tmp_path, committee):
    model, images = sharpened(3, temperature=2), drawn(9, 2).images
    wanted = special.softmax(images.reshape(9, -1) / 255 @ KERNEL * 1.5, 1)
    if committee:
        other = special.softmax(images.reshape(9, -1) / 255 @ KERNEL * -1, 1)
        model = dc.Committee([model, sharpened(-1)], temperature=0.7)
        wanted = special.softmax(np.log(wanted + other) / 0.7, 1)
    model.save(tmp_path)
    loaded = dc.load(tmp_path)
    loaded.export(tmp_path / "model.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"images": images}
    )
    for got in loaded.predict(images), exported, [loaded.scan(image)[2, 2] for image in images]:
        np.testing.assert_allclose(got, wanted, atol=1e-5)
    confidences = dc.evaluate(loaded, drawn(9, 2)).confidences[:, 0]
    np.testing.assert_allclose(confidences, wanted.max(1), atol=1e-5)


def test_a_sample_without_mistakes_does_not_make_it_certain():
    model, images = sharpened(1), drawn(60, 0).images
    perfect = dc.data.Dataset(images, model.predict(images).argmax(1), model.classes)
    assert dc.calibrate(model, perfect).predict(images).max(1).mean() < 0.995


def test_too_few_images_are_refused():
    with pytest.raises(ValueError, match="needs 50 held-out images, and there are 49"):
        dc.calibrate(sharpened(1), drawn(49, 0))
