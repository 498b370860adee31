"""The search for copies of an image: what it finds, and its CPU time beside loading files."""

import io
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.runner.timing import Record, timed
from benchmarks.scenarios import image_files
from deepconv.data import Dataset, Seen, load, load_splits

CHANGES: dict[str, int | float] = {
    **{f"found_at_jpeg_{quality}": quality for quality in (90, 75, 50)},
    **{f"found_at_size_{factor}": factor for factor in (1.5, 0.75, 0.5)},
}


def _changed(pixels: np.ndarray, how: int | float) -> np.ndarray:
    """An image after JPEG of a whole quality, or after resizing by a factor and back."""
    image = Image.fromarray(pixels.squeeze())
    if isinstance(how, int):
        image.save(jpeg := io.BytesIO(), "JPEG", quality=how)
        return np.asarray(Image.open(jpeg)).reshape(pixels.shape)
    for size in (round(how * image.width), round(how * image.height)), image.size:
        image = image.resize(size, Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(pixels.shape)


def accuracy(folder: Path, data: str, images: int) -> Iterator[Record]:
    """How many training images are taken for copies, and what share of made copies is found."""
    train, *_, test = filter(None, load_splits(data))
    firsts = Dataset(train.images, train.labels).units
    record = {"side": "deepconv", "variant": train.source, "images": len(train)}
    record["taken_for_copies"] = int((firsts != np.arange(len(train))).sum())
    if train.groups is not None:
        record["across_groups"] = int((train.groups != train.groups[firsts]).sum())
    seen, part = (
        Seen(train),
        train.take(np.random.default_rng(0).permutation(len(train))[:images]),
    )
    for name, how in CHANGES.items():
        copies = np.stack([_changed(image, how) for image in part.images[:]])
        both = np.concatenate([train.images[:], copies]), np.append(train.labels, part.labels)
        record[name] = float((Dataset(*both).units[len(train) :] < len(train)).mean())
        known = seen.covers(Dataset(copies, part.labels, part.classes))
        record[f"{name}_by_record"] = float(known.mean())
    record["test_images_recognised"] = int((seen.twins(test) >= 0).sum())
    yield record


def speed(folder: Path, data: str) -> Iterator[Record]:
    """Loads images as PNG files, and searches them; then ten times as many, each copy shifted."""

    def cpu_time(variant: str, job: Callable[[], object], rounds: int) -> Record:
        seconds = min(timed(job, time.process_time) for _ in range(rounds))
        return {"side": "deepconv", "variant": variant, "cpu_seconds": seconds}

    whole = image_files.whole(data)
    images, labels = whole.images[:], whole.labels
    image_files.write(folder, whole, compress_level=1)
    yield cpu_time("loading", lambda: load(folder), 2)
    yield cpu_time("searching", lambda: Dataset(images, labels).units, 2)
    more = np.empty((10, *images.shape), images.dtype)
    for shift in range(10):
        more[shift] = np.roll(images, 3 * shift, axis=2)
    large = Dataset(more.reshape(-1, *images.shape[1:]), np.tile(labels, 10))
    yield cpu_time("searching ten times as many", lambda: large.units, 1)
