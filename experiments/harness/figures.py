"""The talks' figures: of one row from its nets, and of one table from its records."""

import collections
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jax

import deepconv as dc
from experiments.harness import records
from experiments.harness.evidence import Evidence
from experiments.harness.jobs import Job
from experiments.harness.records import Record
from experiments.harness.rows import Experiment, Row
from experiments.harness.talks import TalkTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLES = 14
RECIPE_NAMES = {"fast": "our recipe", "paper": "published recipe"}
SWEEP_AXES = {
    "pool-size": "Side of the pooling window",
    "reduced": "Training examples",
    "pretraining": "Labels",
}


def _distortions(job: Job, model: dc.Committee, _: dc.Evaluation) -> "Figure":
    images = job.train.limit(SAMPLES).images[:]
    return dc.plots.distortions(jax.random.key(0), job.members[0].recipe.distort, images)


def _preprocessed(job: Job, model: dc.Committee, _: dc.Evaluation) -> "Figure":
    views = {
        ", ".join(type(step).__name__ for step in each.preprocess) or "Original": each.preprocess
        for each in model.members
    }
    return dc.plots.preprocessed(views, job.test.limit(SAMPLES).images[:])


OF_A_ROW: dict[str, Callable[[Job, dc.Committee, dc.Evaluation], "Figure"]] = {
    "filters": lambda job, model, result: dc.plots.filters(model.members[0]),
    "distortions": _distortions,
    "preprocessed": _preprocessed,
    "mistakes": lambda job, model, result: dc.plots.mistakes(result, job.test.images),
    "confusion": lambda job, model, result: dc.plots.confusion(result),
    "committee": lambda job, model, result: dc.plots.committee(result),
    "overlays": lambda job, model, result: dc.plots.overlays(model, job.test),
    "rejection": lambda job, model, result: dc.plots.rejection(result),
    "unpooling": lambda job, model, result: dc.plots.unpooling(
        jax.random.key(0), model, job.test.images[1]
    ),
}


def file_name(row: Row, figure: str, suffix: str = "") -> str:
    """Such as "pooling-stochastic-filters.png"."""
    return f"{row.name.replace('/', '-')}-{figure}{suffix}.png"


def draw_row(job: Job, model: dc.Committee, result: dc.Evaluation) -> None:
    """Writes the figures that the job's row names, from its first seed."""
    for name in job.row.figures:
        path = job.request.workdir / "figures" / file_name(job.row, name, job.request.suffix)
        try:
            save(OF_A_ROW[name](job, model, result), path)
        except Exception as error:  # a figure may not suit a changed net, and other rows must go on
            path.unlink(missing_ok=True)
            warnings.warn(f"{job.row.name} has no {name} figure: {error}", stacklevel=1)


def draw_tables(
    experiment: Experiment,
    measured: Sequence[Record],
    folder: Path,
    suffix: str = "",
    scored_on: str = "test",
) -> None:
    """Writes the convergence and sweep figures of the tables that have records."""
    tables: dict[str, list[tuple[Row, Record]]] = collections.defaultdict(list)
    by_name = {record["row"]: record for record in measured}
    for row in (*experiment.rows, experiment.sample):
        if row and row.name in by_name:
            tables[row.table].append((row, by_name[row.name]))
    for table, pairs in tables.items():
        curves = {row.name: _history(r) for row, r in pairs if "curve" in r["metrics"]}
        if curves:
            figure = dc.plots.curves(curves, held_out=scored_on)
            save(figure, folder / f"{table}-convergence{suffix}.png")
        if table in SWEEP_AXES and len({row.sweep[1] for row, _ in pairs if row.sweep}) > 1:
            save(_sweep(table, pairs, scored_on), folder / f"{table}-sweep{suffix}.png")


def draw_beside_published(
    table: TalkTable, experiment: Experiment, measured: Sequence[Record], folder: Path
) -> None:
    """Writes the figure of one of the talks' tables, or removes it if none of its rows is run."""
    rows = experiment.select(table.rows.split(","))
    series: dict[str, dict[str, tuple[float, float, float]]] = {}
    for budget, name in RECIPE_NAMES.items():
        best, series[name] = records.fullest(measured, budget), {}
        for row in (row for row in rows if row.name in best):
            evidence = Evidence.of(best[row.name], row.published_spread)
            series[name][row.name] = evidence.error, *evidence.interval
    if not any(series.values()):
        (folder / table.file_name).unlink(missing_ok=True)
        return
    published = {row.name: row.published_error for row in rows if row.published_error is not None}
    figure = dc.plots.intervals(series, published=published, title=table.title)
    save(figure, folder / table.file_name)


def _history(record: Record) -> list[dict[str, float]]:
    curve = record["metrics"]["curve"]
    lines = zip(*(map(float, text.split()) for text in curve.values()), strict=True)
    return [
        {"epoch": epoch, **dict(zip(curve, line, strict=True))}
        for epoch, line in enumerate(lines, 1)
    ]


def _sweep(table: str, pairs: list[tuple[Row, Record]], scored_on: str) -> "Figure":
    measured: dict[str, dict[float, float]] = collections.defaultdict(dict)
    published: dict[str, dict[float, float]] = collections.defaultdict(dict)
    for row, record in pairs:
        if row.sweep:
            series, position = row.sweep
            measured[series][position] = record["test_error"]
            if record["published_error"] is not None:
                published[series][position] = record["published_error"]
    return dc.plots.sweep(
        measured,
        published=published,
        x_label=SWEEP_AXES[table],
        log_x=table != "pool-size",
        held_out=scored_on,
    )


def save(figure: "Figure", path: Path) -> None:
    """Writes a figure, and makes its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
