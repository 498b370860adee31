"""Times `records/94`, CIFAR-10 to 94%, under airbench's rules, beside airbench's own log.

The clock covers fitting the whitening layer, training, and the test with its augmentation.
Compilation falls in a first run. Unlike airbench's, our time also covers sending the data.
"""

import re
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

import deepconv as dc
from benchmarks.runner import timing
from benchmarks.runner.timing import Record
from benchmarks.scenarios import image_files
from experiments import cifar10


def _record(side: str, variant: str, runs: Sequence[tuple[float, float]]) -> Record:
    accuracies, times = zip(*runs, strict=True)
    found = {"accuracy": statistics.fmean(accuracies), "accuracies": accuracies, "runs": len(runs)}
    return timing.record(side, variant, times, statistics.fmean) | found


def _from_log(log: Path) -> Record:
    """The runs in what airbench94_muon.py prints, less its warm-up."""
    rows = re.findall(r"\|\s*eval\s*\|.*\|\s*([\d.]+)\s*\|\s*([\d.]+)\s*\|", log.read_text())
    if len(rows) < 2:
        raise ValueError(f"{log} holds no timed run of airbench94_muon.py")
    runs = [(100 * float(accuracy), float(seconds)) for accuracy, seconds in rows[1:]]
    return _record("airbench", "airbench94_muon.py", runs)


def cifar10_to_94(folder: Path, data: str, runs: int, airbench_log: str) -> Iterator[Record]:
    """Mean times and accuracies. `airbench_log` may name airbench's output on the same card."""
    peer = _from_log(Path(airbench_log)) if airbench_log else None
    dc.use_compilation_cache()
    train, test = image_files.train_and_test(data)
    (recipe,) = cifar10.EXPERIMENT.select(["records/94"])[0].recipes("fast")

    def run(seed: int) -> tuple[float, float]:
        began = time.perf_counter()
        model = dc.fit(jax.random.key(seed), recipe, train, devices=1, progress=False)
        error = dc.evaluate(model, test, precision="auto").error
        return 100 - error, time.perf_counter() - began

    _, first_seconds = run(runs)
    ours = _record("deepconv", "records/94", [run(seed) for seed in range(runs)])
    ours["first_run_seconds"] = first_seconds
    yield from timing.compared(ours, peer) if peer else [ours]
