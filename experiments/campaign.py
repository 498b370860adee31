"""Spends a fixed time on a rented GPU: tests, benchmarks, then the rows that `results/` lacks.

    python -m experiments.campaign --minutes=10

Run it in a checkout. It stops before the limit with everything finished merged into `results/`,
and the same command goes on from there.
"""

import argparse
import concurrent.futures
import functools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from deepconv import host
from experiments import publish
from experiments.harness import collection, page

STAGES = ("tests", "benchmarks", "rows")
BENCHMARK_SHARE = 0.3
SECONDS_TO_STOP = 15
SECONDS_TO_PUBLISH = 10


class Batch(NamedTuple):
    """Rows for one process. Those that share nets or a compiled step stand together."""

    experiment: str
    rows: str
    budget: str = "fast"
    seeds: int = 1


_TALKS = [
    Batch("cifar10", "pooling/*,train-test/*"),
    Batch("mnist", "depth/*,pooling/*"),
    Batch("mnist", "columns/*,committee/*"),
    Batch("traffic_signs", "single/*,committee/*"),
    Batch("norb", "preprocessing/*,committee/*"),
    Batch("cifar10", "maps/100M,maps/100M-translated,maps/300M-translated"),
    *(Batch(name, "records/*") for name in ("cifar10", "mnist", "norb", "traffic_signs")),
    Batch("cifar10", "committee/*"),
]
_PAPERS = [Batch(name, "pooling/*", "paper") for name in ("cifar10", "mnist")]


def plan(root: Path) -> Iterator[Batch]:
    """Every row that `results/` lacks, most important first."""
    everything = collection.every_experiment()
    tables = [
        Batch(name, f"{table}/*")
        for name, experiment in everything.items()
        for table in experiment.tables
    ]
    repeats = [batch._replace(seeds=3) for batch in (*_TALKS, *tables)]
    planned: set[tuple[Batch, str]] = set()
    for batch in (*_TALKS, *tables, *_PAPERS, *repeats):
        experiment = everything[batch.experiment]
        enough = [
            record
            for record in collection.committed(experiment, root)
            if (record["budget"], record["trial"]) == (batch.budget, "")
            and record["seeds"] >= batch.seeds
            and record["data"]["comparable"]
        ]
        missing = [
            row.name
            for row in experiment.select(batch.rows.split(","))
            if (batch._replace(rows=""), row.name) not in planned
            and not any(r["row"] == row.name and collection.is_current(r, row) for r in enough)
        ]
        planned.update((batch._replace(rows=""), name) for name in missing)
        if missing:
            yield batch._replace(rows=",".join(missing))


class Campaign:
    """Runs commands as child processes, each with a log, and none past the deadline."""

    def __init__(self, workdir: Path, seconds: float) -> None:
        self.workdir, self.failed = workdir, False
        self._deadline = time.monotonic() + seconds - SECONDS_TO_PUBLISH
        workdir.mkdir(parents=True, exist_ok=True)

    @property
    def seconds_left(self) -> float:
        """Until children should begin to stop."""
        return self._deadline - SECONDS_TO_STOP - time.monotonic()

    def run(self, name: str, *words: str) -> bool:
        """Runs `python -m WORDS`, and says whether it ended well."""
        if self.seconds_left <= 0:
            return False
        log, began = self.workdir / f"{name}.log", time.monotonic()
        # Without this, the first child would take most of the GPU's memory.
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        with log.open("ab") as output:
            try:
                code = subprocess.run(
                    [sys.executable, "-m", *words],
                    stdout=output,
                    stderr=output,
                    env=environment,
                    timeout=self._deadline - began,
                ).returncode
            except subprocess.TimeoutExpired:
                print(f"{name}: stopped at the time limit", flush=True)
                return False
        self.failed |= code != 0
        print(
            f"{name}: {f'FAILED, see {log}' if code else 'done'}, {time.monotonic() - began:.0f} s",
            flush=True,
        )
        return code == 0

    def run_rows(self, batch: Batch, *, shared: bool) -> None:
        self.run(
            f"{batch.experiment}-{batch.rows.split('/')[0]}-{batch.budget}-{batch.seeds}",
            f"experiments.{batch.experiment}",
            *(f"--{name}={getattr(batch, name)}" for name in ("rows", "budget", "seeds")),
            f"--workdir={self.workdir / batch.experiment}",
            f"--minutes={self.seconds_left / 60}",
            "--shared" if shared else "--noshared",
        )


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.campaign", description=__doc__)
    parser.add_argument("--minutes", type=float, help="the time limit")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--workdir", type=Path, default=Path("runs"), help="for nets and logs")
    parser.add_argument(
        "--jobs",
        type=int,
        default=max(1, min(8, host.core_count() // 2)),
        help="rows at a time, so that one trains while others compile; their times then say so",
    )
    parser.add_argument("--list", action="store_true", help="print the rows still to run, and stop")
    arguments = parser.parse_args()
    if not page.PAGE.exists():
        parser.error(f"there is no {page.PAGE} here; run this in a checkout of deepconv")
    if arguments.list:
        for batch in plan(Path()):
            print(*batch)
        return
    if arguments.jobs < 1:
        parser.error(f"--jobs must be at least 1, got {arguments.jobs}")
    if arguments.minutes is None:
        parser.error("give the time limit, as in --minutes=10")
    campaign = Campaign(arguments.workdir, 60 * arguments.minutes)
    if "tests" in arguments.stages and not campaign.run(
        "tests", "pytest", "-m", "gpu", "tests/test_gpu.py"
    ):
        sys.exit("The GPU's numbers are not shown to be right, so nothing is measured.")
    if "benchmarks" in arguments.stages:
        campaign.run(
            "benchmarks", "benchmarks", f"--seconds={BENCHMARK_SHARE * campaign.seconds_left:.0f}"
        )
    try:
        if "rows" in arguments.stages:
            run_rows = functools.partial(campaign.run_rows, shared=arguments.jobs > 1)
            with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
                list(pool.map(run_rows, plan(Path())))
    finally:
        publish.publish([path.parent for path in arguments.workdir.glob("*/results.json")], Path())
    sys.exit(campaign.failed)


if __name__ == "__main__":
    main()
