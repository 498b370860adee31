"""The memory that loading a million Chinese characters and training on them takes."""

import contextlib
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import deepconv as dc
from benchmarks.runner.timing import Record, megabytes
from deepconv.training.progress import Progress
from experiments.chinese import COLUMN

CLASSES, SIZE = 3755, 40


def _write_files(folder: Path, writers: int) -> None:
    """The `.gnt` files are copies of one writer's random patterns."""
    rng = np.random.default_rng(0)
    first = folder / "test" / "0.gnt"
    for split in ("train", "test"):
        (folder / split).mkdir(parents=True)
    with first.open("wb") as file:
        for number in range(CLASSES):  # GB 2312's first level: rows of 94 from B0A1
            code = bytes([0xB0 + number // 94, 0xA1 + number % 94])
            file.write(struct.pack("<I2sHH", 10 + SIZE**2, code, SIZE, SIZE) + rng.bytes(SIZE**2))
    for writer in range(writers):
        (folder / "train" / f"{writer}.gnt").hardlink_to(first)


def memory(folder: Path, writers: int, steps: int) -> Iterator[Record]:
    """After a few steps, the whole set is in place and every buffer of the step has been used."""
    _write_files(folder / "casia", writers)
    began = time.process_time()
    train, _ = dc.data.load("casia", data_dir=folder)
    loaded = {"images": len(train), "cpu_seconds": time.process_time() - began}
    yield {"side": "deepconv", "variant": "loading", **loaded, "peak_megabytes": megabytes()}
    taken: list[int] = []

    def count(_: Progress, more: int) -> None:
        taken.append(more)
        if sum(taken) >= steps:
            raise TimeoutError

    with mock.patch.object(Progress, "advance", count), contextlib.suppress(TimeoutError):
        dc.fit(jax.random.key(0), COLUMN, train, progress=False)
    yield {
        "side": "deepconv",
        "variant": "training",
        "steps": sum(taken),
        "peak_megabytes": megabytes(),
    }
