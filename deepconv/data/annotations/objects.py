"""Objects as numbered areas of an image."""

from collections.abc import Iterator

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


def objects_of(data: Dataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The mask and the instances of each image."""
    for index, mask in enumerate(data.labels):
        yield mask, regions(mask) if data.instances is None else data.instances[index]
