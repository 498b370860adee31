import shutil

import jax
import numpy as np
import pytest

import deepconv as dc
from deepconv.training import Member, fit_members
from deepconv.training.runs import run


def histories(committee):
    """They hold timings, so they are equal only if nothing was trained again."""
    return [member.history for member in committee.members]


def test_members_differ_and_each_is_a_plain_fit(committee, recipe, train, gap):
    assert gap(*committee.members[:2]) > 0.1
    alone = dc.fit(jax.random.fold_in(jax.random.key(0), 3), recipe, train)
    assert gap(alone, committee.members[3]) == 0


def test_it_grows_without_retraining_and_never_shrinks(fit_committee, committee, gap, tmp_path):
    small, grown = (fit_committee(size, workdir=tmp_path) for size in (2, 5))
    assert histories(grown)[:2] == histories(small)
    assert histories(fit_committee(3, workdir=tmp_path)) == histories(grown)[:3]
    assert gap(dc.load(tmp_path), committee) == 0


def test_members_resume_from_different_epochs(fit_committee, committee, gap, tmp_path, monkeypatch):
    record = run.Run.record

    def interrupted(self, metrics):
        if self.member.workdir.name == "1" and metrics["epoch"] == 3:
            raise KeyboardInterrupt
        record(self, metrics)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run.Run, "record", interrupted)
        fit_committee(5, workdir=tmp_path)
    first = dc.load(tmp_path / "members" / "0")
    resumed = fit_committee(5, workdir=tmp_path, devices=2)
    assert resumed.members[0].history == first.history
    assert gap(resumed, committee) == 0


def test_no_member_starts_after_the_deadline(recipe, train, tmp_path):
    recipe = recipe.replace(epochs=1)
    members = [Member(jax.random.key(n), recipe, tmp_path / str(n)) for n in range(2)]
    with pytest.raises(TimeoutError, match="after 1 nets"):
        fit_members(members, train, devices=1, deadline=1)
    assert [path.parent.name for path in tmp_path.glob("*/model.json")] == ["0"]


def test_members_may_differ_in_net_and_preprocessing(recipe, train, held_out, tmp_path):
    plain = recipe.replace(net="4N")
    steps = dc.image.GlobalContrastNorm(), dc.image.Imadjust()
    recipes = [plain.replace(preprocess=steps[0]), recipe, plain.replace(preprocess=steps[1])]
    mixed = dc.fit_committee(jax.random.key(0), recipes, train, devices=2, workdir=tmp_path)
    loaded = dc.load(tmp_path)
    assert [(m.net, m.preprocess) for m in loaded.members] == [
        (r.net, r.preprocess) for r in recipes
    ]
    alone = dc.fit(jax.random.fold_in(jax.random.key(0), 2), recipes[2], train)
    jax.tree.map(np.testing.assert_array_equal, alone.variables, mixed.members[2].variables)


def test_a_folder_that_holds_other_work_is_left_alone(fit_committee, fit, model, tmp_path):
    fit(workdir=tmp_path / "run")
    fit_committee(2, workdir=tmp_path / "replaced")
    model.save(tmp_path / "replaced", overwrite=True)
    fit_committee(2, workdir=tmp_path / "pruned")
    shutil.rmtree(tmp_path / "pruned" / "members" / "1")
    for folder in tmp_path.iterdir():
        before = (folder / "weights.safetensors").read_bytes()
        with pytest.raises(FileExistsError, match="choose another folder"):
            fit_committee(3, workdir=folder)
        assert (folder / "weights.safetensors").read_bytes() == before


def test_a_lower_rate_for_all_members_works_where_one_diverged(
    fit_committee, recipe, train, committee, gap, tmp_path
):
    rising = dc.SGD(0.01, schedule=dc.training.Steps([1, 1e8], [1, 3]))
    recipes = [recipe.replace(epochs=1), recipe.replace(optimizer=rising)]
    with pytest.raises(FloatingPointError, match="step 6"):
        dc.fit_committee(jax.random.key(0), recipes, train, workdir=tmp_path)
    assert gap(fit_committee(2, workdir=tmp_path), dc.Committee(committee.members[:2])) == 0
    assert len(dc.load(tmp_path / "members" / "0" / "diverged-1").history) == 1
    with pytest.raises(ValueError, match="other settings"):
        fit_committee(2, recipes[0], workdir=tmp_path)


def test_a_diverging_member_is_named(recipe, train):
    recipes = [recipe, recipe.replace(optimizer=dc.SGD(1e6))]
    with pytest.raises(FloatingPointError, match="net 2 of 2: training diverged at step 2"):
        dc.fit_committee(jax.random.key(0), recipes, train)
