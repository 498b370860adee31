"""From peaks and a foreground to the pixels of each object."""

import dataclasses
import functools
import itertools
from typing import Self

import numpy as np

from deepconv.data.annotations.objects import regions
from deepconv.tasks.peaks import Peaks

METHOD = (
    "The foreground is where the first class has a probability under 0.5, and the peaks' own"
    " pixels. Flood it from the peaks by a 4-connected watershed of minus the last output. What"
    " no peak reaches is background."
)
"""`flooded` in words, for those who have only an exported model."""
_TILE, _MARGIN = 2048, 256  # scikit-image's watershed takes some 40 bytes a pixel


@dataclasses.dataclass(frozen=True, eq=False)
class Objects:
    """The outlined objects of one image.

    Attributes:
        numbers: The label image: int32, (height, width). Object `i` has the value `i + 1`.
        labels: The index of each among the model's classes; never 0, the background.
        scores: The confidence of each.
    """

    numbers: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    @functools.cached_property
    def areas(self) -> np.ndarray:
        """The number of pixels of each."""
        return _sums(self.numbers).astype(int)

    @property
    def centres(self) -> np.ndarray:
        """(count, 2): the mean row and column of each."""
        height, width = self.numbers.shape
        places = np.broadcast_arrays(np.arange(height)[:, None], np.arange(width))
        return np.stack([*map(self._mean, places)], 1)

    def means(self, picture: np.ndarray) -> np.ndarray:
        """(count, channels): the mean values of each in an image of the same height and width."""
        return np.stack([*map(self._mean, np.moveaxis(np.atleast_3d(picture), 2, 0))], 1)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return _sums(self.numbers, values) / self.areas

    @classmethod
    def connected(cls, probabilities: np.ndarray) -> Self:
        """The connected areas of each class but the first, with their mean probabilities."""
        classes = probabilities.argmax(-1).astype(np.int32)
        numbers = regions(classes)
        labels = np.zeros(numbers.max() + 1, int)
        labels[numbers] = classes
        scores = _sums(numbers, probabilities.max(-1)) / _sums(numbers)
        return cls(numbers, labels[1:], scores)


def flooded(depth: np.ndarray, foreground: np.ndarray, peaks: Peaks) -> Objects:
    """Shares the `foreground` out among the `peaks`, along the valleys of `depth`."""
    from scipy import ndimage
    from skimage.segmentation import watershed

    at, own = (peaks.y, peaks.x), np.arange(1, len(peaks) + 1, dtype=np.int32)
    foreground = foreground.copy()
    foreground[at] = True
    areas, count = ndimage.label(foreground)
    # An area with one peak is that peak's, however far it stretches.
    owners = np.zeros(count + 1, np.int32)
    owners[areas[at]] = own
    is_shared = np.bincount(areas[at], minlength=count + 1) > 1
    numbers, shared = owners[areas], is_shared[areas]
    seeds = areas
    seeds[:], seeds[at] = 0, own
    for corner in itertools.product(*(range(0, size, _TILE) for size in depth.shape)):
        tile = tuple(slice(start, start + _TILE) for start in corner)
        if shared[tile].any():
            wide = tuple(
                slice(max(0, start - _MARGIN), start + _TILE + _MARGIN) for start in corner
            )
            inner = tuple(
                slice(min(start, _MARGIN), min(start, _MARGIN) + _TILE) for start in corner
            )
            basins = watershed(-depth[wide], seeds[wide], mask=shared[wide])
            np.copyto(numbers[tile], basins[inner], where=shared[tile])
    return Objects(numbers, peaks.labels, peaks.scores)


def _sums(numbers: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """The sum of `values` over each object of a label image, or without them its area."""
    count, step = int(numbers.max()) + 1, max(1, 2**22 // numbers.shape[1])
    total = np.zeros(count)
    for start in range(0, len(numbers), step):  # bincount makes 64-bit copies of both
        rows = slice(start, start + step)
        weights = None if values is None else values[rows].ravel()
        total += np.bincount(numbers[rows].ravel(), weights, count)
    return total[1:]
