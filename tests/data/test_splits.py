import numpy as np
import pytest

from deepconv.data import Dataset
from tests.data.helpers import numbered, rows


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


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_a_stratified_partition(seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(6), rng.integers(2, 40, 6)))
    folds = numbered(labels).folds(5, seed=seed)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(len(labels)))
    assert all(sorted([*train, *held]) == list(range(len(labels))) for train, held in folds)
    counts = np.array([np.bincount(labels[held], minlength=6) for _, held in folds])
    assert np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(1)) <= 2
    again, other = (numbered(labels).folds(5, seed=s)[0][1].tolist() for s in (seed, seed + 1))
    assert folds[0][1].tolist() == again != other


@pytest.mark.parametrize("masks", [False, True])
def test_folds_keep_copies_groups_and_what_was_seen_on_one_side(noise, masks):
    images, labels, groups = noise(40, 8, 8, 1), np.arange(40) // 4 % 2, np.arange(40) // 2
    images[39] = images[5]
    targets = labels[:, None, None] * np.eye(8, dtype=int) if masks else labels
    folds = Dataset(images, targets, groups=groups).folds(3, keep=np.arange(40) == 0)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(2, 40))
    for train, held in folds:
        assert not set(groups[train]) & set(groups[held]) and (4 in held) == (38 in held)
        assert 12 <= len(held) <= 14 and 6 <= labels[held].sum() <= 8


def test_too_few_units_for_folds_are_refused_and_a_lone_class_is_named():
    dataset = numbered([0, 0, 0, 0, 1], groups=[0, 0, 1, 1, 2])
    for count, message in (1, "Ask for 2"), (3, "has 2. .*fewer folds"):
        with pytest.raises(ValueError, match=message):
            dataset.folds(count)
    with pytest.warns(UserWarning, match="1 images are never held out"):
        assert all(4 in train for train, _ in dataset.folds(2))


def test_units_are_found_once():
    dataset = numbered([0, 1, 0])
    assert dataset.with_classes(["1", "0"]).named("x").units is dataset.units
