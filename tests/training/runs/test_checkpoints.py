"""Long epochs are saved, stopped and resumed in their middle."""

import itertools

import jax
import pytest

import deepconv as dc
from deepconv import files, ops
from deepconv.training import Member, clock, fit_members, input_pipeline
from deepconv.training.runs import run


def untimed(model):
    return [(line["epoch"], line["loss"], line["train_error"]) for line in model.history]


@pytest.fixture
def long_epochs(monkeypatch):
    """As if each step took minutes."""
    monkeypatch.setattr(clock, "SECONDS_PER_CALL", (0, 0))
    monkeypatch.setattr(clock, "SECONDS_BETWEEN_CHECKPOINTS", (0, 0))
    monkeypatch.setattr(clock, "LEAST_SECONDS", 0)


def kill_after(checkpoints, monkeypatch, train):
    write, written = files.write_bytes, itertools.count(1)

    def write_and_stop(path, *arguments, **options):
        write(path, *arguments, **options)
        if path.parent.name == "checkpoints" and next(written) == checkpoints:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "write_bytes", write_and_stop)
        train()


@pytest.mark.parametrize("streamed", [False, True], ids=["resident", "streamed"])
def test_kills_within_epochs_change_nothing(fit, gap, tmp_path, monkeypatch, request, streamed):
    if streamed:
        monkeypatch.setattr(input_pipeline, "CPU_RESIDENT_BYTES", 0)
    expected = fit()
    request.getfixturevalue("long_epochs")
    for newest in "epoch-000000-step-000000003", "epoch-000001-step-000000002":
        kill_after(3, monkeypatch, lambda: fit(workdir=tmp_path))
        assert max(tmp_path.glob("checkpoints/*")).name.startswith(newest)
    resumed = fit(workdir=tmp_path)
    assert (gap(resumed, expected), untimed(resumed)) == (0, untimed(expected))


def test_members_resume_from_different_steps(
    fit_committee, committee, gap, tmp_path, monkeypatch, long_epochs
):
    kill_after(3, monkeypatch, lambda: fit_committee(2, workdir=tmp_path, devices=2))
    resumed = fit_committee(2, workdir=tmp_path, devices=2)
    for found, expected in zip(resumed.members, committee.members, strict=False):
        assert (gap(found, expected), untimed(found)) == (0, untimed(expected))


def test_the_deadline_stops_a_long_epoch(
    fit, recipe, train, model, gap, tmp_path, capsys, long_epochs
):
    for step in 1, 2:
        with pytest.raises(TimeoutError, match=f"at step {step} of epoch 1; run again"):
            fit_members([Member(jax.random.key(0), recipe, tmp_path)], train, deadline=0)
    assert gap(fit(workdir=tmp_path, progress=True), model) == 0
    assert "resuming at step 2 of epoch 1" in capsys.readouterr().err


@pytest.mark.parametrize("step_seconds", [0.001, 0.4, 20])
@pytest.mark.parametrize("saving_seconds", [0.001, 30])
def test_no_more_than_five_minutes_go_unsaved(monkeypatch, step_seconds, saving_seconds):
    now, saved = [0.0], [0.0]
    monkeypatch.setattr(clock.time, "perf_counter", lambda: now[0])
    timer = clock.Clock(None)
    while now[0] < 3600:
        now[0] += timer.steps_per_call * step_seconds
        timer.count(timer.steps_per_call, timer.steps_per_call * step_seconds)
        if timer.checkpoint_is_due(within_epoch=True):
            with timer.saving():
                now[0] += saving_seconds
            saved.append(now[0])
    assert all(60 <= after - before <= 300 for before, after in itertools.pairwise(saved))
    assert now[0] - saved[-1] <= 300


def test_an_accelerator_pauses_only_in_heavy_epochs(recipe, train, monkeypatch):
    def spans():
        plan = run.Run(Member(jax.random.key(0), recipe), train)
        placement = dc.training.distributed.placement.OneNetwork(jax.devices()[:1])
        params = plan.begin().variables["params"]
        with ops.targeting("gpu"):
            pipeline = input_pipeline.create([[plan]], placement, params)
        pipeline.begin_epoch([plan.order(1)], 0)
        return [call.steps for call in pipeline.calls(0, 2)]

    assert spans() == [4]
    monkeypatch.setattr(input_pipeline, "WHOLE_EPOCH_MULTIPLICATIONS", 1000)
    assert spans() == [2]
