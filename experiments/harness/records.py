"""Measured rows, as they stand in `results.json` and in `results/`."""

import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import filelock

from deepconv import files, settings
from experiments.harness.rows import Experiment, Row

Record = dict[str, Any]
FORMAT_VERSION = 1
_BY_SEED = (
    "test_errors",
    "train_error",
    "metrics",
    "examples",
    "seconds",
    "pretraining",
    "seed_commits",
)


def read(path: Path, experiment: str | None = None) -> list[Record]:
    """The records of a file; none if there is no such file. All must be of any `experiment`."""
    records = files.read_json(path) if path.exists() else []
    if not isinstance(records, list) or not all(
        isinstance(record, dict) and record.get("format_version") == FORMAT_VERSION
        for record in records
    ):
        raise ValueError(f"{path} is not a results file of this deepconv; choose another folder")
    if experiment and (others := {record["experiment"] for record in records} - {experiment}):
        raise ValueError(
            f"{path} has results of {', '.join(sorted(others))}; give {experiment} another"
            " workdir. Any nets that you move into that one are used again"
        )
    return records


def merge(path: Path, new: Sequence[Record]) -> list[Record]:
    """Adds records of one experiment to its file, and returns all that it then holds.

    A record replaces the one of the same row, budget, trial, data and platform, unless that
    measured the same recipes more fully. It also removes the row's records of other recipes, and
    of data that has been rewritten since.
    """
    with _lock(path):
        known = read(path, new[0]["experiment"] if new else None)
        slots = {_slot(record): record for record in known}
        for record in new:
            old = slots.get(_slot(record))
            if not old or old["identity"] != record["identity"] or _weight(old) <= _weight(record):
                slots[_slot(record)] = record
            slots = {slot: kept for slot, kept in slots.items() if not _outdates(record, kept)}
        files.write_json(path, list(slots.values()))
    return list(slots.values())


def remove(path: Path, headings: Sequence[Record]) -> None:
    """Takes out of a file the records that have all the fields of any of `headings`."""
    with _lock(path):
        kept = [r for r in read(path) if not any(each.items() <= r.items() for each in headings)]
        files.write_json(path, kept)


def joined(earlier: Record, later: Record) -> Record:
    """One record of the seeds of both, which measured the same thing on the same device."""
    seeds = earlier["seeds"], later["seeds"]

    def join(first: Any, second: Any) -> Any:
        """Lists have an entry for each seed, and floats are means. The rest is seed 0's."""
        if isinstance(first, dict):
            return {key: join(value, second.get(key, value)) for key, value in first.items()}
        if isinstance(first, float):
            return statistics.fmean((first, second), seeds)
        return first + second if isinstance(first, list) else first

    record = later | {name: join(earlier[name], later[name]) for name in _BY_SEED}
    return record | {
        "seeds": sum(seeds),
        "test_error": statistics.fmean(record["test_errors"]),
        "test_error_spread": statistics.stdev(record["test_errors"]),
        "compile_seconds": earlier["compile_seconds"] + later["compile_seconds"],
        "images_per_second": later["images_per_second"] * later["seconds"] / record["seconds"],
        "shared_device": earlier["shared_device"] or later["shared_device"],
    }


def current(experiment: Experiment, found: Iterable[Record]) -> list[Record]:
    """Those of `found` that measured a row of `experiment` with the recipes that it has today."""
    rows = {row.name: row for row in experiment.rows}
    return [
        record
        for record in found
        if record["experiment"] == experiment.name
        and record["row"] in rows
        and record["recipes"] == recipes_hash(rows[record["row"]], record["budget"])
    ]


def fullest(found: Iterable[Record], budget: str) -> dict[str, Record]:
    """For each row, the record with the most seeds among those that are no trial or sample."""
    usable = [r for r in found if r["budget"] == budget and not r["trial"]]
    return {r["row"]: r for r in sorted(usable, key=_weight) if r["data"]["comparable"]}


def verdict(record: Record) -> str:
    """How a record stands to the published figure.

    A row is matched if its error is at most the published one plus two binomial standard errors.
    """
    if record["trial"]:
        return f"trial: {record['trial']}"
    if not record["data"]["comparable"]:
        return "not comparable with published errors"
    published, error = record["published_error"], record["test_error"]
    if published is None:
        return ""
    margin = 2 * math.sqrt(published * (100 - published) / record["data"]["test_size"])
    if error > published + margin:
        return "short"
    if record["budget"] == "fast":
        return "matched with our recipe"
    return "reproduced" if record["data"]["official"] else "matched on a copy"


def recipes_hash(row: Row, budget: str) -> str:
    """A short hash of a row's recipes, by which a record is known to be out of date."""
    recipes = filter(None, (*row.recipes(budget), row.pretrain, *row.teachers))
    tuning = row.tuning if budget == "fast" else ()
    return settings.digest([*(recipe.describe() for recipe in recipes), *tuning])


def _lock(path: Path) -> filelock.BaseFileLock:
    """For commands that share a folder."""
    return filelock.FileLock(path.with_name(f".{path.name}.lock"))


def _weight(record: Record) -> tuple[int, bool]:
    return record["seeds"], "examples" in record


def _outdates(new: Record, old: Record) -> bool:
    same_row = all(new[key] == old[key] for key in ("experiment", "row", "budget", "trial"))
    one_source = new["platform"] == old["platform"] and new["data"]["label"] == old["data"]["label"]
    rewritten = one_source and new["data"]["hash"] != old["data"]["hash"]
    return same_row and (new["recipes"] != old["recipes"] or rewritten)


def _slot(record: Record) -> tuple[str, ...]:
    return *(record[key] for key in ("row", "budget", "trial", "platform")), record["data"]["hash"]
