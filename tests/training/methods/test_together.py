"""The methods as fields of a recipe: overrides, identity, devices and resuming."""

import jax
import numpy as np
import optax
import pytest

import deepconv as dc
from deepconv import overrides
from deepconv.training import Cosine, EarlyStopping
from deepconv.training.methods import averaging


@pytest.fixture(scope="module")
def everything(model):
    return dc.Recipe(
        "6N-RELU-6N-BN-RELU-4N",
        optimizer=dc.SGD(0.05, schedule=Cosine(warmup=0.1)),
        epochs=12,
        batch_size=13,
        precision="float32",
        ema=0.9,
        mixup=0.4,
        cutmix=1,
        clip_norm=1,
        frozen=1,
        teacher=model,
    )


def test_a_killed_run_resumes_to_the_same_bits(
    fit, everything, held_out, gap, tmp_path, monkeypatch
):
    def kill(epoch):
        if epoch.number == len(expected.history):  # the best epoch is in the checkpoint
            raise KeyboardInterrupt

    def train(*more, **options):
        return fit(everything, validation=held_out, callbacks=[stopping, *more], **options)

    monkeypatch.setattr(dc.training.clock.Clock, "checkpoint_is_due", lambda *_, **__: True)
    stopping, seen = EarlyStopping(3, min_delta=5), []
    expected = train(lambda epoch: seen.append(epoch.model))
    assert 3 < len(expected.history) < everything.epochs
    assert gap(expected, seen[-4]) == 0
    with pytest.raises(KeyboardInterrupt):
        train(kill, workdir=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="computed something else"):
        patch.setattr(averaging, "_WARMUP", 5)
        train(workdir=tmp_path)
    again = []
    resumed = train(lambda epoch: again.append(epoch.model), workdir=tmp_path)
    assert (len(again), gap(again[0], seen[-1]), gap(resumed, expected)) == (1, 0, 0)


def test_devices_and_groups_of_members_change_only_rounding(fit_committee, everything, train, gap):
    recipe, key = everything.replace(epochs=2), jax.random.fold_in(jax.random.key(0), 1)
    split = dc.fit(key, recipe, train, devices=2, progress=False)
    grouped = fit_committee(4, recipe, devices=2, per_device=2)
    assert gap(split, grouped.members[1]) < 1e-4


def test_clipping_is_optaxs_with_any_optimiser(fit, gap):
    recipe = dc.Recipe("4N", optimizer=optax.sgd(0.1, 0.9), epochs=1, batch_size=13)
    chained = optax.chain(optax.clip_by_global_norm(0.05), recipe.optimizer)
    clipped = fit(recipe.replace(clip_norm=0.05))
    assert (
        gap(clipped, fit(recipe.replace(optimizer=chained)))
        < 1e-7
        < 1e-3
        < gap(clipped, fit(recipe))
    )


def test_the_cosine_schedule_is_optaxs():
    reference, steps = optax.warmup_cosine_decay_schedule(0, 1, 10, 80, 0.05), np.arange(101)
    found = Cosine(final=0.05, warmup=0.1, until=0.8)(steps / 100)
    np.testing.assert_allclose(found, reference(steps), atol=1e-6)


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("ema=0.99", 0.99),
        ("mixup=0.2", 0.2),
        ("cutmix=1", 1),
        ("clip_norm=5", 5),
        ("frozen=3", 3),
        ("frozen=-1", -1),
        ("frozen=[3]", [3]),
        ("frozen=0,block/conv0", [0, "block/conv0"]),
        ("teacher_temperature=4", 4),
        ("teacher_weight=1", 1),
    ],
)
def test_an_override_adds_its_field_to_the_description(override, value):
    plain, name = dc.Recipe("4N"), overrides.name_of(override)
    assert name not in plain.describe()
    assert overrides.apply(plain, override).describe() == plain.describe() | {name: value}


def test_overrides_name_a_teachers_folder_and_a_schedule_and_turn_methods_off(everything, tmp_path):
    everything.teacher.save(tmp_path)
    recipe = everything.replace(teacher=None, optimizer=dc.SGD(0.05))
    for override in f"teacher={tmp_path}", "optimizer.schedule=Cosine(warmup=0.1)":
        recipe = overrides.apply(recipe, override)
    assert recipe.describe() == everything.describe()
    for override in "ema=0", "mixup=0", "cutmix=0", "clip_norm=none", "frozen=0", "teacher=none":
        recipe = overrides.apply(recipe, override)
    assert recipe.describe().keys() == dc.Recipe("4N").describe().keys()


@pytest.mark.parametrize(
    "fields", [{"ema": 1}, {"ema": True}, {"mixup": None}, {"clip_norm": 0}, {"teacher_weight": 2}]
)
def test_a_value_out_of_range_is_refused(fields):
    with pytest.raises(ValueError, match=f"{next(iter(fields))} must be a number"):
        dc.Recipe("4N", **fields)
