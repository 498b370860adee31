"""Batches of images that are read while the previous ones are being used."""

from collections.abc import Iterable, Iterator

import numpy as np

from deepconv.data import lazy, parallel
from deepconv.data.dataset import Dataset


def stream(dataset: Dataset, index_batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yields `dataset.images[indices]` for each array of indices, in order.

    Files are decoded on all cores, a few batches ahead. `index_batches` may be endless.

    Example:
        >>> dataset = Dataset(np.zeros((5, 8, 8, 1), np.uint8), [0, 1, 0, 1, 0])
        >>> [len(batch) for batch in stream(dataset, [np.array([4, 0, 2]), np.array([1, 3])])]
        [3, 2]
    """
    images = dataset.images
    if isinstance(images.whole if isinstance(images, lazy.Selection) else images, np.ndarray):
        yield from map(images.__getitem__, index_batches)
    else:
        yield from parallel.ordered_map(images.__getitem__, index_batches, chunk=1, threads=1)
