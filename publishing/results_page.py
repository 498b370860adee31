"""The generated blocks of the results page and the README, from `results/`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from deepconv.table import Table
from experiments.harness import collection, figures, records, report, talks
from experiments.harness.records import Record
from experiments.harness.rows import Experiment, Row
from publishing.markdown import folded

PAGE = Path("docs/results.md")
FIGURES = Path("docs/figures")
TALK_FIGURES = FIGURES / "talks"

_HEADLINES = {
    "cifar10": ("pooling/stochastic", "maps/300M-translated", "committee/8", "records/best"),
    "mnist": ("committee/35",),
    "traffic_signs": ("committee/25", "records/best"),
    "norb": ("preprocessing/translated-hat",),
}

Measured = Sequence[tuple[Experiment, Sequence[Record]]]


def blocks(root: Path) -> dict[Path, dict[str, str]]:
    """The text of each block of each page, given the files in `results/`."""
    everything = collection.every_experiment().values()
    measured = [(each, collection.committed(each, root)) for each in everything]
    sections = [_talk_figures(root), _claims(measured)]
    sections += [_section(experiment, found, root) for experiment, found in measured]
    headlines = {"headlines": _headlines(measured)}
    return {PAGE: {"results": "\n".join(sections)}, Path("README.md"): headlines}


def _headlines(measured: Measured) -> str:
    """The rows that are reproduced with a published recipe, and then a few with our own."""
    reproduced = [
        (record, row)
        for experiment, found in measured
        for record, row in _fullest(experiment.rows, found, "paper")
        if records.verdict(record) == "reproduced"
    ]
    ours = [
        pair
        for experiment, found in measured
        for pair in _fullest(experiment.select(_HEADLINES.get(experiment.name, ())), found, "fast")
    ]
    lines = []
    for record, row in (*reproduced, *ours):
        if row.test_pooling is None:  # the others only score the same nets again
            cells = dict(zip(report.HEADER, report.line(record, row), strict=True))
            shown = (cells[key] for key in ("Published", "Measured", "Seeds", "Device"))
            recipe = "published" if record["budget"] == "paper" else "ours"
            lines.append((record["data"]["label"], f"`{row.name}`", recipe, *shown))
    header = "Data", "Row", "Recipe", "Published error (%)", "Measured", "Seeds", "Device"
    run = [record for _, found in measured for record in records.fullest(found, "paper").values()]
    trainings = {(record["recipes"], record["data"]["hash"]) for record in run}
    tally = (
        f"Rows run with a paper's own long recipe: {len(run)}, of which {len(reproduced)}"
        f" reproduce.\nRows that differ only at test time share their nets, so the number of"
        f" recipes trained is {len(trainings)}."
    )
    none = "No row has been run with a paper's own long recipe yet."
    return f"{Table(header, lines)}\n\n{tally if run else none}\n"


def _fullest(rows: Sequence[Row], found: Sequence[Record], budget: str) -> list[tuple[Record, Row]]:
    best = records.fullest(found, budget)
    return [(best[row.name], row) for row in rows if row.name in best]


def _talk_figures(root: Path) -> str:
    paths = {table.title: root / TALK_FIGURES / table.file_name for table in talks.TABLES}
    parts = ["## The talks' tables\n"]
    parts += [_image(path, root, title) for title, path in paths.items() if path.exists()]
    if missing := [f"- {title}" for title, path in paths.items() if not path.exists()]:
        parts.append(
            folded(f"Tables not run on their full data: {len(missing)}", "\n".join(missing))
        )
    return "\n".join(parts)


def _claims(measured: Measured) -> str:
    parts = ["## The talks' claims\n"]
    for experiment, found in measured:
        for budget, recipe in figures.RECIPE_NAMES.items():
            if table := report.claims_table(experiment, found, budget, every=budget == "fast"):
                parts.append(f"### {experiment.title}, {recipe}\n\n{table}\n")
    return "\n".join(parts)


def _section(experiment: Experiment, measured: Sequence[Record], root: Path) -> str:
    labels = report.data_labels(measured)
    parts = [f"## {experiment.title}\n", f"Measured on {labels}.\n" if labels else ""]
    parts.append(report.others(experiment).lstrip())
    images = sorted((root / FIGURES / experiment.name).glob("*.png"))
    for table in experiment.tables:
        rows = experiment.select([table])
        own = [record for record in measured if record["row"].startswith(f"{table}/")]
        parts.append(
            f"### {table}\n\n`python -m experiments.{experiment.name} --rows='{table}/*'`\n"
        )
        if own:
            lines = [line for row in rows for line in _lines(row, own)]
            parts.append(f"{Table(report.HEADER, lines)}\n")
        parts += [report.notes(experiment, own).lstrip(), _not_run(rows, own)]
        parts += [_image(path, root) for path in images if path.name.startswith(f"{table}-")]
    return "\n".join(filter(None, parts))


def _lines(row: Row, measured: Sequence[Record]) -> Iterator[tuple[str, ...]]:
    found = [record for record in measured if record["row"] == row.name]
    for record in sorted(found, key=lambda r: (r["trial"], r["budget"], r["platform"])):
        name, published, *rest = report.line(record, row)
        yield name, published and report.published(row), *rest


def _not_run(rows: Sequence[Row], measured: Sequence[Record]) -> str:
    """A trial or a sample is no run of a row that has a published error."""
    tried = {record["row"] for record in measured}
    run = {*records.fullest(measured, "fast"), *records.fullest(measured, "paper")}
    lines = [
        (row.name, report.published(row))
        for row in rows
        if row.name not in (tried if row.published_error is None else run)
    ]
    table = Table(("Row", "Published"), lines)
    return folded(f"Rows not run: {len(lines)}", str(table)) if lines else ""


def _image(path: Path, root: Path, title: str = "") -> str:
    address = path.relative_to(root / PAGE.parent).as_posix()
    return f"![{title or path.stem.replace('-', ' ')}]({address})\n"
