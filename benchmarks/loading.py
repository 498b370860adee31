"""Times loading CIFAR-10 as PNG files, beside a PyTorch DataLoader over Pillow.

python -m benchmarks.loading [--json FILE] [--folder DIR] [--repeats N] [--data_dir DIR]
"""

import argparse
import os
import statistics
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import memory
from benchmarks.standalone import in_fresh_process, in_turns, publish, timed
from deepconv import data
from deepconv.data import limits, parallel

BATCH = 512
PHOTOGRAPHS = 1024


def write_files(folder: Path, data_dir: str | None) -> None:
    """Writes all/ (60,000 PNG files), tenth/ (6,000) and imagenet/ (JPEG mosaics of 512x384)."""
    train, _, test = data.load_splits("cifar10", data_dir=data_dir)
    images = np.concatenate([part.images[:] for part in (train, test) if part])
    labels = np.concatenate([part.labels for part in (train, test) if part])

    def save(pixels: np.ndarray, name: str, **options: Any) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name, **options)

    for index, (pixels, label) in enumerate(zip(images, labels, strict=True)):
        for subset in ["all", "tenth"] if index % 10 == 0 else ["all"]:
            save(pixels, f"{subset}/{train.classes[label]}/{index}.png")
    rng = np.random.default_rng(0)
    for index in range(PHOTOGRAPHS + 1):
        tiles = images[rng.integers(len(images), size=(12, 16))]
        split = "train" if index else "val"
        save(
            tiles.swapaxes(1, 2).reshape(384, 512, 3), f"imagenet/{split}/a/{index}.jpg", quality=90
        )


class PillowFiles:
    """The least that a PyTorch data set can do: bytes stay bytes, and nothing is checked."""

    def __init__(self, folder: Path) -> None:
        self.examples = [
            (entry.path, label)
            for label, subfolder in enumerate(sorted(folder.iterdir()))
            for entry in os.scandir(subfolder)
        ]

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        path, label = self.examples[index]
        with Image.open(path) as image:
            return np.array(image.convert("RGB")), label


def load_with_torch(folder: Path, workers: int) -> None:
    import torch

    dataset: Any = PillowFiles(folder)
    with warnings.catch_warnings(action="ignore"):  # It advises against more workers than cores.
        batches = list(torch.utils.data.DataLoader(dataset, BATCH, num_workers=workers))
    torch.cat([images for images, _ in batches])


def compare(folder: Path, repeats: int) -> dict[str, list[float]]:
    """The seconds that each way to load takes, after a warm-up."""
    load_with_torch(folder / "tenth", 0)
    data.load(folder / "tenth")
    cores = parallel.thread_count()
    jobs: dict[str, Callable[[], object]] = {
        "deepconv, a tenth of the files": partial(data.load, folder / "tenth"),
        "deepconv": partial(data.load, folder / "all"),
        **{
            f"DataLoader, {workers} workers": partial(load_with_torch, folder / "all", workers)
            for workers in (0, cores, 2 * cores)
        },
    }
    return in_turns(jobs, repeats)


def stream_once(source: str | Path, data_dir: Path) -> dict[str, Any]:
    """Streams one shuffled epoch, as if the files were too many for memory."""
    limits.MEMORY_BUDGET = 0
    train, _ = data.load(source, data_dir=data_dir)
    batches = np.array_split(np.random.default_rng(0).permutation(len(train)), len(train) // 128)
    list(data.stream(train, batches[:1]))  # a warm-up
    seconds = timed(lambda: sum(map(len, data.stream(train, batches))))
    return {
        "files": len(train),
        "image_shape": train.image_shape,
        "seconds": seconds,
        "images_per_second": round(len(train) / seconds),
        "peak_memory_mb": round(memory.peak_bytes() / 1e6),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="write the results to this file")
    parser.add_argument("--folder", type=Path, help="keep the image files here, for further runs")
    parser.add_argument("--repeats", type=int, default=3, help="timings of each way to load")
    parser.add_argument("--data_dir", help="the folder that holds cifar10/")
    flags = parser.parse_args()
    if flags.repeats < 1:
        parser.error(f"--repeats must be at least 1, got {flags.repeats}")

    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.folder or Path(scratch)
        if not (folder / "imagenet" / "train" / "a" / f"{PHOTOGRAPHS}.jpg").exists():
            in_fresh_process(write_files, folder, flags.data_dir)
        sources = (folder / "tenth", folder / "all", "imagenet")
        streams = [in_fresh_process(stream_once, source, folder) for source in sources]
        seconds = compare(folder, flags.repeats)

    median = {name: statistics.median(times) for name, times in seconds.items()}
    best_peer = min(time for name, time in median.items() if name.startswith("DataLoader"))
    report = {
        "seconds": seconds,
        "ratio": round(best_peer / median["deepconv"], 2),
        "time_for_ten_times_the_files": round(
            median["deepconv"] / median["deepconv, a tenth of the files"], 1
        ),
        "streaming": streams,
    }
    publish("loading", report, flags.json, ["imagecodecs", "pillow", "torch"])


if __name__ == "__main__":
    main()
