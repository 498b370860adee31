"""How large the labelled things are, and the scale at which a net sees them best."""

from typing import NamedTuple

import numpy as np

from deepconv.data import Dataset
from deepconv.data.annotations.objects import objects_of
from deepconv.nets.unet import MOST_SHRINKING
from deepconv.tasks.instances import has_outlines

_POINT, _OUTLINE, _REGION = 9, 12, 8
"""The pixels that shrinking leaves of an object to count, a small one to outline, and a region."""
_MOST_FOR_REGIONS = 4  # they may be told apart by a fine texture alone
_SMALLEST_IMAGE = 64


class Sizes(NamedTuple):
    """What the labels show, in pixels of the images.

    Attributes:
        text: The same in words.
        largest: The size across that a net must take in, at least.
        shrinking: By what whole factor the images' resolution can be lowered.
    """

    text: str
    largest: float
    shrinking: int


def of_objects(data: Dataset) -> Sizes:
    """An object's size is the diameter of a disc of its area."""
    areas = np.concatenate([np.bincount(numbers.ravel())[1:] for _, numbers in objects_of(data)])
    if not areas.any():
        raise ValueError(f"{data} has no object to learn from")
    diameters = 2 * np.sqrt(areas[areas > 0] / np.pi)
    small, usual, large = np.percentile(diameters, [25, 50, 95])
    if has_outlines(data):
        shrinking = small / _OUTLINE
    else:
        usual = large = 2 * data.reading["radius"]
        shrinking = usual / _POINT
    text = f"{len(diameters):,} objects, about {usual:.0f} pixels across"
    return Sizes(text, float(large), _within_images(shrinking, MOST_SHRINKING, data))


def of_regions(data: Dataset) -> Sizes:
    """A class's width is twice its area over the length of its borders, as a strip's is."""
    areas, borders = np.zeros((2, len(data.classes)))
    for mask in data.labels:
        areas += np.bincount(mask[mask >= 0], minlength=len(areas))
        for one, other in (mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1]):
            differ = (one != other) & (one >= 0) & (other >= 0)
            borders += np.bincount(np.append(one[differ], other[differ]), minlength=len(areas))
    if not borders.any():  # as with scribbles, which say nothing of sizes
        return Sizes("no two classes touch", 0, 1)
    widths = np.where(borders > 0, 2 * areas / np.maximum(borders, 1), np.inf)
    width, name = float(widths.min()), data.classes[widths.argmin()]
    text = f"the thinnest class, {name!r}, is about {width:.0f} pixels wide"
    return Sizes(text, width, _within_images(width / _REGION, _MOST_FOR_REGIONS, data))


def _within_images(shrinking: float, most: int, data: Dataset) -> int:
    return max(1, int(min(shrinking, most, min(data.image_shape[:2]) / _SMALLEST_IMAGE)))
