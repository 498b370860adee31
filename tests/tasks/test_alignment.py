import dataclasses

import numpy as np
import onnxruntime
import pytest
from scipy import ndimage, special

import deepconv as dc
from deepconv.tasks import Segment


@pytest.mark.parametrize("offset", [(0, 0), (-0.5, 0), (0.3, -0.7)])
def test_the_labels_offset_is_measured(offset):
    field, noise = np.random.default_rng(0).normal(size=(2, 150, 150))
    field = 60 * ndimage.gaussian_filter(field, 3)
    labels = (ndimage.shift(field, offset, mode="nearest") + noise > 0).astype(int)
    labels[:20] = -1
    found = special.ndtr(field)
    data = dc.data.Dataset(np.zeros((1, 150, 150, 1), np.uint8), labels[None])
    task = Segment(label_offset=None).finish(lambda _: np.dstack([1 - found, found]), data)
    assert task.label_offset == pytest.approx(offset, abs=0.12 * any(offset))


def test_a_stored_model_and_its_onnx_file_move_the_scan(tmp_path):
    rng, net = np.random.default_rng(0), dc.nets.parse("1x8x8-2C1")
    variables = {"params": {"output": {"kernel": np.float32([[[[4, -4]]]]), "bias": np.zeros(2)}}}
    plain = dc.Model(net, variables, (8, 8, 1), ("a", "b"), task=Segment())
    dataclasses.replace(plain, task=Segment(label_offset=(0.25, -1))).save(tmp_path)
    model, picture = dc.load(tmp_path), rng.integers(0, 256, (5, 9, 1), np.uint8)
    expected = ndimage.shift(plain.scan(picture), (0.25, -1, 0), order=1, mode="nearest")
    np.testing.assert_allclose(model.scan(picture), expected, atol=1e-6)
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(
        session.run(None, {"images": picture[None]})[0][0], expected, atol=1e-5
    )


@pytest.mark.parametrize("offset", [0.5, (0, 2), (0, float("nan"))])
def test_other_offsets_are_refused(offset):
    with pytest.raises(ValueError, match="two numbers from -1 to 1"):
        Segment(label_offset=offset)
