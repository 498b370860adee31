"""Batches of images that are read while the previous ones are being used."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from deepconv.data import lazy
from deepconv.data.dataset import Dataset

_BATCHES_AHEAD = 4


def stream(dataset: Dataset, index_batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yields `dataset.images[indices]` for each array of indices, in order.

    Files are decoded on all cores, a few batches ahead, so `index_batches` is advanced in another
    thread. It may be endless.

    Example:
        >>> dataset = Dataset(np.zeros((5, 8, 8, 1), np.uint8), [0, 1, 0, 1, 0])
        >>> [len(batch) for batch in stream(dataset, [np.array([4, 0, 2]), np.array([1, 3])])]
        [3, 2]
    """
    images = dataset.images
    batches = (images[indices] for indices in index_batches)
    if isinstance(images.whole if isinstance(images, lazy.Selection) else images, np.ndarray):
        yield from batches
        return
    import grain

    ahead = grain.experimental.ThreadPrefetchDatasetIterator(_Stateless(batches), _BATCHES_AHEAD)
    try:
        yield from ahead
    finally:
        ahead.close()


class _Stateless:
    """An iterator as grain wants it. The indices come from the caller, so there is no state."""

    def __init__(self, batches: Iterator[np.ndarray]) -> None:
        self._batches = batches

    def __iter__(self) -> "_Stateless":
        return self

    def __next__(self) -> np.ndarray:
        return next(self._batches)

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError("Start a new stream from the indices that remain.")
