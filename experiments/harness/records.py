"""Measured rows, as they stand in `results.json` and in `results/`."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import filelock

from deepconv import files, settings
from experiments.harness.rows import Row

Record = dict[str, Any]
FORMAT_VERSION = 1


def read(path: Path) -> list[Record]:
    """The records of a file; none if there is no such file."""
    records = files.read_json(path) if path.exists() else []
    if not isinstance(records, list) or not all(
        isinstance(record, dict) and record.get("format_version") == FORMAT_VERSION
        for record in records
    ):
        raise ValueError(f"{path} is not a results file of this deepconv; choose another folder")
    return records


def merge(path: Path, new: Iterable[Record]) -> list[Record]:
    """Adds records to a file, and returns all that it then holds.

    A record replaces only one of the same row, budget, trial, data and platform, and never one
    that measured the same recipes with more seeds.
    """
    with filelock.FileLock(path.with_name(f".{path.name}.lock")):  # for jobs that share a folder
        slots = {_slot(record): record for record in read(path)}
        for record in new:
            old = slots.get(_slot(record))
            if not old or old["identity"] != record["identity"] or old["seeds"] <= record["seeds"]:
                slots[_slot(record)] = record
        files.write_json(path, list(slots.values()))
    return list(slots.values())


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
        target = record["target"]
        return (
            "" if target is None else f"target {target:g} {'met' if error <= target else 'missed'}"
        )
    margin = 2 * math.sqrt(published * (100 - published) / record["data"]["test_size"])
    if error > published + margin:
        return "short"
    if record["budget"] == "fast":
        return "matched with our recipe"
    return "reproduced" if record["data"]["official"] else "matched on a copy"


def recipes_hash(row: Row, budget: str) -> str:
    """A short hash of a row's recipes, by which a record is known to be out of date."""
    recipes = filter(None, (*row.recipes(budget), row.pretrain))
    return settings.digest([recipe.describe() for recipe in recipes])


def _slot(record: Record) -> tuple[str, ...]:
    return *(record[key] for key in ("row", "budget", "trial", "platform")), record["data"]["hash"]
