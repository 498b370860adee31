"""The scenarios' data sets, and the image files that they write of them."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from deepconv.data import Dataset, load_splits


def train_and_test(name: str) -> tuple[Dataset, Dataset]:
    """Those two splits of a data set."""
    train, _, test = load_splits(name)
    if test is None:
        raise ValueError(f"{name} has no test set; name other data with --set=data=")
    return train, test


def whole(name: str) -> Dataset:
    """All the splits of a data set as one."""
    parts = [part for part in load_splits(name) if part]
    images = np.concatenate([part.images[:] for part in parts])
    return Dataset(images, np.concatenate([part.labels for part in parts]), parts[0].classes)


def write(folder: Path, data: Dataset, suffix: str = "png", **options: Any) -> Path:
    """Writes `folder/CLASS/N.png` with Pillow's `options`, and returns the folder."""
    for index, (pixels, label) in enumerate(zip(data.images[:], data.labels, strict=True)):
        path = folder / data.classes[label] / f"{index}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.squeeze()).save(path, **options)
    return folder
