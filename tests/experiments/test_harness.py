"""The command line, the runner and the results, on a tiny table of the embedded digits."""

import dataclasses
import json
import shutil
import sys
import types
from importlib.machinery import ModuleSpec
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest

import deepconv as dc
from experiments.harness import (
    Experiment,
    Row,
    collection,
    examples,
    figures,
    jobs,
    main,
    records,
    report,
    study,
)
from experiments.harness.evidence import Evidence
from experiments.harness.request import Request

ROOT = Path(__file__).parents[2]
RECIPE = dc.Recipe("4C5s3-RELU-SP2-10N", optimizer=dc.Adam(0.02), epochs=2, precision="float32")
TINY = Experiment(
    "tiny",
    "Tiny",
    data="mnist_sample",
    rows=[
        Row("single/net", 9.0, RECIPE, RECIPE, reconstructed="all of it", curve=True),
        Row("single/drawn", 9.0, RECIPE, test_pooling=("stochastic", 2)),
        Row("committee/2", 8.0, [RECIPE] * 2, figures=("committee",)),
    ],
    headline="single/net",
)


def run(workdir, *flags):
    with pytest.MonkeyPatch.context() as patch:
        module = types.SimpleNamespace(__file__="", __spec__=ModuleSpec("experiments.tiny", None))
        patch.setitem(sys.modules, "__main__", module)
        patch.setattr(sys, "argv", ["tiny.py", f"--workdir={workdir}", *flags])
        main(TINY)
    return json.loads((workdir / "results.json").read_text())


def trained_nets(workdir):
    job = jobs.job_for(TINY, TINY.rows[0], Request(workdir, seeds=2))
    return [dc.load(member.workdir) for member in job.members]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    run(workdir, "--rows=single/*", "--seeds=2")
    run(workdir, "--rows=committee/2")
    return workdir


