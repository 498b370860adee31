"""Which rows the campaign measures, in what order, and which of them `results/` still lacks."""

import fnmatch
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from experiments.harness import Experiment, collection, records, talks


class Batch(NamedTuple):
    """Rows of one experiment, as `--rows` names them, with a budget and a number of seeds."""

    experiment: str
    rows: str
    budget: str = "fast"
    seeds: int = 1

    def __str__(self) -> str:
        return " ".join(map(str, self))

    def matches(self, globs: Iterable[str]) -> bool:
        """Whether its printed line matches any of them."""
        return any(fnmatch.fnmatch(str(self), glob) for glob in globs)


_MAIN = [
    Batch("cifar10", "pooling/*,train-test/*", "paper"),
    Batch("cifar10", "pooling/*", seeds=3),
    Batch("mnist", "pooling/*", seeds=3),
    Batch("cifar10", "pool-size/*,maps/*,committee/8"),
    Batch("mnist", "depth/*,dropconnect/relu-*", seeds=3),
    Batch("mnist", "depth/20M-60M", "paper"),
    Batch("mnist", "columns/W18,columns/W20"),
    Batch("norb", "preprocessing/*", seeds=3),
    Batch("norb", "committee/5"),
]


def main(root: Path) -> list[Batch]:
    """The talks' main rows, and then any row in `results/` whose recipe has changed since."""
    changed = []
    for name, experiment in collection.every_experiment().items():
        stored, rows = collection.stored(experiment, root), {row.name for row in experiment.rows}
        current = records.current(experiment, stored)
        for budget in ("fast", "paper"):
            changed += [
                Batch(name, row, budget, record["seeds"])
                for row, record in records.fullest(stored, budget).items()
                if row in rows and record not in current
            ]
    return _MAIN + changed


def more() -> list[Batch]:
    """Five seeds of the talks' tables, then their published recipes, then every other row."""
    tables = [Batch(table.experiment, table.rows) for table in talks.TABLES]
    others = [Batch(name, "*") for name in collection.every_experiment()]
    return [
        *(batch._replace(seeds=5) for batch in tables),
        *(batch._replace(budget="paper") for batch in tables),
        *others,
        *(batch._replace(seeds=5) for batch in others),
    ]


def finished(experiment: Experiment, root: Path) -> list[records.Record]:
    """The records in `results/` that count: those that kept each example's result."""
    return [record for record in collection.committed(experiment, root) if "examples" in record]


def missing(wanted: Iterable[Batch], root: Path) -> Iterator[Batch]:
    """What `results/` lacks of `wanted`, as a batch for each set of rows that share their nets."""
    everything = collection.every_experiment()
    seeds_had = {
        (name, row, budget): record["seeds"]
        for name, experiment in everything.items()
        for budget in ("fast", "paper")
        for row, record in records.fullest(finished(experiment, root), budget).items()
    }
    for batch in wanted:
        sharing: dict[object, list[str]] = {}
        for row in everything[batch.experiment].select(batch.rows.split(",")):
            key, recipes = (batch.experiment, row.name, batch.budget), row.recipes(batch.budget)
            if recipes and seeds_had.get(key, 0) < batch.seeds:
                seeds_had[key] = batch.seeds
                nets = recipes, row.data, row.train_size, row.pretrain, row.teachers
                sharing.setdefault(nets, []).append(row.name)
        for names in sharing.values():
            yield batch._replace(rows=",".join(names))
