"""`compare`, against textbook tests and against simulations whose truth is known."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import special, stats

import deepconv as dc
from deepconv.data import Dataset
from deepconv.model.comparison import Comparison, Outcomes

LEVELS = np.arange(200, dtype=np.uint8)
RAMP = Dataset(LEVELS.reshape(-1, 1, 1, 1), (LEVELS >= 100).astype(int))


def cutting_at(level, **settings):
    """Calls a pixel class 1 from `level` up, so it errs on `abs(level - 100)` of `RAMP`."""
    output = {"kernel": np.float32([[0, 255]]), "bias": np.float32([0, 0.5 - level])}
    net = dc.nets.parse("1x1x1-2N")
    return dc.Model(net, {"params": {"output": output}}, (1, 1, 1), ("0", "1"), **settings)


def compared(a, b, groups=None):
    first, second = (Outcomes(wrong, np.ones_like(wrong), groups) for wrong in (a, b))
    return Comparison.from_variances(100 * (a.mean() - b.mean()), first.variances(second))


def test_two_models_are_paired_on_the_examples():
    result = dc.compare(cutting_at(160), cutting_at(150), RAMP)
    assert result.difference == pytest.approx(5)
    assert 0 < result.interval[0] < 5 < result.interval[1]
    # Unpaired, 60 against 50 mistakes would be nothing.
    assert result.p_value < 0.01 < stats.fisher_exact([[60, 140], [50, 150]]).pvalue
    mirrored = dc.compare([cutting_at(150)], dc.Committee([cutting_at(160)]), RAMP)
    assert mirrored.interval == pytest.approx((-result.interval[1], -result.interval[0]))
    assert "+5.00 points" in repr(result)


def test_a_model_does_not_differ_from_itself():
    result = dc.compare(cutting_at(110), cutting_at(110), RAMP)
    assert (result.difference, result.p_value) == (0, 1)
    assert result.interval[0] < 0 < result.interval[1]


def test_seeds_that_disagree_unsettle_a_difference():
    steady, erratic = ([cutting_at(n) for n in ns] for ns in [(129, 130, 131), (100, 130, 160)])
    results = [dc.compare(seeds, cutting_at(110), RAMP) for seeds in (steady, erratic)]
    assert [result.difference for result in results] == pytest.approx([10, 10])
    assert results[0].p_value < 0.001
    assert results[1].p_value > 0.2


def test_mistakes_on_one_group_are_one_piece_of_evidence():
    toys = dataclasses.replace(RAMP, groups=LEVELS // 20)
    assert dc.compare(cutting_at(120), cutting_at(100), RAMP).p_value < 0.001
    assert dc.compare(cutting_at(120), cutting_at(100), toys).p_value > 0.2


@pytest.mark.parametrize(("only_a", "only_b"), [(5, 0), (10, 2), (30, 18), (240, 200)])
def test_one_seed_a_side_agrees_with_mcnemars_exact_test(only_a, only_b):
    a, b = np.zeros((2, 1, 10_000), bool)
    a[0, : 50 + only_a] = b[0, only_a : 50 + only_a + only_b] = True
    exact = stats.binomtest(only_a, only_a + only_b).pvalue
    assert compared(a, b).p_value == pytest.approx(exact, rel=0.2)


def test_where_seeds_decide_it_is_welchs_test():
    rng, rates = np.random.default_rng(0), ([0.1, 0.2, 0.35], [0.3, 0.4, 0.45, 0.6])
    a, b = (rng.random((len(each), 100_000)) < np.c_[each] for each in rates)
    welch = stats.ttest_ind(100 * a.mean(1), 100 * b.mean(1), equal_var=False)
    assert compared(a, b).p_value == pytest.approx(welch.pvalue, rel=0.01)
    assert compared(a, b).interval == pytest.approx(tuple(welch.confidence_interval()), rel=0.01)


@pytest.mark.parametrize(
    ("seeds", "errors", "seed_effect", "groups"),
    [
        (1, (15, 17), 0, None),
        (1, (0.5, 0.9), 0, None),
        (1, (15, 17), 0, 25),
        (2, (15, 17), 0.08, None),
        (3, (15, 15), 0, None),
        (3, (15, 17), 0.05, None),
        (3, (15, 17), 0.05, 25),
        (5, (15, 17), 0.3, None),
    ],
)
def test_the_interval_covers_the_truth_95_times_in_100(seeds, errors, seed_effect, groups):
    """A net errs where a normal variable, of its example, recipe and seed, is low enough."""
    rng, count, covered = np.random.default_rng(0), 2000, []
    group_of = np.arange(count) % (groups or count)

    def of_examples():
        return rng.normal(size=groups or count)[group_of]

    def wrong(difficulty, error):
        ease = 0.8 * difficulty + 0.36 * of_examples() + 0.48 * rng.normal(size=(seeds, count))
        ease += seed_effect * rng.normal(size=(seeds, 1))
        return ease < special.ndtri(error / 100) * np.hypot(1, seed_effect)

    for _ in range(600):
        difficulty = of_examples()
        result = compared(*(wrong(difficulty, e) for e in errors), group_of if groups else None)
        low, high = result.interval
        assert (result.p_value < 0.05) == (not low <= 0 <= high)
        covered.append(low <= errors[0] - errors[1] <= high)
    assert 0.925 <= np.mean(covered) <= 0.985


@pytest.mark.parametrize(
    ("task", "cost"), [(dc.tasks.Segment(), 25), (dc.tasks.Detect(threshold=0.5), 1)]
)
def test_pixel_tasks_are_compared_image_by_image(task, cost):
    images = np.zeros((5, 24, 24, 1), np.uint8)
    images[:, 3:8, 3:8] = 250
    images[:, 16:21, 16:21] = np.reshape([110, 130, 150, 170, 190], (5, 1, 1, 1))
    masks = (images[..., 0] > 0).astype(int)
    masks[0, :12], masks[4] = -1, -1
    data = Dataset(images, masks)
    a, b = cutting_at(160, task=task), cutting_at(100, task=task)
    assert dc.evaluate(a, data).by_example[0].tolist() == [cost, cost, cost, 0, 0]
    expected = dc.evaluate(a, data).error - dc.evaluate(b, data).error
    assert dc.compare(a, b, data).difference == pytest.approx(expected)
    own = type("Own", (type(task),), {})(**dataclasses.asdict(task))
    assert dc.compare(cutting_at(160, task=own), b, data).difference == pytest.approx(expected)


def test_an_evaluation_keeps_each_members_mistakes():
    result = dc.evaluate(dc.Committee([cutting_at(98), cutting_at(101)]), RAMP)
    assert [np.flatnonzero(wrong).tolist() for wrong in result.member_wrong] == [[98, 99], [100]]


def test_mistaken_arguments_name_the_remedy():
    model = cutting_at(100)
    with pytest.raises(ValueError, match="b is empty"):
        dc.compare(model, [], RAMP)
    with pytest.raises(TypeError, match="a must be a model"):
        dc.compare(jax.random.key(0), model, RAMP)
    with pytest.raises(TypeError, match="test must be"):
        dc.compare(model, model, RAMP.images)
    with pytest.raises(ValueError, match="different tasks"):
        dc.compare(model, cutting_at(100, task=dc.tasks.Segment()), RAMP)
    with pytest.raises(ValueError, match="more than one test group"):
        dc.compare(model, model, dataclasses.replace(RAMP, groups=LEVELS * 0))
