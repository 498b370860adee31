"""One contender's process: it builds its job, then takes a timed turn for each line of input."""

import importlib
import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks import memory
from benchmarks.job import RECIPES, Job, Order, Variant

SIDES = {"deepconv": "with_deepconv", "torch": "with_torch", "flax": "with_flax"}
SIDES |= dict.fromkeys(RECIPES, SIDES["deepconv"])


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


def _others_seconds() -> float:
    """How long the mean core has worked for other processes."""
    cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    ticks = sum(int(count) for row in rows if row[0] in cores for count in row[1:4])
    return (ticks / os.sysconf("SC_CLK_TCK") - time.process_time()) / len(cores)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints is no reply

    def reply(**fields: Any) -> None:
        print(json.dumps(fields), file=replies, flush=True)

    fields = json.loads(sys.stdin.readline())
    order = Order(Variant(**fields.pop("variant")), **fields)
    side = importlib.import_module(f"benchmarks.sides.{SIDES[order.variant.side]}")
    device = side.start(order)
    began = time.monotonic()
    timer = Timer(getattr(side, "train" if order.work == "memory" else order.work)(order))
    reply(device=device, began=began, ended=time.monotonic(), cached=side.used_cache())
    for line in sys.stdin:
        began, before = time.monotonic(), _others_seconds()
        rate = timer.turn(json.loads(line))
        others = (_others_seconds() - before) / (time.monotonic() - began)
        peak = side.device_peak() if order.device == "gpu" else memory.peak_bytes()
        reply(rate=rate, peak=peak, others=others)


if __name__ == "__main__":
    main()
