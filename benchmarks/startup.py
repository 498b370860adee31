"""How long commands take to start, each in a new process."""

import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from benchmarks import ROOT
from benchmarks.cases import NETS
from benchmarks.pool import Pool

ROUNDS = 3
_FIRST_STEP = f"""
import os, jax, numpy as np, deepconv as dc
dc.use_compilation_cache()
data = dc.data.Dataset(np.zeros((128, 29, 29, 1), np.uint8), np.arange(128) % 10)
dc.fit(jax.random.key(0), dc.Recipe({NETS["mnist"]!r}, epochs=1), data, progress=False)
os._exit(0)
"""
_COLD = "first step of the MNIST column, empty cache"
COMMANDS = {
    "import jax": ["-c", "import jax"],
    "experiments.cifar10 --list": ["-m", "experiments.cifar10", "--list"],
    "experiments.cifar10 --help": ["-m", "experiments.cifar10", "--help"],
    _COLD: ["-c", _FIRST_STEP],
    "first step of the MNIST column, repeated": ["-c", _FIRST_STEP],
}


def measure(pool: Pool) -> list[dict[str, Any]]:
    """A record for each command."""
    records: dict[str, dict[str, Any]] = {
        name: {"side": "deepconv", "variant": name, "times": []} for name in COMMANDS
    }
    with pool.alone(), tempfile.TemporaryDirectory() as cache:
        environment = pool.environment | {"JAX_COMPILATION_CACHE_DIR": cache}
        for name in [*COMMANDS, *[name for name in COMMANDS if name != _COLD] * (ROUNDS - 1)]:
            record, began = records[name], time.monotonic()
            try:
                done = subprocess.run(
                    [sys.executable, *COMMANDS[name]],
                    cwd=ROOT,
                    env=environment,
                    capture_output=True,
                    timeout=min(600, max(0, pool.deadline - began)),
                )
            except subprocess.TimeoutExpired:
                record["unfinished"] = True
                break
            if done.returncode:
                record["failed"] = f"exit status {done.returncode}"
            else:
                record["times"].append(round(time.monotonic() - began, 3))
                record["seconds"] = statistics.median(record["times"])
    return list(records.values())
