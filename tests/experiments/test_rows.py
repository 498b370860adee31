"""The tables as data: every row is well formed, and carries the slides' numbers."""

import pytest

import deepconv as dc
from deepconv.model.inference import net_input_shape
from experiments import cifar10, mnist, norb, traffic_signs
from experiments.harness import collection

SLIDES = [
    (mnist, "depth", [1.02, 0.55, 0.38, 0.35]),
    (mnist, "committee/35", [0.23]),
    (cifar10, "pooling", [15.20, 19.40, 19.24]),
    (cifar10, "train-test/stochastic-*", [15.20, 17.49, 15.51, 15.12, 17.66, 53.50]),
    (cifar10, "train-test/weighted-*", [19.40, 24.00, 22.45, 58.97]),
    (cifar10, "train-test/max-*", [19.40, 32.75, 30.00]),
    (cifar10, "train-test/average-*", [19.24, 44.25, 40.09]),
    (cifar10, "maps", [28.87, 29.11, 20.26, 21.87, 21.44, 19.90, 19.51, 19.54]),
    (cifar10, "committee/8", [11.75]),
    (norb, "preprocessing", [7.86, 4.71, 3.94, 2.53]),
    (norb, "committee", [2.01]),
    (traffic_signs, "committee/25", [0.54]),
]


@pytest.mark.parametrize(("module", "rows", "errors"), SLIDES)
def test_published_errors_are_the_slides(module, rows, errors):
    assert [row.published_error for row in module.EXPERIMENT.select([rows])] == errors


@pytest.mark.parametrize(
    ("module", "shape", "classes"),
    [
        (mnist, (28, 28, 1), 10),
        (cifar10, (32, 32, 3), 10),
        (norb, (96, 96, 2), 5),
        (traffic_signs, (48, 48, 3), 43),
    ],
)
def test_every_net_fits_its_data(module, shape, classes):
    for row in module.EXPERIMENT.rows:
        for recipe in {*row.recipes("fast"), *row.recipes("paper")}:
            if isinstance(recipe.task, dc.tasks.Classify):
                seen = net_input_shape(shape, recipe.preprocess, recipe.test_views)
                assert recipe.net.output_shape(seen) == (classes,), row.name


def test_names_are_unique_and_headlines_exist():
    for experiment in collection.every_experiment().values():
        names = [row.name for row in experiment.rows]
        assert len(set(names)) == len(names)
        assert all(name.count("/") == 1 for name in names)
        assert experiment.select(experiment.headline.split(","))


def test_the_fast_budget_keeps_the_net_and_the_data_treatment():
    tables = ["pooling", "train-test", "pool-size", "maps", "committee"]
    rows = cifar10.EXPERIMENT.select(tables) + mnist.EXPERIMENT.select(["depth", "columns"])
    for row in rows:
        for fast, paper in zip(row.recipes("fast"), row.recipes("paper"), strict=True):
            assert (fast.net, fast.preprocess, fast.distort) == (
                paper.net,
                paper.preprocess,
                paper.distort,
            )
            assert fast.epochs <= paper.epochs / 10
        assert row.reconstructed


def test_sixteen_train_test_rows_come_from_four_trainings():
    rows = cifar10.EXPERIMENT.select(["train-test/*"])
    assert (len(rows), len({row.fast for row in rows})) == (16, 4)


def test_rows_are_chosen_in_any_letter_case_and_a_miss_names_the_tables():
    assert [row.name for row in mnist.EXPERIMENT.select([" Columns/w10"])] == ["columns/W10"]
    with pytest.raises(ValueError, match=r"no row matches 'deep'.*depth/\*"):
        mnist.EXPERIMENT.select(["deep"])