@pytest.fixture
def workdir(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_a_run_writes_results_a_table_and_figures(finished):
    single, drawn, committee = json.loads((finished / "results.json").read_text())
    assert single["test_error"] == pytest.approx(sum(single["test_errors"]) / 2)
    assert single["test_error"] < 30
    assert len(set(single["test_errors"])) == 2
    assert drawn["test_errors"] != single["test_errors"]
    assert single["command"] == "python -m experiments.tiny '--rows=single/*' --seeds=2"
    assert f"{committee['test_error']:.2f}" in (finished / "results.md").read_text()
    drawn_figures = {path.name for path in (finished / "figures").iterdir()}
    assert drawn_figures == {"single-convergence.png", "committee-2-committee.png"}


def test_a_sample_never_stands_beside_a_published_error(finished):
    assert {record["published_error"] for record in records.read(finished / "results.json")} == {
        None
    }


def test_a_committee_reuses_the_nets_of_other_rows(finished):
    single, _, committee = records.read(finished / "results.json")
    assert committee["metrics"]["member_errors"] == [single["test_errors"]]
    assert len(list((finished / "nets").iterdir())) == 2


def test_the_same_command_skips_finished_rows_and_fewer_seeds_replace_nothing(workdir, capsys):
    before = records.read(workdir / "results.json")
    assert run(workdir, "--rows=*") == before
    assert "3 of 3 rows are already" in capsys.readouterr().out


def test_a_trial_is_kept_apart_from_the_row(workdir):
    before = records.read(workdir / "results.json")
    *kept, trial = run(workdir, "--epochs=1")
    assert kept == before
    assert (trial["epochs"], records.verdict(trial)) == (1, "trial: --epochs=1")


def test_the_paper_budget_says_what_it_reconstructed(workdir, capsys):
    run(workdir, "--budget=paper", "--rows=*")
    printed = capsys.readouterr().out
    assert "Reconstructed: all of it" in printed
    assert "validation error is on the test set" in printed
    assert "no published recipe: single/drawn, committee/2" in printed


def test_the_table_reports_a_committees_members_sizes_and_rejection(finished):
    single, _, committee = records.read(finished / "results.json")
    first, second = (f"{error:.2f}" for error in single["test_errors"])
    text = (finished / "results.md").read_text()
    assert f"Each member alone: {first}, {second}." in text
    assert f"and so on: {first}, {committee['test_error']:.2f}." in text
    assert f"10%: {committee['metrics']['error_after_rejecting']['10%']:.2f}" in text


def test_other_data_replaces_no_figure_and_stands_in_the_command(workdir):
    (picture := workdir / "figures" / "committee-2-committee.png").write_bytes(b"the row's")
    (workdir / "results.json").unlink()
    (record,) = run(workdir, "--rows=committee/2", "--data=MNIST_sample")
    assert record["command"].endswith(" --data=MNIST_sample")
    assert picture.read_bytes() == b"the row's"
    assert len(list(picture.parent.glob("committee-2-*"))) == 2


@pytest.mark.parametrize(
    ("data", "comparable"),
    [(None, True), ("tfds:mnist", True), ("emnist/digits", False), ("./mnist (copy)", False)],
)
def test_only_the_rows_own_set_is_compared(tmp_path, monkeypatch, data, comparable):
    parts = [part.named("Some (copy)", official=True) for part in dc.data.load("mnist_sample")]
    monkeypatch.setattr(dc.data, "load", lambda *_, **__: parts)
    request = Request(tmp_path, data=data, data_dir=str(tmp_path))
    reduced = dataclasses.replace(TINY.rows[0], train_size=100)
    job = jobs.job_for(dataclasses.replace(TINY, data="mnist"), reduced, request)
    assert (job.comparable, job.official) == (comparable, comparable)


def test_a_net_gets_its_curve_whichever_row_trains_it(tmp_path):
    assert jobs.job_for(TINY, TINY.rows[1], Request(tmp_path)).curve


def test_a_record_keeps_each_examples_result(finished):
    single, _, committee = records.read(finished / "results.json")
    test, nets = dc.data.load("mnist_sample")[1], trained_nets(finished)
    wrong = [dc.evaluate(net, test).wrong for net in nets]
    np.testing.assert_array_equal(examples.outcomes(single["examples"], len(test)).mistakes, wrong)
    np.testing.assert_array_equal(examples.member_wrong(committee["examples"], len(test)), [wrong])
    assert len(json.dumps(single["examples"])) < len(test) / 2


def test_records_compare_as_their_nets_do(finished):
    single, drawn, _ = map(Evidence.of, records.read(finished / "results.json"))
    test, nets = dc.data.load("mnist_sample")[1], trained_nets(finished)
    drawing = [net.with_pooling("stochastic", draws=2) for net in nets]
    expected = dc.compare(nets, drawing, test, key=jax.random.key(0))
    assert single.compare(drawn).interval == pytest.approx(expected.interval)


def test_seeds_accumulate_without_the_earlier_nets(finished, tmp_path):
    run(tmp_path)
    shutil.rmtree(tmp_path / "nets")
    (grown,) = run(tmp_path, "--seeds=2")
    assert len(list((tmp_path / "nets").iterdir())) == 1
    at_once = records.read(finished / "results.json")[0]
    for name in "seeds", "test_errors", "test_error_spread", "examples", "metrics", "seed_commits":
        assert grown[name] == at_once[name]
    assert grown["train_error"] == pytest.approx(at_once["train_error"])


def test_a_record_does_not_answer_for_a_row_whose_nets_are_all_gone(workdir):
    before = records.read(workdir / "results.json")[0]
    shutil.rmtree(workdir / "nets")
    after = run(workdir)[0]
    assert len(list((workdir / "nets").iterdir())) == 2
    assert after["test_errors"] == before["test_errors"]
    assert after["seconds"] != before["seconds"]


def test_again_trains_shared_nets_once_and_other_rows_follow(workdir, capsys):
    before = records.read(workdir / "results.json")
    run(workdir, "--rows=single/*", "--seeds=2", "--again")
    assert "Nets to train: 2," in capsys.readouterr().out
    after = {record["row"]: record for record in run(workdir, "--rows=committee/2")}
    single, drawn, committee = (after[record["row"]] for record in before)
    assert single["seconds"] == drawn["seconds"] != before[0]["seconds"]
    assert committee["seconds"] == pytest.approx(2 * single["seconds"])
    assert "--again" not in single["command"]


def test_results_of_an_earlier_version_count_as_finished_and_can_grow(workdir):
    old = records.read(workdir / "results.json")[0] | {"target": 1.0}
    del old["examples"], old["seed_commits"]
    (workdir / "results.json").write_text(json.dumps([old]))
    assert run(workdir, "--seeds=2") == [old]
    (grown,) = run(workdir, "--seeds=3")
    assert grown["test_errors"][:2] == old["test_errors"]
    assert len(grown["examples"]["wrong"]) == 3


def test_a_tuned_row_takes_the_setting_that_validation_data_prefers(finished, tmp_path):
    rates = "optimizer.rate=1e-06", "optimizer.rate=0.02"
    row = Row("single/net", None, RECIPE.replace(optimizer=dc.Adam(1e-6)), tuning=rates)
    main(dataclasses.replace(TINY, rows=[row]), [f"--workdir={tmp_path}"])
    (tuned,) = records.read(tmp_path / "results.json")
    assert tuned["test_error"] == records.read(finished / "results.json")[0]["test_errors"][0]
    assert tuned["tuning"][rates[0]] > 50 > tuned["tuning"][rates[1]] != tuned["test_error"]
    assert "took the best of these on validation data" in (tmp_path / "results.md").read_text()
    assert tuned["recipes"] != records.recipes_hash(dataclasses.replace(row, tuning=()), "fast")


def test_two_commands_never_train_one_net_at_once(tmp_path, capsys):
    (member,) = jobs.job_for(TINY, TINY.rows[0], Request(tmp_path)).members
    with filelock.FileLock(member.workdir / ".lock"):
        main(TINY, [f"--workdir={tmp_path}", "--minutes=0.03"])
    assert "Out of time" in capsys.readouterr().out
    assert not (member.workdir / "run.json").exists()


def test_a_time_limit_stops_cleanly(tmp_path, capsys):
    main(TINY, [f"--workdir={tmp_path}", "--minutes=0"])
    assert "Out of time" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--rows=nothing", "no row matches"),
        ("--seeds=0", "positive"),
        ("single", "--rows=single"),
        ("--rows=", "--rows is empty"),
        ("--rows=,", "--rows is empty"),
        ("--set=net=5", "wrong type"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, flag, message):
    with pytest.raises(SystemExit, match=message):
        main(TINY, [f"--workdir={tmp_path}", flag])


def test_a_foreign_results_file_is_not_overwritten(tmp_path):
    (tmp_path / "results.json").write_text('{"mine": 1}')
    with pytest.raises(SystemExit, match="not a results file"):
        main(TINY, [f"--workdir={tmp_path}"])
    assert (tmp_path / "results.json").read_text() == '{"mine": 1}'


def record(error, *, budget="fast", official=True):
    data = {"comparable": True, "official": official, "test_size": 10_000}
    return {
        "trial": "",
        "budget": budget,
        "published_error": 15.2,
        "test_error": error,
        "data": data,
    }


def test_a_row_is_matched_within_two_standard_errors():
    # 2 * sqrt(0.152 * 0.848 / 10000) is 0.718%.
    assert records.verdict(record(15.91)) == "matched with our recipe"
    assert records.verdict(record(15.93)) == "short"
    assert records.verdict(record(15.0, budget="paper")) == "reproduced"
    assert records.verdict(record(15.0, budget="paper", official=False)) == "matched on a copy"


def on_the_whole_set(workdir, **changes):
    found = [record | changes for record in records.read(workdir / "results.json")]
    for record in found:
        record["data"] |= {"comparable": True, "official": True}
    return found


def test_a_second_look_at_the_test_set_stands_beside_the_figure(finished):
    looked = dataclasses.replace(TINY.rows[0], second_look="it had scored 5.")
    measured = on_the_whole_set(finished)[:1]
    text = report.markdown(dataclasses.replace(TINY, rows=[looked]), measured)
    assert f"{measured[0]['test_error_spread']:.2f} (second look)" in text
    assert "Second look at the test set: it had scored 5." in text


def test_figures_of_validation_errors_do_not_call_them_test_errors(tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr(figures, "save", lambda figure, path: drawn.update({path.stem: figure}))
    rows = [
        Row(f"reduced/{n}", None, RECIPE, train_size=n, sweep=("net", n), curve=True)
        for n in (100, 101)
    ]
    study.run(TINY, rows, validate=True, limit=100, workdir=tmp_path)
    convergence, sweep = drawn.values()
    assert convergence.legends[0].get_texts()[-1].get_text() == "validation"
    assert sweep.axes[0].get_ylabel() == "validation error (%)"


@pytest.mark.parametrize(
    ("first", "count"),
    [({}, 2), ({"teachers": (RECIPE,) * 3}, 8), ({"pretrain": RECIPE.replace(epochs=1)}, 4)],
)
def test_a_run_announces_its_data_and_every_net_that_it_trains(first, count, tmp_path, capsys):
    study.run(TINY, Row("own/net", None, RECIPE, **first), seeds=2, workdir=tmp_path, minutes=0)
    printed = capsys.readouterr().out
    assert printed.startswith("MNIST (embedded sample), fast budget: own/net")
    assert f"Nets to train: {count}," in printed


def test_a_quoted_error_stands_apart_from_a_number_in_its_description():
    quoting = dataclasses.replace(TINY, others={"the winner of 2011": 1.0})
    assert "- the winner of 2011: 1.00\n" in report.others(quoting)


def test_committed_results_measure_todays_recipes():
    for experiment in collection.every_experiment().values():
        stored = collection.stored(experiment, ROOT)
        assert records.current(experiment, stored) == stored, "measure the row again, or remove it"
