"""Loads and streams image files, beside a PyTorch DataLoader over Pillow."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.runner import timing
from benchmarks.runner.timing import Record
from benchmarks.scenarios import image_files
from deepconv.data import Dataset, limits, load, parallel, stream


def png_files(folder: Path, data: str, photographs: int, rounds: int) -> Iterator[Record]:
    """Loads all of a set's files, and a tenth; streams those, and JPEG files of 512x384."""
    timing.in_fresh_process(_write_files, folder, data, photographs)
    for source in (folder / "tenth", folder / "all", "imagenet"):
        yield timing.in_fresh_process(_stream_once, source, folder)

    from benchmarks.sides.pytorch import own_images as peer

    peer.load(folder / "tenth", 0)  # as a warm-up
    load(folder / "tenth")
    cores = parallel.thread_count()
    jobs: dict[tuple[str, str], Callable[[], object]] = {
        ("deepconv", "a tenth of the files"): partial(load, folder / "tenth"),
        ("deepconv", "all files"): partial(load, folder / "all"),
    }
    for workers in (0, cores, 2 * cores):
        jobs["torch", f"{workers} workers"] = partial(peer.load, folder / "all", workers)
    tenth, *rivals = timing.in_turns(jobs, rounds)
    yield from (tenth, *timing.compared(*rivals))


def _write_files(folder: Path, data: str, photographs: int) -> None:
    """The photographs are mosaics of the set's images."""
    whole = image_files.whole(data)
    image_files.write(folder / "all", whole)
    image_files.write(folder / "tenth", whole.take(np.arange(0, len(whole), 10)))
    rng = np.random.default_rng(0)
    for split, count in ("val", 1), ("train", photographs):
        tiles = whole.images[:][rng.integers(len(whole), size=(count, 12, 16))]
        mosaics = tiles.swapaxes(2, 3).reshape(count, 384, 512, 3)
        one_class = Dataset(mosaics, np.zeros(count, int), ("a",))
        image_files.write(folder / "imagenet" / split, one_class, "jpg", quality=90)


def _stream_once(source: str | Path, data_dir: Path) -> Record:
    """Streams one shuffled epoch, as if the files were too many for memory."""
    limits.MEMORY_BUDGET = 0
    train, _ = load(source, data_dir=data_dir)
    order = np.random.default_rng(0).permutation(len(train))
    batches = np.array_split(order, max(1, len(train) // 128))
    list(stream(train, batches[:1]))  # imports grain
    seconds = timing.timed(lambda: sum(map(len, stream(train, batches))))
    height, width, _ = train.image_shape
    return timing.record("deepconv", f"streaming as {width}x{height}", [seconds]) | {
        "files": len(train),
        "images_per_second": len(train) / seconds,
        "peak_megabytes": timing.megabytes(),
    }
