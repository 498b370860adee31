"""Runs the rows that `results/` lacks, most important first, and publishes each as it finishes.

    python -m publishing.campaign

Run it in a checkout. Stop it at any time: the same command goes on from there.
"""

import argparse
import concurrent.futures
import functools
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from deepconv import host
from experiments.harness import collection, records
from publishing import pages, plan, publish

STAGES = ("tests", "benchmarks", "main", "more")
BENCHMARK_SHARE = 0.3
SECONDS_TO_STOP = 15
SECONDS_TO_PUBLISH = 10


class Campaign:
    """Runs commands as child processes, each with a log, and none past the deadline."""

    def __init__(self, root: Path, workdir: Path, seconds: float = math.inf) -> None:
        self.root, self.workdir, self.failed = root, workdir, False
        self._deadline = time.monotonic() + seconds - SECONDS_TO_PUBLISH
        self._publishing = threading.Lock()
        workdir.mkdir(parents=True, exist_ok=True)

    @property
    def seconds_left(self) -> float:
        """Until children should begin to stop."""
        return self._deadline - SECONDS_TO_STOP - time.monotonic()

    def time_limit(self, flag: str, unit: float) -> list[str]:
        """The flag that tells a child any time limit, in units of so many seconds."""
        return [f"--{flag}={self.seconds_left / unit:.2f}"] if self._deadline < math.inf else []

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
                    timeout=self._deadline - began if self._deadline < math.inf else None,
                ).returncode
            except subprocess.TimeoutExpired:
                print(f"{name}: stopped at the time limit", flush=True)
                return False
        self.failed |= code != 0
        ending = f"FAILED, see {log}" if code else "ended"
        print(f"{name}: {ending}, {time.monotonic() - began:.0f} s", flush=True)
        return code == 0

    def run_rows(self, batch: plan.Batch, *, shared: bool) -> None:
        """Measures the batch, and publishes what it finished."""
        if self.seconds_left <= 0:
            return
        workdir = self.workdir / batch.experiment
        # With these in its folder, the child trains only the seeds that they lack.
        experiment = collection.every_experiment()[batch.experiment]
        with self._publishing:
            records.merge(workdir / "results.json", plan.finished(experiment, self.root))
        first_row = batch.rows.partition(",")[0].replace("/", "-")
        self.run(
            f"{batch.experiment}-{first_row}-{batch.budget}-{batch.seeds}",
            f"experiments.{batch.experiment}",
            *(f"--{name}={getattr(batch, name)}" for name in ("rows", "budget", "seeds")),
            f"--workdir={workdir}",
            "--shared" if shared else "--noshared",
            *self.time_limit("minutes", 60),
        )
        self.publish()

    def publish(self) -> None:
        """Merges every finished row into the checkout."""
        with self._publishing:
            publish.publish(
                [path.parent for path in self.workdir.glob("*/results.json")], self.root
            )


def _batches(stages: Sequence[str], only: Sequence[str]) -> Iterator[plan.Batch]:
    wanted = plan.main(Path()) * ("main" in stages) + plan.more() * ("more" in stages)
    return (batch for batch in plan.missing(wanted, Path()) if batch.matches(only))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m publishing.campaign", description=__doc__)
    parser.add_argument("--minutes", type=float, default=math.inf, help="a time limit")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=["main"])
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="GLOB", help="lines of --list, as in 'mnist *'"
    )
    parser.add_argument("--workdir", type=Path, default="runs/campaign", help="for nets and logs")
    parser.add_argument(
        "--jobs",
        type=int,
        default=max(1, min(8, host.core_count() // 2)),
        help="rows at a time, so that one trains while others compile; their times then say so",
    )
    parser.add_argument("--shared", action="store_true", help="other jobs use the device too")
    parser.add_argument("--list", action="store_true", help="print the rows still to run, and stop")
    arguments = pages.parse_in_checkout(parser)
    if arguments.jobs < 1:
        parser.error(f"--jobs must be at least 1, got {arguments.jobs}")
    return arguments


def main() -> None:
    arguments = _arguments()
    if arguments.list:
        sys.stdout.writelines([f"{one}\n" for one in _batches(arguments.stages, arguments.only)])
        return
    campaign = Campaign(Path(), arguments.workdir, 60 * arguments.minutes)
    if "tests" in arguments.stages and not campaign.run(
        "tests", "pytest", "-m", "gpu", "tests/test_gpu.py"
    ):
        sys.exit("The GPU's numbers are not shown to be right, so nothing is measured.")
    if "benchmarks" in arguments.stages:
        campaign.run(
            "benchmarks", "benchmarks", *campaign.time_limit("seconds", 1 / BENCHMARK_SHARE)
        )
    campaign.publish()  # what an earlier command finished just before it was stopped
    run_rows = functools.partial(campaign.run_rows, shared=arguments.shared or arguments.jobs > 1)
    try:
        with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
            list(pool.map(run_rows, _batches(arguments.stages, arguments.only)))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes.")
    left = list(_batches(arguments.stages, arguments.only))
    print(f"Batches still to run: {len(left)}. --list shows them.")
    sys.exit(campaign.failed)


if __name__ == "__main__":
    main()
