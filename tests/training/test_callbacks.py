"""Callbacks, early stopping, TensorBoard's log and a task's own metrics."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepconv as dc
from deepconv.training import EarlyStopping, TensorBoard
from deepconv.training.runs import run


def kill_at(number):
    def kill(epoch):
        if epoch.number == number:
            raise KeyboardInterrupt

    return kill


def test_a_callback_sees_each_epoch_and_may_keep_it(fit, model, held_out, gap):
    epochs = []
    watched = fit(validation=held_out, callbacks=[epochs.append, lambda epoch: 7])
    assert [(each.number, each.member) for each in epochs] == [(n, None) for n in (1, 2, 3, 4)]
    assert tuple(each.metrics for each in epochs) == watched.history
    assert gap(watched, model) == gap(epochs[3].model, model) == 0 < gap(epochs[0].model, model)
    assert dc.evaluate(epochs[0].model, held_out).error == epochs[0].metrics["validation_error"]


def test_a_model_is_made_only_if_asked_for(fit, monkeypatch):
    made, model = [], run.Run.model
    monkeypatch.setattr(run.Run, "model", lambda *arguments: made.append(1) or model(*arguments))
    fit(callbacks=[lambda epoch: None])
    assert len(made) == 1


def test_a_stopped_run_is_finished(fit, gap, tmp_path):
    epochs = []
    stopped = fit(workdir=tmp_path, callbacks=[lambda e: np.int32(e.number) == 2, epochs.append])
    assert len(stopped.history) == 2 and gap(stopped, epochs[1].model) == 0
    assert fit(workdir=tmp_path).history == stopped.history
    assert not (tmp_path / "checkpoints").exists()


def test_one_member_stops_while_another_goes_on(fit_committee, committee, gap, tmp_path):
    seen = {}

    def stop_the_first(epoch):
        seen[epoch.member, epoch.number] = epoch.model
        return epoch.member == 0 and epoch.number == 2

    members = fit_committee(2, devices=2, workdir=tmp_path, callbacks=[stop_the_first]).members
    assert [len(member.history) for member in dc.load(tmp_path).members] == [2, 4]
    assert len(seen) == 6
    assert gap(members[0], seen[0, 2]) == gap(members[1], committee.members[1]) == 0


def test_early_stopping_keeps_the_best_weights_across_a_kill(fit, held_out, gap, tmp_path):
    # The better the net learns, the worse it does on wrong labels.
    wrong = dc.data.Dataset(held_out.images, (held_out.labels + 1) % 4)
    epochs, stopping = [], EarlyStopping(patience=2)
    whole = fit(validation=wrong, callbacks=[stopping, epochs.append])
    errors = [line["validation_error"] for line in whole.history]
    assert (len(errors), np.argmin(errors)) == (3, 0)
    assert gap(whole, epochs[0].model) == 0
    with pytest.raises(KeyboardInterrupt):
        fit(validation=wrong, workdir=tmp_path, callbacks=[stopping, kill_at(3)])
    with pytest.raises(ValueError, match=r"early stopping\.patience: was 2, now 3"):
        fit(validation=wrong, workdir=tmp_path, callbacks=[EarlyStopping(3)])
    epochs.clear()
    resumed = fit(validation=wrong, workdir=tmp_path, callbacks=[stopping, epochs.append])
    assert epochs[0].number > 1 and len(resumed.history) == 3
    assert gap(resumed, whole) == gap(dc.load(tmp_path), whole) == 0


@pytest.mark.parametrize(
    ("options", "best"), [({}, 4), ({"min_delta": 0.5}, 3), ({"mode": "max"}, 2)]
)
def test_the_best_epoch(options, best):
    history = [{"x": value} for value in (np.nan, 5, 3, 2.8, 2.8)]
    assert EarlyStopping(monitor="x", **options).best_epoch(history) == best


def test_bad_callbacks_are_refused(fit):
    for callbacks in print, [EarlyStopping], [3]:
        with pytest.raises(TypeError, match="must be a list of functions"):
            fit(callbacks=callbacks)
    with pytest.raises(ValueError, match="needs validation data"):
        fit(callbacks=[EarlyStopping()])
    with pytest.raises(ValueError, match="must be one of epoch, loss"):
        fit(callbacks=[EarlyStopping(monitor="accuracy")])


def test_tensorboard_reads_each_epoch_once_after_a_kill(fit, fit_committee, tmp_path):
    pytest.importorskip("tensorboardX")
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")

    def logged(folder):
        scalars = reader.EventAccumulator(str(tmp_path / folder)).Reload().Scalars("loss")
        return [scalar.step for scalar in scalars], [scalar.value for scalar in scalars]

    with pytest.raises(KeyboardInterrupt):
        fit(workdir=tmp_path / "run", callbacks=[TensorBoard(tmp_path / "one"), kill_at(3)])
    model = fit(workdir=tmp_path / "run", callbacks=[TensorBoard(tmp_path / "one")])
    member = fit_committee(2, callbacks=[TensorBoard(tmp_path / "two")]).members[1]
    for folder, trained in ("one", model), ("two/member-1", member):
        losses = [line["loss"] for line in trained.history]
        assert logged(folder) == ([1, 2, 3, 4], pytest.approx(losses))


@dataclasses.dataclass(frozen=True)
class Measured(dc.tasks.Classify):
    def metrics(self, outputs, targets):
        return {"right": outputs.argmax(-1) == targets, "label": targets}


@pytest.mark.parametrize("per_device", [1, 2])
def test_a_tasks_own_metrics_reach_the_history_and_the_progress_line(
    recipe, train, held_out, capsys, per_device
):
    recipes = [recipe.replace(net="4N", task=Measured(), epochs=2)] * per_device
    options = {"validation": held_out, "devices": 1, "per_device": per_device}
    for line in dc.fit_committee(jax.random.key(0), recipes, train, **options).members[-1].history:
        assert line["label"] == pytest.approx(train.labels.mean())  # padding does not count
        assert 100 * (1 - line["right"]) == pytest.approx(line["train_error"])
        assert 100 * (1 - line["validation_right"]) == pytest.approx(line["validation_error"], 1e-4)
    shown = capsys.readouterr().err
    assert ", label 1.46, right " in shown and ", validation right " in shown


@pytest.mark.parametrize(
    ("name", "reduce", "message"),
    [("loss", jnp.asarray, "another name"), ("mean", jnp.mean, "a value for each example")],
)
def test_a_bad_metric_is_refused(fit, name, reduce, message):
    class Bad(dc.tasks.Classify):
        def metrics(self, outputs, targets):
            return {name: reduce(targets)}

    with pytest.raises(ValueError, match=message):
        fit(dc.Recipe("4N", task=Bad()))
