"""How large the objects are that points mark: from the images around them, and their spacing."""

import math
from collections.abc import Sequence

import numpy as np

from deepconv.data.annotations.objects import Marks

SMALLEST, LARGEST = 3, 128
UNSEEN = 8
"""The radius of objects that the mean image around their points does not show."""
_EDGE = 0.25
"""The share of an object's contrast that is left at its edge."""
_STANDARD_ERRORS = 4
_MOST_POINTS = 1000
_DIRECTIONS = np.linspace(0, 2 * np.pi, 16, endpoint=False)


def radius_of(images: Sequence[np.ndarray], marks: Sequence[Marks]) -> float:
    """The distance at which the mean object fades into its surroundings, in whole pixels.

    It is at most half the usual distance to the nearest neighbour. That distance alone would make
    rare objects large. Boxes tell their own size: the radius is half their usual shorter side.

    Args:
        images: Each (height, width, channels).
        marks: Those of each image.
    """
    sides = np.concatenate([own.sizes[own.labels > 0].min(1) for own in marks])
    if len(sides) and (side := np.median(sides)):
        return float(max(SMALLEST, round(side / 2)))
    points = [own.places[own.labels > 0] for own in marks]
    spacing = _spacing(points)
    farthest = min(spacing, 2 * LARGEST, *(max(image.shape[:2]) / 2 for image in images))
    seen = _fading_distance(_profiles(images, points, max(math.ceil(farthest), 2 * SMALLEST)))
    return float(max(SMALLEST, round(min(seen or UNSEEN, spacing / 2, LARGEST))))


def _spacing(points: Sequence[np.ndarray]) -> float:
    """The median distance to the nearest neighbour; infinite if no image has two points."""
    from scipy import spatial

    distinct = (np.unique(own, axis=0) for own in points if len(own))
    nearest = [spatial.KDTree(own).query(own, [2])[0] for own in distinct if len(own) > 1]
    return float(np.median(np.concatenate(nearest))) if nearest else math.inf


def _profiles(images: Sequence[np.ndarray], points: Sequence[np.ndarray], count: int) -> np.ndarray:
    """(points, count, channels): the mean at each distance, less that of the outer half."""
    every = max(1, math.ceil(sum(map(len, points)) / _MOST_POINTS))
    circles = (
        np.arange(count)[:, None] * np.stack([np.sin(_DIRECTIONS), np.cos(_DIRECTIONS)])[:, None]
    )
    channels = max(image.shape[2] for image in images)
    found = []
    for image, own in zip(images, points, strict=True):
        rows, columns = (
            np.rint(own[::every, axis, None, None] + circles[axis]).astype(int).clip(0, size - 1)
            for axis, size in enumerate(image.shape[:2])
        )
        means = image[rows, columns].mean(2)[..., np.arange(channels) % image.shape[2]]
        found.append(means - means[:, count // 2 :].mean(1, keepdims=True))
    return np.concatenate(found)


def _fading_distance(profiles: np.ndarray) -> float | None:
    if len(profiles) < 2:
        return None
    mean = profiles.mean(0)
    strongest = int(np.linalg.norm(mean[: len(mean) // 2], axis=1).argmax())
    along = profiles @ mean[strongest]
    contrast = along.mean(0)
    if contrast[strongest] <= _STANDARD_ERRORS * along[:, strongest].std() / len(along) ** 0.5:
        return None
    return strongest + float(np.argmax(contrast[strongest:] < _EDGE * contrast[strongest])) - 0.5
