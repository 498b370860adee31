"""Tables of published beside measured errors."""

import statistics
from collections.abc import Sequence

from deepconv.table import Table
from experiments.harness import claims, records
from experiments.harness.records import Record
from experiments.harness.rows import Experiment, Row

HEADER = ("Row", "Published", "Measured", "Train", "Seeds", "Epochs", "Time", "Device", "Verdict")


def listing(rows: Sequence[Row], budget: str) -> Table:
    """Each row with its published errors and its size."""
    lines = []
    for row in rows:
        recipes = row.recipes(budget)
        size = (str(len(recipes)), str(max(r.epochs for r in recipes))) if recipes else ("", "")
        lines.append((row.name, published(row), percent(row.published_train_error), *size))
    return Table(("Row", "Published error (%)", "On the training set", "Nets", "Epochs"), lines)


def published(row: Row) -> str:
    """A row's published error, with its spread."""
    return percent(row.published_error, row.published_spread)


def line(record: Record, row: Row | None) -> tuple[str, ...]:
    """The cells of a measured row, under `HEADER`."""
    metrics = ", ".join(
        f"{name.replace('_', ' ')} {value:.3g}"
        for name, value in record["metrics"].items()
        if isinstance(value, float)
    )
    extras = [f" ({metrics})" * bool(metrics), " (second look)" * bool(_second_look(record, row))]
    epochs, time = str(record["epochs"]), _duration(record["seconds"])
    if first := record.get("pretraining"):
        epochs, time = f"{first['epochs']} + {epochs}", f"{_duration(first['seconds'])} + {time}"
    return (
        _name(record),
        percent(record["published_error"]),
        percent(record["test_error"], record["test_error_spread"]) + "".join(extras),
        percent(record["train_error"]),
        str(record["seeds"]),
        f"{record['nets']} x {epochs}" if record["nets"] > 1 else epochs,
        time + (", shared" if record["shared_device"] else ""),
        record["device"].removeprefix("NVIDIA ").removesuffix(" 80GB HBM3"),
        records.verdict(record),
    )


def markdown(experiment: Experiment, measured: Sequence[Record]) -> str:
    """The table of `measured`, with the data that it was measured on and others' figures."""
    rows = {row.name: row for row in experiment.rows}
    table = Table(HEADER, [line(record, rows.get(record["row"])) for record in measured])
    comparable = any(record["data"]["comparable"] for record in measured)
    below = notes(experiment, measured) + others(experiment) * comparable
    for budget in ("fast", "paper"):
        if verdicts := claims_table(experiment, measured, budget):
            below += f"\nThe talks' claims, at the {budget} budget:\n\n{verdicts}\n"
    return f"Errors in percent, on {data_labels(measured)}.\n\n{table}\n{below}"


def claims_table(
    experiment: Experiment, measured: Sequence[Record], budget: str, *, every: bool = False
) -> Table | None:
    """The verdicts on the claims that `measured` bears on, or on `every` one; None if none."""
    best = records.fullest(records.current(experiment, measured), budget)
    lines = [
        cells
        for claim in claims.CLAIMS
        if claim.experiment == experiment.name and (every or claim.is_measured(best))
        for cells in claim.lines(experiment, best)
    ]
    return Table(claims.HEADER, lines) if lines else None


def data_labels(measured: Sequence[Record]) -> str:
    """The data that some records were measured on."""
    return "; ".join(dict.fromkeys(record["data"]["label"] for record in measured))


def notes(experiment: Experiment, measured: Sequence[Record]) -> str:
    """The paragraphs under a table: second looks at the test set, tuning, and committees."""
    rows = {row.name: row for row in experiment.rows}
    looks = dict.fromkeys(_second_look(record, rows.get(record["row"])) for record in measured)
    return "".join(
        [f"\nSecond look at the test set: {look}\n" for look in looks if look]
        + [_tuning(record) for record in measured if "tuning" in record]
        + [_committee(record) for record in measured if "member_errors" in record["metrics"]]
    )


def _second_look(record: Record, row: Row | None) -> str:
    ours = record["budget"] == "fast" and not record["trial"] and record["data"]["comparable"]
    return row.second_look if row and ours else ""


def _tuning(record: Record) -> str:
    errors = ", ".join(f"`{change}` {error:.2f}" for change, error in record["tuning"].items())
    return f"\n`{record['row']}` took the best of these on validation data: {errors}.\n"


def _committee(record: Record) -> str:
    metrics = record["metrics"]
    alone, together = (
        ", ".join(percent(statistics.fmean(seeds)) for seeds in zip(*metrics[name], strict=True))
        for name in ("member_errors", "errors_by_size")
    )
    rejecting = metrics["error_after_rejecting"].items()
    return (
        f"\n`{' '.join(filter(None, [_name(record), record['trial']]))}`:\n\n"
        f"- Each member alone: {alone}.\n"
        f"- The first member, the first two, and so on: {together}.\n"
        "- After rejecting the least confident "
        f"{'; '.join(f'{share}: {error:.2f}' for share, error in rejecting)}.\n"
    )


def others(experiment: Experiment) -> str:
    """A list of the published errors that are only quoted."""
    quoted = "".join(f"- {who}: {error:.2f}\n" for who, error in experiment.others.items())
    return f"\nOther published errors:\n\n{quoted}" if quoted else ""


def _name(record: Record) -> str:
    return record["row"] + (" (paper)" if record["budget"] == "paper" else "")


def percent(value: float | None, spread: float | None = None) -> str:
    """An error with its spread, to two places."""
    if value is None:
        return ""
    return f"{value:.2f}" if spread is None else f"{value:.2f} ± {spread:.2f}"


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds > 200 else f"{seconds:.{int(seconds < 10)}f} s"
