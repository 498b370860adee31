"""Measures the memory that loading a million Chinese characters and training on them takes.

The `.gnt` files are copies of one writer's 3,755 random patterns. Training stops after a few steps,
by when the whole set is in place and every buffer of the step has been used.

python -m benchmarks.characters [--json FILE] [--writers N] [--steps N]
"""

import argparse
import contextlib
import struct
import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import deepconv as dc
from benchmarks import memory
from benchmarks.standalone import publish
from deepconv.training.progress import Progress
from experiments.chinese import COLUMN

CLASSES, SIDE = 3755, 40


def write_files(folder: Path, writers: int) -> None:
    rng = np.random.default_rng(0)
    first = folder / "test" / "0.gnt"
    for split in ("train", "test"):
        (folder / split).mkdir(parents=True)
    with first.open("wb") as file:
        for number in range(CLASSES):  # GB 2312's first level: rows of 94 from B0A1
            code = bytes([0xB0 + number // 94, 0xA1 + number % 94])
            file.write(struct.pack("<I2sHH", 10 + SIDE**2, code, SIDE, SIDE) + rng.bytes(SIDE**2))
    for writer in range(writers):
        (folder / "train" / f"{writer}.gnt").hardlink_to(first)


def peak_gb() -> float:
    return round(memory.peak_bytes() / 1e9, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="write the results to this file")
    parser.add_argument("--writers", type=int, default=267, help="files of 3,755 characters")
    parser.add_argument("--steps", type=int, default=5, help="the fewest steps to take")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_files(Path(scratch, "casia"), flags.writers)
        began = time.process_time()
        train, _ = dc.data.load("casia", data_dir=scratch)
    results = {
        "images": len(train),
        "load_processor_seconds": round(time.process_time() - began),
        "peak_gb_after_loading": peak_gb(),
    }
    taken: list[int] = []

    def count(_: Progress, steps: int) -> None:
        taken.append(steps)
        if sum(taken) >= flags.steps:
            raise TimeoutError

    with mock.patch.object(Progress, "advance", count), contextlib.suppress(TimeoutError):
        dc.fit(jax.random.key(0), COLUMN, train, progress=False)
    publish("characters", results | {"steps": sum(taken), "peak_gb": peak_gb()}, flags.json)


if __name__ == "__main__":
    main()
