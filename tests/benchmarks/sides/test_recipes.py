"""The contenders that train as users do have their users' recipes, on the case's own net."""

import pytest

import deepconv as dc
from benchmarks import cases
from benchmarks.sides import with_deepconv
from benchmarks.sides.job import Spec, Variant


@pytest.mark.parametrize("side", ["default", "experiment"])
@pytest.mark.parametrize("name", cases.NETS)
def test_a_recipe_trains_the_cases_net_at_its_batch_size(name, side):
    case = cases.Case(name, "train", cases.NETS[name], batch=7, examples=14)
    spec = Spec(Variant(side, "auto"), "cpu", **case.plain())
    data = dc.data.Dataset(spec.images(14), spec.labels(), [*map(str, range(spec.classes))])
    recipe = with_deepconv.recipe_for(spec, data)
    assert str(recipe.net).endswith(str(dc.nets.parse(case.net.partition("-")[2])))
    assert recipe.net_input_shape(data) == spec.shape
    assert recipe.batch_size == 7
    assert isinstance(recipe.optimizer, dc.Muon)
    if side == "default":
        assert recipe.distort == dc.default_recipe(data).distort != dc.image.Distort()
