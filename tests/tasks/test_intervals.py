"""The interval of an error, against SciPy and by simulation."""

import numpy as np
import pytest
from scipy import stats

import deepconv as dc
from deepconv.tasks.intervals import error_interval

TRIALS = 1500


@pytest.mark.parametrize(("wrong", "count"), [(0, 20), (1, 7), (37, 1000), (50, 50)])
def test_independent_images_get_wilsons_interval(wrong, count):
    wanted = stats.binomtest(wrong, count).proportion_ci(method="wilson")
    got = error_interval(np.arange(count) < wrong, np.ones(count))
    np.testing.assert_allclose(got, 100 * np.array(wanted), atol=1e-4)


@pytest.mark.parametrize(("count", "rate"), [(40, 0.5), (153, 0.2), (200, 0.03), (2000, 0.01)])
def test_coverage_without_groups(count, rate):
    ends = [error_interval(np.arange(count) < n, np.ones(count)) for n in range(count + 1)]
    covers = [low <= 100 * rate <= high for low, high in ends]
    assert 0.93 <= stats.binom.pmf(np.arange(count + 1), count, rate) @ covers <= 0.98


@pytest.mark.parametrize(
    ("groups", "size", "rate", "correlation", "unevenness"),
    [
        (50, 4, 0.5, 0.999, 0),  # copies
        (30, 10, 0.1, 0.3, 0.7),  # patients
        (20, 30, 0.05, 0.2, 0),
        (40, 20, 0.3, 0.001, 0.7),  # groups that do not matter
        (6, 10_000, 0.07, 0.002, 0),  # the pixels of a few images
    ],
)
def test_coverage_with_groups(groups, size, rate, correlation, unevenness):
    rng, weight, hits = np.random.default_rng(1), 1 / correlation - 1, 0
    for _ in range(TRIALS):
        sizes = np.ceil(size * rng.lognormal(0, unevenness, groups)).astype(int)
        mistakes = rng.binomial(sizes, rng.beta(rate * weight, (1 - rate) * weight, groups))
        low, high = error_interval(mistakes, sizes)
        hits += low <= 100 * rate <= high
    assert 0.93 <= hits / TRIALS <= 0.98


def test_one_group_says_nothing():
    assert error_interval(np.array([0, 1, 0]), np.ones(3), np.array(["a"] * 3)) == (0, 100)


def test_copies_and_groups_do_not_narrow_a_models_interval():
    rng = np.random.default_rng(0)
    output = {"kernel": rng.normal(size=(64, 2)).astype(np.float32), "bias": np.zeros(2, "f")}
    model = dc.Model("2N", {"params": {"output": output}}, (8, 8, 1), ("0", "1"))
    images, labels = rng.integers(0, 256, (60, 8, 8, 1), np.uint8), rng.integers(0, 2, 60)

    def width(*arrays, **more):
        return np.ptp(dc.evaluate(model, dc.data.Dataset(*arrays, **more)).error_interval)

    once = width(images, labels)
    assert width(images.repeat(4, 0), labels.repeat(4)) == pytest.approx(once, rel=0.1)
    wrong = dc.evaluate(model, dc.data.Dataset(images, labels)).wrong
    assert width(images, labels, groups=2 * (np.arange(60) % 4) + wrong) > 2 * once
