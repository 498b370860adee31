"""All experiments together, and their committed results."""

import importlib
import pkgutil
from pathlib import Path

import experiments
from experiments.harness import records
from experiments.harness.records import Record
from experiments.harness.rows import Experiment, Row

RESULTS = Path("results")
_FIRST = ("cifar10", "mnist", "traffic_signs", "norb")


def every_experiment() -> dict[str, Experiment]:
    """The `EXPERIMENT` of each module that has one, the talks' four main tables first."""
    names = [module.name for module in pkgutil.iter_modules(experiments.__path__)]
    modules = [
        importlib.import_module(f"experiments.{n}") for n in dict.fromkeys([*_FIRST, *names])
    ]
    return {m.EXPERIMENT.name: m.EXPERIMENT for m in modules if hasattr(m, "EXPERIMENT")}


def committed(experiment: Experiment, root: Path) -> list[Record]:
    """The records of `experiment` in the project at `root`, beside today's figures to reach."""
    rows = {row.name: row for row in experiment.rows}
    found = records.read(root / RESULTS / f"{experiment.name}.json")
    for record in found:
        if row := rows.get(record["row"]):
            record["published_error"] = (
                row.published_error if record["data"]["comparable"] else None
            )
            record["target"] = row.target
    return found


def is_current(record: Record, row: Row) -> bool:
    """Whether `record` measured the recipes that `row` has today."""
    written = records.recipes_hash(row, record["budget"])
    return record["row"] == row.name and record["recipes"] == written
