"""What the benchmarks that run by themselves share."""

import argparse
import json
import multiprocessing
import os
import shlex
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import avx2
from deepconv import files
from experiments import provenance


def parse_with_processor(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds and obeys `--avx2`, and adds `--float32`. Call it before any library computes."""
    parser.add_argument("--avx2", action="store_true", help=avx2.HELP)
    parser.add_argument("--float32", action="store_true", help="leave out bfloat16")
    flags = parser.parse_args()
    os.environ.update(avx2.variables() if flags.avx2 else {})
    return flags


def precisions(flags: argparse.Namespace) -> list[str]:
    """float32, and bfloat16 if the hardware multiplies it and no flag rules it out."""
    from deepconv import ops

    return [*dict.fromkeys(["float32", "float32" if flags.float32 else ops.compute_dtype().name])]


def in_fresh_process(job: Callable[..., Any], *arguments: Any) -> Any:
    """Keeps the job's imports and peak memory its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def timed(job: Callable[[], object]) -> float:
    """The seconds that `job` takes. It must itself wait for any device."""
    began = time.perf_counter()
    job()
    return round(time.perf_counter() - began, 4)


def in_turns(jobs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Times every job in turn, so that a slow spell of the machine falls on all of them."""
    turns = [{name: timed(job) for name, job in jobs.items()} for _ in range(rounds)]
    return {name: [turn[name] for turn in turns] for name in jobs}


def setting(module: str, arguments: Sequence[str], packages: Sequence[str] = ()) -> dict[str, Any]:
    """What it takes to repeat a figure: command, device, commit, and versions with `packages`."""
    import jax

    described = provenance.describe(jax.devices()[:1])
    described["versions"] |= provenance.versions("llvmlite", *packages)
    return {"command": shlex.join(["python", "-m", f"benchmarks.{module}", *arguments])} | described


def publish(
    module: str, results: dict[str, Any], path: Path | None, packages: Sequence[str] = ()
) -> None:
    """Prints results with their setting, and writes them to `path`."""
    report = setting(module, sys.argv[1:], packages) | results
    print(json.dumps(report, indent=1))
    if path:
        files.write_json(path, report)
