"""How long commands take to start, each in a new process."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.cases import NETS
from benchmarks.runner.pool import Pool
from benchmarks.runner.timing import Record

ROUNDS = 3
_FIRST_STEP = f"""
import os, sys, jax, numpy as np, deepconv as dc
dc.use_compilation_cache()
data = dc.data.Dataset(np.zeros((128, 29, 29, 1), np.uint8), np.arange(128) % 10)
recipe = dc.Recipe({NETS["mnist"]!r}, epochs=1, precision=sys.argv[1])
dc.fit(jax.random.key(0), recipe, data, progress=False)
os._exit(0)
"""
FIRST_STEPS = {
    "first step of the MNIST column, empty cache": ["-c", _FIRST_STEP],
    "first step of the MNIST column, repeated": ["-c", _FIRST_STEP],
}
COMMANDS = {
    "import jax": ["-c", "import jax"],
    "experiments.cifar10 --list": ["-m", "experiments.cifar10", "--list"],
    "experiments.cifar10 --help": ["-m", "experiments.cifar10", "--help"],
}


def measure(pool: Pool) -> list[Record]:
    """A record for each command, and for the baseline's first steps."""
    precision = "float32" if pool.held else "auto"
    steps = {name: [*words, precision] for name, words in FIRST_STEPS.items()}
    commands = {"deepconv": COMMANDS | steps, "baseline": steps}
    records: dict[str, list[Record]] = {
        side: [{"side": side, "variant": name, "times": []} for name in commands[side]]
        for side in pool.checkouts
    }
    with pool.alone():
        for side, checkout in pool.checkouts.items():  # as installing a package does
            packages = (checkout / "deepconv", checkout / "experiments")
            if not all(compileall.compile_dir(package, quiet=2) for package in packages):
                return [{"side": side, "variant": "byte code", "failed": "it cannot be cached"}]
        for side in [*pool.checkouts] * ROUNDS:
            with tempfile.TemporaryDirectory() as cache:  # for XLA's programs and for the kernels
                for record in records[side]:
                    _time(pool, record, commands[side][record["variant"]], cache)
    return [record for side in records.values() for record in side]


def _time(pool: Pool, record: Record, words: list[str], cache: str) -> None:
    began = time.monotonic()
    try:
        done = subprocess.run(
            [sys.executable, *words],
            cwd=pool.checkouts[record["side"]],
            env=pool.environment | {"JAX_COMPILATION_CACHE_DIR": cache},
            capture_output=True,
            timeout=min(600, max(0, pool.deadline - began)),
        )
    except subprocess.TimeoutExpired:
        record["unfinished"] = True
        return
    if done.returncode:
        record["failed"] = f"exit status {done.returncode}"
    else:
        record["times"].append(round(time.monotonic() - began, 3))
        record["seconds"] = statistics.median(record["times"])
