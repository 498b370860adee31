import dataclasses
import subprocess
import sys

import numpy as np
import pytest

from deepconv import data
from deepconv.data import Dataset, limits
from tests.data.helpers import numbered, rows


@pytest.mark.parametrize(
    ("images", "labels", "error", "message"),
    [
        (np.zeros((2, 8, 8, 1)), [0, 1], TypeError, r"float64.*\* 255"),
        (np.zeros((2, 3, 8, 8), "u1"), [0, 1], ValueError, r"transpose\(0, 2, 3, 1\)"),
        (np.zeros((2, 8, 8), "u1"), [0, 1], ValueError, r"\[\.\.\., None\]"),
        (np.zeros((0, 8, 8, 1), "u1"), [], ValueError, "at least one"),
        (np.zeros((2, 8, 8, 1), "u1"), [0, -1], ValueError, r"labels\[1\] is -1"),
        (np.zeros((2, 8, 8, 1), "u1"), [2, 0], ValueError, r"labels\[0\] is 2"),
        (np.zeros((2, 8, 8, 1), "u1"), [0, 2**32], ValueError, r"labels\[1\] is 4294967296"),
        (np.zeros((2, 8, 8, 1), "u1"), [0.0, 1.0], TypeError, "integers"),
        (np.zeros((2, 8, 8, 1), "u1"), np.eye(2, dtype=int), ValueError, "argmax"),
    ],
)
def test_bad_arrays_are_refused_with_the_remedy(images, labels, error, message):
    with pytest.raises(error, match=message):
        Dataset(images, labels, ["a", "b"])


def test_too_many_classes_are_refused_before_they_are_named():
    with pytest.raises(ValueError, match="limit is 100,000"):
        numbered([0, 10**12])


def test_3755_classes_do_not_wrap_round():
    dataset = numbered(np.arange(3755, dtype=np.uint16))
    assert dataset.labels.dtype == np.int32
    assert dataset.classes[dataset.labels[-1]] == "3754"


def test_peak_follows_the_training_data_and_stays_with_its_parts():
    dataset = Dataset(np.array([0, 300, 1000, 4000], np.uint16).reshape(4, 1, 1, 1), [0, 0, 1, 1])
    assert dataset.peak == dataset.take([0, 1]).peak == 4095


def test_classes_are_matched_by_name():
    test = numbered([1, 0], classes=["a", "c"])
    assert test.with_classes(["a", "b", "c"]).labels.tolist() == [2, 0]
    with pytest.raises(ValueError, match="not trained on: 'c'"):
        test.with_classes(["a", "b"])


def test_masks_keep_ignore():
    masks = np.tile([[[0, 1], [-1, 1]]], (4, 1, 1))
    dataset = Dataset(np.zeros((4, 2, 2, 1), np.uint8), masks, ["a", "b"])
    assert dataset.with_classes(["b", "a"]).labels[0].tolist() == [[1, 0], [-1, 0]]
    assert [len(part) for part in dataset.split(0.25)] == [3, 1]


def test_fingerprint_changes_with_the_content_and_not_with_the_name():
    dataset = numbered([0, 1, 0])
    changes = [
        {"images": dataset.images[::-1]},
        {"labels": [1, 0, 0]},
        {"classes": ["a", "b"]},
        {"groups": [0, 0, 1]},
        {"peak": 1023},
        {},
    ]
    assert len({dataclasses.replace(dataset, **one).fingerprint for one in changes}) == 6
    assert dataclasses.replace(dataset, source="x").fingerprint == dataset.fingerprint


def test_a_large_part_is_not_copied(monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_BUDGET", 4)
    part = numbered([0, 1] * 5).take(slice(2, 9)).take([6, 0, 3])
    assert not part.in_memory
    assert rows(part) == [8, 2, 5]
    assert next(data.stream(part, [np.array([2, 0])])).ravel().tolist() == [5, 8]


def test_the_embedded_digits_are_balanced_and_unchanged():
    train, test = data.load("mnist_sample")
    assert np.bincount(train.labels).tolist() == [500] * 10
    assert np.bincount(test.labels).tolist() == [100] * 10
    assert train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert not train.official
    # The readers know the official files by fingerprint, so its formula must not drift.
    assert train.fingerprint == "9e9054ffd2c45c6e"


def test_importing_takes_no_heavy_library():
    heavy = ["jax", "PIL", "scipy", "requests", "tensorflow_datasets", "imagecodecs"]
    code = f"import sys, deepconv.data; print([m for m in {heavy} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
