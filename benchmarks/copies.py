"""Measures the search for copies: its CPU time beside loading files, and what it finds.

python -m benchmarks.copies [--data_dir DIR]
"""

import argparse
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from deepconv import data

COPIES = 500
CHANGES: dict[str, int | float] = {
    **{f"JPEG {quality}": quality for quality in (90, 75, 50)},
    **{f"x{factor}": factor for factor in (1.5, 0.75, 0.5)},
}


def changed(pixels: np.ndarray, how: int | float) -> np.ndarray:
    """An image after JPEG of a whole quality, or after resizing by a factor and back."""
    image = Image.fromarray(pixels.squeeze())
    if isinstance(how, int):
        image.save(jpeg := io.BytesIO(), "JPEG", quality=how)
        return np.asarray(Image.open(jpeg)).reshape(pixels.shape)
    for size in (round(how * image.width), round(how * image.height)), image.size:
        image = image.resize(size, Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(pixels.shape)


def accuracy(train: data.Dataset, test: data.Dataset) -> str:
    """How many images are taken for copies, and what share of made copies is found."""
    firsts = data.Dataset(train.images, train.labels).units
    merged = firsts != np.arange(len(train))
    apart = ""
    if train.groups is not None:
        apart = f", {(train.groups != train.groups[firsts]).sum()} across groups"
    part = train.take(np.random.default_rng(0).permutation(len(train))[:COPIES])
    seen, found = data.Seen.of(train), []
    for name, how in CHANGES.items():
        images = np.stack([changed(image, how) for image in part.images[:]])
        share = seen.covers(data.Dataset(images, part.labels, part.classes)).mean()
        both = np.concatenate([train.images[:], images]), np.append(train.labels, part.labels)
        joined = (data.Dataset(*both).units[len(train) :] < len(train)).mean()
        found.append(f"{name}: {joined:.0%} in a set and {share:.0%} by its record")
    return (
        f"{merged.sum()} of {len(train):,} merged{apart}; found {', '.join(found)}; "
        f"{(seen.twins(test) >= 0).sum()} of {len(test):,} test images recognised"
    )


def cpu_seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def speed(images: np.ndarray, labels: np.ndarray) -> str:
    """Loads images as PNG files, and searches them; then ten times as many, shifted all ways."""
    with tempfile.TemporaryDirectory() as folder:
        for label in np.unique(labels):
            Path(folder, str(label)).mkdir()
        for index, (pixels, label) in enumerate(zip(images, labels, strict=True)):
            Image.fromarray(pixels).save(f"{folder}/{label}/{index}.png", compress_level=1)
        loading = min(cpu_seconds(lambda: data.load(folder)) for _ in range(2))
    once = min(cpu_seconds(lambda: data.Dataset(images, labels).units) for _ in range(2))
    more = np.empty((10, *images.shape), images.dtype)
    for shift in range(10):
        more[shift] = np.roll(images, 3 * shift, axis=2)
    large = data.Dataset(more.reshape(-1, *images.shape[1:]), np.tile(labels, 10))
    tenfold = cpu_seconds(lambda: large.units)
    return f"loading {loading:.2f} s, searching {once:.2f} s, ten times as many {tenfold:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", help="the folder that holds mnist/, gtsrb/ and cifar10/")
    data_dir = parser.parse_args().data_dir
    for name in "mnist", "gtsrb", "cifar10":
        splits = data.load_splits(name, data_dir=data_dir)
        print(f"{splits.train.source}: {accuracy(*filter(None, splits))}", flush=True)
    parts = [part for part in splits if part]
    images = np.concatenate([part.images[:] for part in parts])
    print(f"{len(images):,} files:", speed(images, np.concatenate([p.labels for p in parts])))


if __name__ == "__main__":
    main()
