"""All experiments together, and their committed results."""

import importlib
import pkgutil
from pathlib import Path

import experiments
from experiments.harness import records
from experiments.harness.records import Record
from experiments.harness.rows import Experiment

RESULTS = Path("results")
_FIRST = ("cifar10", "mnist", "traffic_signs", "norb")


def every_experiment() -> dict[str, Experiment]:
    """The `EXPERIMENT` of each module that has one, the talks' four main tables first."""
    names = [module.name for module in pkgutil.iter_modules(experiments.__path__)]
    modules = [
        importlib.import_module(f"experiments.{n}") for n in dict.fromkeys([*_FIRST, *names])
    ]
    return {m.EXPERIMENT.name: m.EXPERIMENT for m in modules if hasattr(m, "EXPERIMENT")}


def stored(experiment: Experiment, root: Path) -> list[Record]:
    """Every record of `experiment` in the project at `root`."""
    return records.read(path(experiment, root))


def path(experiment: Experiment, root: Path) -> Path:
    """The file that holds them."""
    return root / RESULTS / f"{experiment.name}.json"


def committed(experiment: Experiment, root: Path) -> list[Record]:
    """Those that measure today's recipes, beside today's published errors."""
    published = {row.name: row.published_error for row in experiment.rows}
    return [
        record | {"published_error": published[record["row"]]}
        if record["data"]["comparable"]
        else record
        for record in records.current(experiment, stored(experiment, root))
    ]
