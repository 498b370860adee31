"""Objects as numbered areas of an image."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from deepconv.data.dataset import Dataset

_FEWEST_NUMBERED = 6
_PIXELS_AT_ONCE = 1 << 22  # A distance transform takes some 40 bytes for each.


class Marks(NamedTuple):
    """The objects of an image that are known by their places, and not by their outlines.

    Attributes:
        places: (count, 2): the row and column of each.
        labels: (count,): the class of each, or -1 for one to leave out.
        sizes: (count, 2): the height and width of each one's box; 0 for a point.
        crowds: The pixels in which there may be further objects, if there are any.
    """

    places: np.ndarray
    labels: np.ndarray
    sizes: np.ndarray
    crowds: np.ndarray | None = None

    def as_discs(
        self, shape: tuple[int, ...], radius: float, left_out: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The class and the object of each pixel. A place that is `left_out` gets no disc."""
        places, classes = self.places, self.labels
        if left_out is not None:
            is_kept = (classes < 0) | ~left_out[tuple(places.T)]
            places, classes = places[is_kept], classes[is_kept]
        numbers = discs(shape, places, radius)
        labels = np.pad(classes, (1, 0)).astype(np.int32)[numbers]
        if self.crowds is not None:
            labels[self.crowds & (labels == 0)] = -1
        return labels, numbers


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

    points = np.reshape(points, (-1, 2))
    numbers, margin = np.zeros(shape, np.int32), int(radius)
    step = max(_PIXELS_AT_ONCE // shape[1], 2 * margin, 1)
    for top in range(0, shape[0], step):
        start, stop = max(top - margin, 0), min(top + step + margin, shape[0])
        if (near := np.flatnonzero((start <= points[:, 0]) & (points[:, 0] < stop))).size:
            seeds = np.zeros((stop - start, shape[1]), np.int32)
            seeds[points[near, 0] - start, points[near, 1]] = near + 1
            distance, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
            strip = np.where(distance <= radius, seeds[tuple(nearest)], 0)
            numbers[top : top + step] = strip[top - start :][:step]
    return numbers


def are_dots(numbered: Sequence[np.ndarray], radius: float | None) -> bool:
    """Whether most objects are single pixels, or far smaller than the disc of a given radius."""
    areas = np.concatenate([np.bincount(numbers[numbers > 0]) for numbers in numbered])
    largest = max(1, np.pi * (radius or 0) ** 2 / 4)
    return bool(areas.any() and np.median(areas[areas > 0]) <= largest)


def as_marks(numbers: np.ndarray) -> Marks:
    """The middle of each numbered dot."""
    places = np.rint(centres(numbers)).astype(int)
    return Marks(places, np.ones(len(places), np.int32), np.zeros(places.shape))


def centres(numbers: np.ndarray) -> np.ndarray:
    """(count, 2): the mean row and column of each numbered object, in the order of the numbers."""
    rows, columns = np.nonzero(numbers > 0)
    own = numbers[rows, columns]
    areas = np.bincount(own)
    sums = np.stack([np.bincount(own, at) for at in (rows, columns)], 1)
    return sums[areas > 0] / areas[areas > 0, None]


def mostly_on(numbers: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """The pixels of the objects of which at least half is `left_out`.

    Example:
        >>> mostly_on(np.array([0, 1, 1, 1, 2, 2, 2]), np.array([1, 1, 0, 0, 0, 1, 1], bool)) * 1
        array([0, 0, 0, 0, 1, 1, 1])
    """
    is_object = numbers > 0
    own, pixels = numbers[is_object], np.zeros(numbers.shape, bool)
    pixels[is_object] = (2 * np.bincount(own, left_out[is_object]) >= np.bincount(own))[own]
    return pixels


def are_numbered(masks: np.ndarray) -> bool:
    """Whether masks count up to another number in each image, with one area for each value."""
    shown = [np.flatnonzero(np.bincount(mask[mask > 0])) for mask in masks]
    counts = [len(values) for values in shown]
    if max(counts) < _FEWEST_NUMBERED or len(set(counts) - {0}) < 2:
        return False
    are_in_a_row = all(values.max(initial=0) == len(values) for values in shown)
    return are_in_a_row and sum(regions(mask).max() for mask in masks) < 1.5 * sum(counts)


def distances_inside(
    numbers: np.ndarray, margin: int
) -> Iterator[tuple[tuple[slice, ...], np.ndarray, np.ndarray]]:
    """Each object's box with a `margin`, its pixels there, and their distances from its edge.

    The image's edge is no object's edge: the object goes on beyond it.
    """
    from scipy import ndimage

    for number, box in enumerate(ndimage.find_objects(numbers), 1):
        if box is not None:
            box = tuple(slice(max(0, span.start - margin), span.stop + margin) for span in box)
            inside = numbers[box] == number
            yield box, inside, ndimage.distance_transform_edt(inside)


def depths(numbers: np.ndarray) -> np.ndarray:
    """Each pixel's distance from its object's edge, as a share of the greatest in that object.

    It is 0 along the contact with another object, but never in an object's inner half.

    Example:
        >>> depths(np.array([[0, 1, 1, 1, 2, 2]])).tolist()
        [[0.0, 0.5, 1.0, 0.0, 0.0, 1.0]]
    """
    from scipy import ndimage

    shares = np.zeros(numbers.shape, np.float32)
    for box, inside, depth in distances_inside(numbers, margin=2):
        deepest = depth.max()
        if (others := (numbers[box] > 0) & ~inside).any():
            is_near = ndimage.distance_transform_edt(~others) <= max(2, deepest / 4)
            depth[is_near & (depth <= deepest / 2)] = 0
        shares[box] += depth / deepest
    return shares


def objects_of(data: Dataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The mask and the instances of each image."""
    for index, mask in enumerate(data.labels):
        yield mask, regions(mask) if data.instances is None else data.instances[index]
