"""The process in which one side is measured. Its requests and replies are lines of JSON.

A scenario gets one reply, with its records. Any other job is built first, and then takes a timed
turn for each further line. `--baseline` talks to an older checkout's worker, so this module's name
and the fields of those messages must stay.
"""

import functools
import importlib
import json
import os
import pkgutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.runner import timing
from benchmarks.sides.job import RECIPES, Spec, Variant

SIDES = {
    "deepconv": "with_deepconv",
    "torch": "pytorch.throughput",
    "onnxruntime": "with_onnxruntime",
}
SIDES |= dict.fromkeys(RECIPES, SIDES["deepconv"])


def _turns(variant: dict[str, Any], **fields: Any) -> Iterator[dict[str, Any]]:
    spec = Spec(Variant(**variant), **fields)
    side = importlib.import_module(f"benchmarks.sides.{SIDES[spec.variant.side]}")
    device = side.start(spec)
    began = time.monotonic()
    timer = timing.Timer(getattr(side, "train" if spec.work == "memory" else spec.work)(spec))
    yield {"device": device, "began": began, "ended": time.monotonic(), "cached": side.used_cache()}
    for line in sys.stdin:
        rate, others = timing.with_load(functools.partial(timer.turn, json.loads(line)))
        peak = side.device_peak() if spec.device == "gpu" else 1e6 * timing.megabytes()
        yield {"rate": rate, "peak": peak, "others": others}


def _scenario(scenario: str, folder: str, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    function = pkgutil.resolve_name(f"benchmarks.scenarios.{scenario}")
    records, others = timing.with_load(lambda: [*function(Path(folder), **options)])
    import jax  # only now, since it would slow the forks of a peer's DataLoader

    yield {"records": records, "others": others, "device": jax.devices()[0].device_kind}


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints is no reply
    request = json.loads(sys.stdin.readline())
    for reply in _scenario(**request) if "scenario" in request else _turns(**request):
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
