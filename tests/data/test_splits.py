import numpy as np
import pytest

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
