import dataclasses
import functools
from typing import ClassVar

import pytest

import deepconv as dc
from deepconv import overrides, settings
from deepconv.image import Distort, Histeq, Pad

RECIPE = dc.Recipe(
    "4C3-RELU-MP2-R(4C3p1-RELU-MP1)-AP2-10N", distort=Distort(scale=0.1), preprocess=Pad(29)
)


@dataclasses.dataclass(frozen=True)
class Focal(dc.tasks.Classify):
    gamma: float = 2.0
    weights: "tuple[float, ...]" = ()


@dataclasses.dataclass(frozen=True)
class Warm(dc.nets.Layer):
    temperature: float = 1.0
    hidden: float = 1.0

    spelling = "WARM"
    options: ClassVar = {"t": "temperature"}


def test_kinds_are_every_subclass_by_name():
    assert settings.kinds(dc.tasks.Task).items() >= {"Focal": Focal}.items()
    assert settings.kinds(dc.training.Schedule)["Steps"] is dc.training.Steps


def test_overrides_change_one_thing_each():
    texts = "optimizer.rate=0.02", "distort.flip=true", "net=10N"
    changed = functools.reduce(overrides.apply, texts, RECIPE)
    assert (changed.optimizer.rate, changed.distort.flip, str(changed.net)) == (0.02, True, "10N")
    assert changed.distort.scale == RECIPE.distort.scale


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("distort.flip", Distort(scale=0.1, flip=True)),
        ("distort.border=mirror", Distort(scale=0.1, border="mirror")),
        ("distort=Distort(crop=24, border='mirror')", Distort(crop=24, border="mirror")),
        ("optimizer=SGD(0.1)", dc.SGD(0.1)),
        ("optimizer.max_norm=None", dc.Muon()),
        ("optimizer.others=adam(1e-4)", dc.Muon(others=dc.Adam(1e-4))),
        ("preprocess=Histeq,Pad(40)", (Histeq(), Pad(40))),
        ("preprocess=[Histeq()]", (Histeq(),)),
        ("preprocess=()", ()),
        ("preprocess.Pad.side=31", (Pad(31),)),
        ("task=Focal(0.1, gamma=3, weights=(1, 2.5))", Focal(0.1, gamma=3, weights=(1, 2.5))),
        ("task=Detect(negatives=none)", dc.tasks.Detect(negatives="none")),
        ("net.MaxPool.stride=1", "4C3-RELU-MP2s1-R(4C3p1-RELU-MP1s1)-AP2-10N"),
        ("net.Pool=SP1", "4C3-RELU-SP1-R(4C3p1-RELU-SP1)-SP1-10N"),
        ("net.AveragePool=Warm(0.5)", "4C3-RELU-MP2-R(4C3p1-RELU-MP1)-WARMt0.5-10N"),
    ],
)
def test_text_spells_a_value(override, value):
    name = overrides.name_of(override).split(".")[0]
    recipe = RECIPE.replace(preprocess=()) if "Detect" in override else RECIPE
    assert overrides.apply(recipe, override) == recipe.replace(**{name: value})


def test_what_a_setting_prints_is_read_back():
    schedule = dc.training.Steps((1, 0.1), (3, 2))
    optimizer = dc.SGD(0.1, ramp=dc.training.Ramp(0.5, until=0.2), schedule=schedule)
    assert overrides.apply(RECIPE, f"optimizer={optimizer}").optimizer == optimizer


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.lr=1", "has no 'lr'. It has: rate"),
        ("optimizer=1", "optimizer.rate"),
        ("epochs", "needs a value"),
        ("epochs=2.5", "needs a value like 10"),
        ("optimizer.rate=fast", "needs a value like"),
        ("optimizer=Histeq", "Adam, .*Muon"),
        ("optimizer=SGD(speed=1)", r"the optimizer is SGD\(rate"),
        ("net.Warm.temperature=2", "has no 'warm'. It has: .*MaxPool"),
        ("net=5", "wrong type"),
    ],
)
def test_a_bad_override_names_the_remedy(override, message):
    with pytest.raises(ValueError, match=message):
        overrides.apply(RECIPE, override)


def test_a_field_that_the_notation_would_lose_is_refused():
    with pytest.raises(ValueError, match="does not spell hidden"):
        overrides.apply(dc.Recipe("WARM-10N"), "net.Warm.hidden=2")


def test_nothing_in_the_text_is_run(tmp_path):
    call = f"open({str(tmp_path / 'made')!r}, 'w')"
    for override in f"epochs={call}", f"optimizer={call}", f"optimizer=SGD({call})":
        with pytest.raises(ValueError):
            overrides.apply(RECIPE, override)
    assert not (tmp_path / "made").exists()
