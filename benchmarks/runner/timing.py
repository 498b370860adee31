"""Clocks, memory readings, and the form of a timed record. Linux only."""

import math
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.sides.job import Job

Record = dict[str, Any]
"""What was measured of one variant of one side, as JSON data."""
BUSY = 0.2
"""A timing is disturbed if other programs take this share of the CPU."""


class Timer:
    """Finds how many repeats fill a turn. Runs that were too short serve as warm-up."""

    def __init__(self, job: Job) -> None:
        self._job, self._repeats = job, 1

    def turn(self, seconds: float) -> float:
        """Images per second."""
        while True:
            began = time.perf_counter()
            took = self._job.run(self._repeats) or time.perf_counter() - began
            if took >= seconds / 2:
                return self._job.images * self._repeats / took
            self._repeats = math.ceil(self._repeats * seconds / took)


def timed(job: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    """The seconds that one call of `job` takes. It must itself wait for any device."""
    began = clock()
    job()
    return clock() - began


def record(
    side: str,
    variant: str,
    times: Sequence[float],
    statistic: Callable[[Sequence[float]], float] = statistics.median,
) -> Record:
    """Every time that a variant took, and the `seconds` that sum them up."""
    return {"side": side, "variant": variant, "seconds": statistic(times), "times": times}


def in_turns(jobs: Mapping[tuple[str, str], Callable[[], object]], rounds: int) -> list[Record]:
    """Times each (side, variant) in turn, so that a slow spell of the machine falls on all."""
    turns = [{name: timed(job) for name, job in jobs.items()} for _ in range(rounds)]
    return [record(*name, [turn[name] for turn in turns]) for name in jobs]


def compared(ours: Record, *peers: Record) -> list[Record]:
    """The same records, with deepconv's `speedup` over the fastest peer added to the first."""
    return [ours | {"speedup": min(peer["seconds"] for peer in peers) / ours["seconds"]}, *peers]


def with_load(job: Callable[[], Any]) -> tuple[Any, float]:
    """The job's result, and the share of the CPU that other programs took meanwhile."""
    began, before = time.monotonic(), _others_seconds()
    result = job()
    return result, (_others_seconds() - before) / (time.monotonic() - began)


def _others_seconds() -> float:
    """How long the mean core has worked, other than for this process and its ended children."""
    cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    ticks = sum(int(count) for row in rows if row[0] in cores for count in row[1:4])
    own = time.process_time() + os.times().children_user + os.times().children_system
    return (ticks / os.sysconf("SC_CLK_TCK") - own) / len(cores)


def megabytes(field: str = "VmHWM") -> float:
    """This process's peak resident memory, or with "VmRSS" what it holds now.

    `getrusage` would count the peak of its parent too.
    """
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes) / 1e6


def in_fresh_process(job: Callable[..., Any], *arguments: Any) -> Any:
    """Keeps the job's imports and peak memory its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()
