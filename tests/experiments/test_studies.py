"""A user's own layer, imported or in a notebook, and swept."""

import dataclasses
import pdb
import shutil
import sys
from typing import ClassVar

import jax
import pytest
from absl import app, logging
from absl.testing import flagsaver

import deepconv as dc
from experiments.harness import Experiment, Row, main, records, run, sweeps
from experiments.harness.evidence import Evidence
from experiments.harness.request import Request


@dataclasses.dataclass(frozen=True)
class BlendedPool(dc.nets.Pool):
    share: float = 0.5

    spelling = "BLEND{window}"
    options: ClassVar = {"b": "share"}

    def __call__(self, x, scope):
        pools = (pool(x, window=self.window) for pool in (dc.ops.max_pool, dc.ops.average_pool))
        return self.share * next(pools) + (1 - self.share) * next(pools)


RECIPE = dc.Recipe("BLEND2-BLEND2-10N", optimizer=dc.Adam(0.05), epochs=1, precision="float32")
MINE = Row("pools/mine", None, RECIPE)
STOCHASTIC = Row("pools/stochastic", None, RECIPE.replace(net="SP4-10N"))
DIGITS = Experiment("digits", "Digits", "mnist_sample", [STOCHASTIC])
SWEEP = {"sweep": {"net.BlendedPool.share": [0.1, 1]}, "seeds": 2}
NAMES = [f"pools/mine net.BlendedPool.share={share}" for share in (0.1, 1)]
FILE = """
import dataclasses
from absl import flags
import deepconv as dc
from experiments.harness import Row

UNITS = flags.DEFINE_integer("hidden_units", 3, "The width of the hidden layer.")

@dataclasses.dataclass(frozen=True)
class Doubling(dc.nets.Layer):
    spelling = "DOUBLING"

    def __call__(self, x, scope):
        return 2 * x

LISTED = [Row("own/listed", None, dc.Recipe("10N", epochs=1))]

def rows():
    yield Row("own/made", None, dc.Recipe(f"DOUBLING-{UNITS.value}N-10N", epochs=1))
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("swept")
    return workdir, run(DIGITS, [MINE, "pools/stochastic"], workdir=workdir, **SWEEP)


@pytest.fixture
def workdir(swept, tmp_path):
    return shutil.copytree(swept[0], tmp_path / "run")


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "own_rows.py").write_text(FILE)
    app.define_help_flags()  # absl does so only once, and the saver would remove them
    with flagsaver.flagsaver():
        yield "--import=own_rows.py"
    sys.modules.pop("own_rows", None)


def test_a_sweep_sets_every_such_layer_and_writes_a_record_for_each_point(swept):
    workdir, results = swept
    assert list(results.models) == [*NAMES, "pools/stochastic"]
    assert [str(m.net) for m in results.models[NAMES[0]]] == ["BLEND2b0.1-BLEND2b0.1-10N"] * 2
    assert results.records == records.read(workdir / "results.json")
    assert results.records[1]["trial"] == "--validate --set=net.BlendedPool.share=1"
    assert {record["data"]["test_size"] for record in results.records} == {500}


def test_its_table_and_figure_have_the_intervals_of_compare(swept):
    workdir, results = swept
    models, held_out = results.models, results.data[NAMES[0]]
    expected = dc.compare(models[NAMES[0]], models["pools/stochastic"], held_out)
    assert results.baseline == "pools/stochastic"
    assert results.comparisons[NAMES[0]].interval == pytest.approx(expected.interval)
    (table,) = workdir.glob("sweep-*.md")
    assert "{:+.2f} to {:+.2f}".format(*expected.interval) in table.read_text()
    (segment, *_) = results.figure.axes[0].collections[0].get_segments()
    assert segment[:, 0] == pytest.approx(expected.interval)
    assert (workdir / "figures" / f"{table.stem}.png").exists()


def test_the_command_resumes_the_sweep_and_adds_a_point(swept, workdir, capsys):
    flags = ["--sweep=net.BlendedPool.share=0.1,1,0.5", "--seeds=2", f"--workdir={workdir}"]
    main(DIGITS.with_rows([MINE]), flags)
    printed = capsys.readouterr().out
    assert "Nets to train: 2," in printed and "| Validation error (%) " in printed
    assert records.read(workdir / "results.json")[:3] == swept[1].records


def test_the_test_set_is_scored_only_on_request(tmp_path):
    main(DIGITS, ["--sweep=epochs=1", "--novalidate", f"--workdir={tmp_path}"])
    (record,) = records.read(tmp_path / "results.json")
    assert (record["trial"], record["data"]["test_size"]) == ("--set=epochs=1", 1000)


def test_a_grid_has_each_combination_that_a_row_can_take(tmp_path):
    grid = "optimizer=SGD(0.1, nesterov=true),Adam(0.1)", "optimizer.nesterov=true,false"
    request = Request(tmp_path, sweep=[*grid, "preprocess=none,(Histeq,Pad(30))"])
    found = [
        sweeps.at(request, point).recipe(RECIPE) for _, point in sweeps.points([MINE], request)
    ]
    optimizers = dc.SGD(0.1, nesterov=True), dc.SGD(0.1, nesterov=False), dc.Adam(0.1)
    assert found == [
        RECIPE.replace(optimizer=optimizer, preprocess=steps)
        for optimizer in optimizers
        for steps in ((), (dc.image.Histeq(), dc.image.Pad(30)))
    ]


@dataclasses.dataclass(frozen=True)
class Hinge(dc.tasks.Task):
    margin: float = 1.0

    def loss(self, outputs, targets):
        return jax.nn.relu(self.margin - outputs * (2 * jax.nn.one_hot(targets, 10) - 1)).sum(-1)

    def mistakes(self, outputs, targets):
        return 1 - (jax.nn.softmax(outputs) * jax.nn.one_hot(targets, 10)).sum(-1)

    def metrics(self, outputs, targets):
        return {"half": 0.5 + 0 * targets}


def test_a_users_task_is_swept_with_its_own_error_and_metrics(tmp_path):
    results = run(DIGITS, set="task=Hinge", sweep="task.margin=1,2", workdir=tmp_path)
    first, second = results.records
    assert first["metrics"] == {"half": 0.5}
    assert Evidence.of(first).outcomes.errors == pytest.approx(first["test_errors"])
    (comparison,) = results.comparisons.values()
    assert comparison.difference == pytest.approx(second["test_error"] - first["test_error"])


def test_a_point_that_diverges_stops_no_other(tmp_path):
    sweep = {"optimizer": [dc.SGD(1e38, weight_decay=1), dc.SGD(0.1)]}
    results = run(DIGITS, sweep=sweep, workdir=tmp_path)
    assert (len(results.records), len(results.diverged)) == (1, 1)
    assert "| diverged " in repr(results)


def test_an_edited_layer_is_refused_until_it_is_trained_again(workdir, monkeypatch):
    monkeypatch.setattr(BlendedPool, "__call__", lambda self, x, scope: 0 * x[:, ::2, ::2])
    flags = ["--rows=pools/mine", "--sweep=net.BlendedPool.share=1", f"--workdir={workdir}"]
    with pytest.raises(SystemExit, match=r"something else.*pools/mine anew, add --again"):
        main(DIGITS.with_rows([MINE]), flags)
    options = {"set": {"net.BlendedPool.share": 1}, "validate": True, "workdir": workdir}
    (record,) = run(DIGITS, MINE, again=True, **options).records
    assert (record["test_error"], record["seeds"]) == (90, 1)
    assert record in records.read(workdir / "results.json")


def test_a_record_of_a_users_layer_stands_for_no_net_that_is_gone(swept, workdir, capsys):
    shutil.rmtree(workdir / "nets")
    run(DIGITS, MINE, sweep="net.BlendedPool.share=1", seeds=3, workdir=workdir)
    assert "Nets to train: 3," in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": {"net.Nothing.share": [1]}}, "has no 'nothing'"),
        ({"sweep": {"epochs": []}}, "needs values"),
        ({"sweep": {"epochs": [1, 2]}, "epochs": 3}, "would undo"),
        ({"sweep": {"epochs": [1, "many"]}}, "needs a value like"),
        ({"rows": dataclasses.replace(STOCHASTIC, fast=RECIPE)}, "already a row"),
        ({"budget": "slow"}, "'fast' or 'paper'"),
        ({"seeds": 0}, "at least 1"),
        ({"sample": True}, "the package has none"),
    ],
)
def test_a_mistake_is_an_ordinary_error_before_any_training(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        run(DIGITS, workdir=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_an_imported_file_brings_layers_rows_and_flags(own_file, tmp_path):
    main(DIGITS, ["--hidden_units", "5", own_file, "--limit=20", "--workdir=."])
    assert [r["row"] for r in records.read(tmp_path / "results.json")] == ["own/listed", "own/made"]
    nets = {str(dc.load(folder).net) for folder in tmp_path.glob("nets/*")}
    assert nets == {"10N", "DOUBLING-5N-10N"}


@pytest.mark.parametrize(("flag", "has_absls"), [("--help", False), ("--helpfull", True)])
def test_help_lists_our_flags_and_the_users(own_file, flag, has_absls, capsys):
    with pytest.raises(SystemExit):
        main(DIGITS, [own_file, flag])
        sys.exit()
    printed = capsys.readouterr().out
    assert "--sweep" in printed and "The width of the hidden layer." in printed
    assert ("pdb_post_mortem" in printed) == has_absls
    assert ".;" not in printed.partition("--workdir")[0]


def test_a_users_flag_cannot_hide_behind_ours(own_file, tmp_path):
    (tmp_path / "own_rows.py").write_text(FILE.replace("hidden_units", "epochs"))
    with pytest.raises(SystemExit, match="--epochs is a flag of every experiment"):
        main(DIGITS, [own_file])


def test_absls_own_flags_work(monkeypatch):
    debugged = []
    monkeypatch.setattr(pdb, "post_mortem", lambda: debugged.append(sys.exception()))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    main(DIGITS, ["--list"])
    assert logging.get_verbosity() == logging.WARNING
    with flagsaver.flagsaver(), pytest.raises(SystemExit, match="no row matches"):
        try:
            main(DIGITS, ["--rows=nothing", "--pdb_post_mortem", "--verbosity=0"])
        finally:
            assert logging.get_verbosity() == logging.INFO
    assert [type(error) for error in debugged] == [ValueError]


def test_a_misspelt_flag_gets_a_suggestion():
    with pytest.raises(SystemExit, match="Did you mean: seeds"):
        main(DIGITS, ["--seedz=2"])
