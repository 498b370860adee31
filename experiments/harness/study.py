"""Runs rows or a sweep, from Python as from the command line, and writes the reports."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from deepconv import files, settings
from experiments.harness import figures, records, report, runner, sweeps
from experiments.harness.console import say
from experiments.harness.jobs import job_for
from experiments.harness.request import Request
from experiments.harness.results import Results
from experiments.harness.rows import Experiment, Row


def run(
    experiment: Experiment,
    rows: str | Row | Sequence[str | Row] | None = None,
    *,
    set: Mapping[str, Any] | Sequence[str] = (),
    sweep: Mapping[str, Sequence[Any]] | Sequence[str] = (),
    validate: bool | None = None,
    sample: bool = False,
    workdir: str | Path | None = None,
    **options: Any,
) -> Results:
    """Trains and scores rows, as the experiment's command does. The same call resumes.

    Args:
        experiment: Such as `experiments.mnist.EXPERIMENT`.
        rows: Globs of its rows, or rows of your own. By default its headline.
        set: Changes to every recipe: `{"optimizer.rate": 0.02}`, or `["optimizer.rate=0.02"]`.
        sweep: The values to try for each setting: `{"optimizer.rate": [0.01, 0.02]}`, or
            `["optimizer.rate=0.01,0.02"]`. Several settings make a grid.
        validate: Whether to score held-out training examples, and not the test set. By default a
            sweep does.
        sample: Whether to use the examples in the package, if the experiment has any.
        workdir: For nets, results and figures; by default `runs/NAME`.
        **options: The flags `seeds`, `budget`, `epochs`, `limit`, `again`, `data`, `data_dir`,
            `devices`, `per_device`, `minutes` and `shared`.

    Raises:
        ValueError: If a row or a setting is unknown or does not fit, or if the workdir holds
            nets that other code has trained.
        FloatingPointError: If training diverges, unless at a point of a sweep.
    """
    if isinstance(set, Mapping):
        set = [f"{name}={value}" for name, value in set.items()]
    if isinstance(sweep, Mapping):
        sweep = [f"{name}={_listed(values)}" for name, values in sweep.items()]
    request = Request(
        Path(workdir or f"runs/{experiment.name}").expanduser(),
        set=_several(set),
        sweep=_several(sweep),
        validate=bool(sweep) if validate is None else validate,
        **options,
    )
    wanted = _several(rows or ())
    experiment = experiment.with_rows([row for row in wanted if isinstance(row, Row)])
    if sample:
        if not experiment.sample or request.data:
            cause = "--data chooses the data too" if request.data else "the package has none"
            raise ValueError(f"--sample does not apply to {experiment.name}: {cause}")
        request = dataclasses.replace(request, data=experiment.sample.data if wanted else None)
        wanted = wanted or [experiment.sample]
    points = sweeps.points(_chosen(experiment, wanted, request), request)
    named = {" ".join([row.name, *point]): (row, point) for row, point in points}
    jobs = {
        name: job_for(experiment, row, sweeps.at(request, point))
        for name, (row, point) in named.items()
    }
    measured, diverged = runner.run(jobs, request)
    results = Results(
        {name: each.record for name, each in measured.items()},
        {name: each.models for name, each in measured.items()},
        {name: jobs[name].test for name in measured},
        "validation" if request.validate else "test",
        min(measured, key=lambda name: bool(named[name][1]), default=""),
        diverged,
    )
    if measured and jax.process_index() == 0:
        _write_reports(experiment, results, request)
    return results


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Row) else list(given)


def _listed(values: Sequence[Any]) -> str:
    return ",".join(map(str, _several(values)))


def _chosen(experiment: Experiment, wanted: list[str | Row], request: Request) -> list[Row]:
    """The rows to run: each once, and only those with a recipe for the budget."""
    rows: dict[str, Row] = {}
    for each in wanted or [experiment.headline]:
        found = [each] if isinstance(each, Row) else experiment.select(each.split(","))
        rows |= {row.name: row for row in found}
    if request.data and len(sets := {str(r.data or experiment.data) for r in rows.values()}) > 1:
        raise ValueError(
            f"--data replaces one data set, but these rows use {', '.join(sorted(sets))};"
            " choose those of one with --rows"
        )
    chosen = [row for row in rows.values() if row.recipes(request.budget)]
    without = ", ".join(name for name, row in rows.items() if not row.recipes(request.budget))
    if not chosen:
        raise ValueError(f"no published recipe for {without}; use --budget=fast")
    if without:
        say(f"Left out, with no published recipe: {without}")
    if request.budget == "paper":
        for note in dict.fromkeys(row.reconstructed for row in chosen if row.reconstructed):
            say(f"Reconstructed: {note}")
    return chosen


def _write_reports(experiment: Experiment, results: Results, request: Request) -> None:
    def kind(record: records.Record) -> tuple[Any, ...]:
        return record["budget"], record["trial"], record["data"]["comparable"]

    everything, folder = records.read(request.results), request.workdir / "figures"
    text = report.markdown(experiment, everything)
    files.write_bytes(request.workdir / "results.md", text.encode())
    if request.sweep:
        name = f"sweep-{settings.digest([*results.by_name, request.suffix])[:6]}"
        table, figure = request.workdir / f"{name}.md", folder / f"{name}.png"
        text = f"Trained with `{request.trial}`.\n\n" * bool(request.trial) + f"{results.table}\n"
        files.write_bytes(table, text.encode())
        figures.save(results.figure, figure)
        say(f"The sweep's table is {table}, and its figure {figure}.")
    else:
        alike = [record for record in everything if kind(record) == kind(results.records[0])]
        figures.draw_tables(
            experiment, alike + results.records, folder, request.suffix, results.scored_on
        )
