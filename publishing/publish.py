"""Merges finished runs into `results/`, and rewrites the results page from it.

python -m publishing.publish runs/cifar10 runs/mnist
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from deepconv import files
from experiments.harness import Experiment, collection, figures, records, talks
from publishing import pages
from publishing.results_page import FIGURES, TALK_FIGURES


def merge(workdir: Path, root: Path, *, trials: bool = False) -> None:
    """Adds the rows of `workdir` that measure today's recipes, with their figures."""
    found = records.read(workdir / "results.json")
    for name, experiment in collection.every_experiment().items():
        current, new = records.current(experiment, found), []
        before = collection.stored(experiment, root)
        for record in (record for record in found if record["experiment"] == name):
            if record not in current:
                print(f"Left out {name} {record['row']}: no row has its recipe today.")
            elif record["trial"] and not trials:
                print(f"Left out {name} {record['row']} {record['trial']}: a trial needs --trials.")
            elif record not in before:
                new.append(record)
        if not new:
            continue
        merged = records.merge(collection.path(experiment, root), new)
        shown = [r["row"] for r in new if r in merged and r["budget"] == "fast" and not r["trial"]]
        for row in experiment.select(shown):
            for figure in (figures.file_name(row, kind) for kind in row.figures):
                if (path := workdir / "figures" / figure).exists():
                    files.write_bytes(root / FIGURES / name / figure, path.read_bytes())
        draw(experiment, root)


def draw(experiment: Experiment, root: Path) -> None:
    """Draws those figures of `experiment` that need nothing but its records."""
    measured, folder = collection.committed(experiment, root), root / FIGURES / experiment.name
    for budget, suffix in ("fast", ""), ("paper", "-paper"):
        figures.draw_tables(
            experiment, [*records.fullest(measured, budget).values()], folder, suffix
        )
    for table in talks.TABLES:
        if table.experiment == experiment.name:
            figures.draw_beside_published(table, experiment, measured, root / TALK_FIGURES)


def publish(workdirs: Sequence[Path], root: Path, *, trials: bool = False) -> None:
    """Merges `workdirs` into the project at `root`, and rewrites its generated text."""
    for workdir in workdirs:
        merge(workdir, root, trials=trials)
    pages.write(root)


def main() -> None:
    parser = argparse.ArgumentParser("python -m publishing.publish", description=__doc__)
    parser.add_argument("workdirs", nargs="*", type=Path, help="folders with a results.json")
    parser.add_argument("--trials", action="store_true", help="take trials too, such as --epochs=3")
    arguments = pages.parse_in_checkout(parser)
    if empty := [str(w) for w in arguments.workdirs if not (w / "results.json").exists()]:
        parser.error(f"no results.json in {', '.join(empty)}")
    if not arguments.workdirs:
        for experiment in collection.every_experiment().values():
            draw(experiment, Path())
    publish(arguments.workdirs, Path(), trials=arguments.trials)


if __name__ == "__main__":
    main()
