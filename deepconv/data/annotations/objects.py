"""Objects as numbered areas of an image."""

from collections.abc import Iterator, Sequence

import numpy as np

from deepconv.data.dataset import Dataset


def regions(mask: np.ndarray) -> np.ndarray:
    """Numbers the connected areas of each class above 0, from 1. Corners do not connect.

    Example:
        >>> regions(np.array([[1, 0, 1, 2]])).tolist()
        [[1, 0, 2, 3]]
    """
    from scipy import ndimage

    numbers, count = np.zeros(mask.shape, np.int32), 0
    for label, box in enumerate(ndimage.find_objects(np.maximum(mask, 0)), 1):
        if box is not None:
            own, added = ndimage.label(mask[box] == label)
            numbers[box] += np.where(own > 0, own + count, 0)
            count += added
    return numbers


def discs(shape: tuple[int, ...], points: np.ndarray, radius: float) -> np.ndarray:
    """Numbers the pixels within `radius` of a (row, column) point after the nearest, from 1."""
    from scipy import ndimage

    numbers = np.zeros(shape, np.int32)
    if not len(points):
        return numbers
    numbers[tuple(points.T)] = np.arange(1, len(points) + 1)
    distance, nearest = ndimage.distance_transform_edt(numbers == 0, return_indices=True)
    return np.where(distance <= radius, numbers[tuple(nearest)], 0)


def are_dots(numbered: Sequence[np.ndarray], radius: float | None) -> bool:
    """Whether most objects are single pixels, or far smaller than the disc of a given radius."""
    areas = np.concatenate([np.bincount(numbers[numbers > 0]) for numbers in numbered])
    largest = max(1, np.pi * (radius or 0) ** 2 / 4)
    return bool(areas.any() and np.median(areas[areas > 0]) <= largest)


def grown(numbers: np.ndarray, radius: float) -> np.ndarray:
    """Puts a disc round the middle of each numbered object. Pixels of -1 stay so."""
    from scipy import ndimage

    middles = ndimage.center_of_mass(numbers > 0, numbers, np.unique(numbers[numbers > 0]))
    points = np.rint(middles).astype(int).reshape(-1, 2)
    return np.where(numbers < 0, -1, discs(numbers.shape, points, radius))


def objects_of(data: Dataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The mask and the instances of each image."""
    for index, mask in enumerate(data.labels):
        yield mask, regions(mask) if data.instances is None else data.instances[index]
