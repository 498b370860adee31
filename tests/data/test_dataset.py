import dataclasses
import subprocess
import sys

import numpy as np
import pytest

from deepconv import data
from deepconv.data import Dataset, limits


def numbered(labels, **options):
    """A data set whose images hold their own index."""
    images = np.arange(len(labels), dtype=np.uint16).reshape(-1, 1, 1, 1)
    return Dataset(images, labels, **options)


def rows(dataset):
    return dataset.images[:].ravel().tolist()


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


def test_limit_balances_a_sorted_file():
    part = numbered(np.repeat([0, 1, 2], [50, 2, 50]), source="S", official=True).limit(10)
    assert rows(part) == [0, 1, 2, 3, 50, 51, 52, 53, 54, 55]
    assert (part.source, part.official) == ("S (first 10)", False)
    assert part.named("S (sample)").limit(3).source == "S (sample, first 3)"


def test_limit_spreads_over_groups_so_that_the_part_can_be_split():
    part = numbered(np.repeat([0, 1], 90), groups=np.arange(180) // 30).limit(6)
    assert rows(part) == [0, 30, 60, 90, 120, 150]


@pytest.mark.parametrize("seed", range(20))
def test_split_is_a_stratified_partition(seed):
    rng = np.random.default_rng(seed)
    counts = np.array([1, 2, *rng.integers(1, 80, 6)])
    labels, share = rng.permutation(np.repeat(np.arange(8), counts)), rng.uniform(0.05, 0.9)
    rest, held = numbered(labels).split(share, seed=seed)
    assert sorted(rows(rest) + rows(held)) == list(range(len(labels)))
    assert (held.labels == labels[rows(held)]).all()
    assert np.bincount(rest.labels, minlength=8).min() >= 1
    assert np.abs(np.bincount(held.labels, minlength=8) - share * counts).max() <= 1


@pytest.mark.parametrize("seed", range(5))
def test_split_keeps_groups_whole_and_rare_classes_in_training(seed):
    labels = np.repeat([0, 1, 2], [600, 300, 30])
    rest, held = numbered(labels, groups=np.arange(930) // 30).split(0.1, seed=seed)
    assert not set(rest.groups) & set(held.groups)
    assert np.bincount(held.labels, minlength=3).tolist() == [60, 30, 0]


def test_split_holds_out_whole_writers():
    writers = np.repeat([f"w{n}" for n in range(20)], 7)
    _, held = numbered(np.tile(np.arange(7), 20), groups=writers).split(0.1)
    assert (len(set(held.groups)), len(held)) == (2, 14)


def test_split_depends_on_the_seed_alone():
    dataset = numbered(np.arange(100) % 2)
    first, again, other = (rows(dataset.split(0.2, seed=seed)[1]) for seed in (0, 0, 1))
    assert first == again != other


def test_split_of_singletons_is_refused():
    with pytest.raises(ValueError, match="Nothing can be held out"):
        numbered([0, 1, 2]).split(0.5)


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
    heavy = ["jax", "PIL", "scipy", "pooch", "grain", "tensorflow_datasets", "imagecodecs"]
    code = f"import sys, deepconv.data; print([m for m in {heavy} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
