"""The command line of every experiment."""

import dataclasses
import sys
import warnings
from pathlib import Path
from typing import Any

import jax
from absl import flags

import deepconv as dc
from deepconv import files
from deepconv.training.distributed import cluster
from experiments.harness import console, figures, records, report, runner
from experiments.harness.jobs import job_for
from experiments.harness.request import Request
from experiments.harness.rows import Experiment, Row


def _define(experiment: Experiment) -> flags.FlagValues:
    """The flags, in a set of their own, so that experiments can be imported together."""
    given = flags.FlagValues()
    own: dict[str, Any] = {"flag_values": given, "module_name": __name__}
    count = {"lower_bound": 1, **own}
    flags.DEFINE_bool("list", False, "Print the rows with their published errors, and stop.", **own)
    flags.DEFINE_list("rows", None, f"Globs of rows. By default {experiment.headline}.", **own)
    flags.DEFINE_enum(
        "budget", "fast", ["fast", "paper"], "Our short recipe, or the published one.", **own
    )
    flags.DEFINE_integer("seeds", 1, "How many times to run each row.", **count)
    flags.DEFINE_integer("epochs", None, "Stretch or shrink every recipe to this length.", **count)
    flags.DEFINE_integer("limit", None, "Cap the training and the test examples.", **count)
    flags.DEFINE_multi_string(
        "set", [], "Change one thing in every recipe, as in --set=optimizer.rate=0.02.", **own
    )
    flags.DEFINE_bool("validate", False, "Score a tenth of the training set, held out.", **own)
    flags.DEFINE_integer(
        "devices", None, "By default every accelerator. On a CPU, makes virtual devices.", **count
    )
    flags.DEFINE_integer("per_device", 1, "Nets of one recipe that share a GPU at once.", **count)
    flags.DEFINE_string("data", None, "Another copy of the data set, such as tfds:mnist.", **own)
    flags.DEFINE_string("data_dir", None, "By default $DEEPCONV_DATA, else your cache.", **own)
    flags.DEFINE_string("workdir", f"runs/{experiment.name}", "For nets, results, figures.", **own)
    flags.DEFINE_float("minutes", None, "Checkpoint and stop after about this long.", **own)
    flags.DEFINE_bool("shared", False, "Record that other jobs used the device too.", **own)
    flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, for many machines.", **own)
    flags.DEFINE_integer("processes", None, "How many processes join the coordinator.", **count)
    flags.DEFINE_integer("rank", None, "This process's number, from 0.", lower_bound=0, **own)
    flags.DEFINE_bool("help", False, "Print this text.", short_name="h", **own)
    if experiment.sample:
        flags.DEFINE_bool("sample", False, "Train on the examples in the package.", **own)
    return given


def main(experiment: Experiment, arguments: list[str] | None = None) -> None:
    """Runs `experiment` as the command line asks. A mistake is one line and a non-zero exit."""
    given = _define(experiment)
    console.escape_missing_letters()
    try:
        _, *stray = given(["", *(sys.argv[1:] if arguments is None else arguments)])
        if stray:
            raise ValueError(f"unexpected {stray[0]!r}; rows are chosen with --rows={stray[0]}")
        if given["rows"].present and not any(given.rows):
            raise ValueError("--rows is empty; name rows, as --list shows them, or leave it out")
        if given.help:
            print(f"usage: {console.program()} [flags]\n\n{experiment.title}:")
            print("trains the talks' rows, and prints measured beside published errors.")
            print(given.module_help(__name__).split(":", 1)[1])
        elif given.list:
            print(report.listing(experiment.select(given.rows or ["*"]), given.budget))
            print(report.others(experiment), end="")
        else:
            with warnings.catch_warnings():
                warnings.showwarning = lambda text, *_: print(f"warning: {text}", file=sys.stderr)
                _run(experiment, given)
    except (flags.Error, ValueError, OSError, FloatingPointError, ModuleNotFoundError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes.")


def _run(experiment: Experiment, given: flags.FlagValues) -> None:
    rows, data = _chosen(experiment, given)
    if without := [row.name for row in rows if not row.recipes(given.budget)]:
        if len(without) == len(rows):
            raise ValueError(f"no published recipe for {', '.join(without)}; use --budget=fast")
        print(f"Left out, with no published recipe: {', '.join(without)}")
    cluster.join(given.coordinator, given.processes, given.rank, given.devices)
    dc.use_compilation_cache()
    asked = {f.name: given[f.name].value for f in dataclasses.fields(Request) if f.name in given}
    asked |= {"workdir": Path(given.workdir).expanduser(), "data": data}
    request = Request(**asked)
    rows = [row for row in rows if row.name not in without]
    if request.budget == "paper":
        for note in dict.fromkeys(row.reconstructed for row in rows if row.reconstructed):
            console.say(f"Reconstructed: {note}")
    measured = runner.run([job_for(experiment, row, request) for row in rows], request)
    if measured and jax.process_index() == 0:
        _report(experiment, measured, request)


def _chosen(experiment: Experiment, given: flags.FlagValues) -> tuple[list[Row], str | None]:
    """The rows to run, and the data to run them on if it is not their own."""
    if experiment.sample and given.sample:
        if given.data:
            raise ValueError("--sample and --data both choose the data; give one of them")
        if given.rows:
            return experiment.select(given.rows), str(experiment.sample.data)
        return [experiment.sample], None
    rows = experiment.select(given.rows or experiment.headline.split(","))
    if given.data and len(sets := {str(row.data or experiment.data) for row in rows}) > 1:
        raise ValueError(
            f"--data replaces one data set, but these rows use {', '.join(sorted(sets))};"
            " choose those of one with --rows"
        )
    return rows, given.data


def _report(experiment: Experiment, measured: list[records.Record], request: Request) -> None:
    def kind(record: records.Record) -> tuple[Any, ...]:
        return record["experiment"], record["budget"], record["trial"], record["data"]["comparable"]

    everything = records.read(request.results)
    text = report.markdown(experiment, everything)
    files.write_bytes(request.workdir / "results.md", text.encode())
    alike = [record for record in everything if kind(record) == kind(measured[0])]
    figures.draw_tables(experiment, alike + measured, request.workdir / "figures", request.suffix)
    print(f"\n{report.markdown(experiment, measured)}\nResults and figures: {request.workdir}")
