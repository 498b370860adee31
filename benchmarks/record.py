"""Times `records/94`, CIFAR-10 to 94%, under airbench's rules, beside airbench's own log.

The clock covers fitting the whitening layer, training, and the test with all views. Compilation
falls in an untimed first run. Unlike airbench's, our time also covers sending the data.
"""

import argparse
import re
import statistics
import time
from pathlib import Path
from typing import Any

import jax

import deepconv as dc
from benchmarks import RESULTS
from benchmarks.standalone import setting
from deepconv import files
from experiments import cifar10


def summary(runs: list[tuple[float, float]]) -> dict[str, Any]:
    accuracies, seconds = zip(*runs, strict=True)
    return {
        "mean_accuracy": statistics.fmean(accuracies),
        "mean_seconds": statistics.fmean(seconds),
        "accuracies": accuracies,
        "seconds": seconds,
    }


def airbench_runs(log: str) -> list[tuple[float, float]]:
    """The accuracy and time of each run in what airbench94_muon.py prints, less its warm-up."""
    rows = re.findall(r"\|\s*eval\s*\|.*\|\s*([\d.]+)\s*\|\s*([\d.]+)\s*\|", log)
    return [(100 * float(accuracy), float(seconds)) for accuracy, seconds in rows[1:]]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.record", description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--airbench_log", type=Path, help="its output on the same card")
    parser.add_argument("--out", type=Path, default=RESULTS / "record.json")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error(f"--runs must be at least 1, got {arguments.runs}")
    peer = {}
    if log := arguments.airbench_log:
        if not (log.is_file() and (runs := airbench_runs(log.read_text()))):
            parser.error(f"{log} holds no timed run of airbench94_muon.py")
        peer = {"airbench": summary(runs)}
    dc.use_compilation_cache()
    train, test = dc.data.load("cifar10")
    assert test is not None
    (recipe,) = cifar10.EXPERIMENT.select(["records/94"])[0].recipes("fast")

    def run(seed: int) -> tuple[float, float]:
        began = time.perf_counter()
        model = dc.fit(jax.random.key(seed), recipe, train, devices=1, progress=False)
        error = dc.evaluate(model, test, precision="auto").error
        return 100 - error, time.perf_counter() - began

    _, first_seconds = run(arguments.runs)
    result = {"deepconv": summary([run(seed) for seed in range(arguments.runs)])} | peer
    for side, figures in result.items():
        print(f"{side}: {figures['mean_accuracy']:.2f}% in {figures['mean_seconds']:.2f} s")
    report = result | {"first_run_seconds": first_seconds}
    files.write_json(arguments.out, report | setting("record", [f"--runs={arguments.runs}"]))


if __name__ == "__main__":
    main()
