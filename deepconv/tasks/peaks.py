"""From a map of probabilities to a list of objects."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

SMOOTHING = 1.0
"""The standard deviation, in pixels, of the blur before peaks are sought."""
LOWEST_SCORE = 0.02


class Valley(NamedTuple):
    """What parts two peaks.

    Attributes:
        dip: They are two objects if the map falls below this share of the lower one between them.
        steps: The number of levels at which that is tried.
    """

    dip: float
    steps: int

    @property
    def levels(self) -> np.ndarray:
        return self.dip * np.geomspace(LOWEST_SCORE, 0.98, self.steps)


DEEP = Valley(0.7, 24)
"""For a window's probabilities, which are rough inside an object."""


@dataclasses.dataclass(frozen=True, eq=False)
class Peaks:
    """The objects found in one image, likeliest first.

    Attributes:
        x: The column of each.
        y: Its row.
        labels: Its index among the model's classes; never 0, the background.
        scores: Its smoothed probability.
    """

    x: np.ndarray
    y: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def reaching(self, threshold: float) -> Self:
        """Those that a search with this higher threshold would have found."""
        return self.where(self.scores >= threshold)

    def where(self, kept: np.ndarray) -> Self:
        """Those for which `kept` is true."""
        return type(self)(self.x[kept], self.y[kept], self.labels[kept], self.scores[kept])


def find_peaks(probabilities: np.ndarray, *, threshold: float = 0.5) -> Peaks:
    """One peak for each object in the probabilities of a scanned image. Class 0 is the background.

    Args:
        probabilities: (height, width, classes).
        threshold: The least score that is kept, from 0.02 to 1.

    Example:
        >>> found = np.zeros((20, 30))
        >>> found[4:9, 20:25] = 1
        >>> peaks = find_peaks(np.stack([1 - found, found], axis=-1))
        >>> peaks.x.tolist(), peaks.y.tolist()
        ([22], [6])
    """
    if probabilities.ndim != 3 or probabilities.shape[2] < 2:
        raise ValueError(
            "probabilities must have shape (height, width, classes), with the negative class and"
            f" at least one other; got {probabilities.shape}"
        )
    return find_summits(probabilities[..., 1:].max(-1), probabilities[..., 1:], threshold, DEEP)


def find_summits(
    height: np.ndarray, classes: np.ndarray, threshold: float, valley: Valley
) -> Peaks:
    """The peaks of `height`. `classes` has the probabilities of all classes but the background."""
    from scipy import ndimage

    check_threshold(threshold)
    height = ndimage.gaussian_filter(height, SMOOTHING, mode="mirror")
    y, x = np.nonzero((height >= threshold) & (height == ndimage.maximum_filter(height, 3)))
    order = np.argsort(-height[y, x], kind="stable")
    y, x = y[order], x[order]
    scores = height[y, x]
    # A summit is kept if it is the highest of its island when the map is flooded to its level.
    levels = np.maximum(np.searchsorted(valley.levels, valley.dip * scores, side="right") - 1, 0)
    kept = np.zeros(len(scores), bool)
    for level in np.unique(levels):
        islands = ndimage.label(height > valley.levels[level], np.ones((3, 3)))[0][y, x]
        highest = np.unique(islands, return_index=True)[1]
        kept[highest[levels[highest] == level]] = True
    y, x = y[kept], x[kept]
    labels = 1 + classes[y, x].argmax(-1)
    # The summit of a cut object is often on the image's very edge. The object lies inside.
    y, x = (
        at.clip(1, size - 2) if size > 2 else at
        for at, size in zip((y, x), height.shape, strict=True)
    )
    return Peaks(x, y, labels, scores[kept])


def check_threshold(threshold: float) -> None:
    """Refuses a threshold that is not a probability of at least `LOWEST_SCORE`."""
    if not LOWEST_SCORE <= threshold <= 1:
        raise ValueError(f"threshold must lie from {LOWEST_SCORE} to 1, got {threshold}")


def method(height: str, valley: Valley) -> str:
    """`find_summits` in words, for those who have only an exported model."""
    return (
        f"Take {height}, and blur it with a Gaussian of standard deviation {SMOOTHING:g}, cut off"
        " at 4 deviations, over a mirrored border (cb|abc). A summit is a pixel that reaches the"
        " threshold and is the largest of its 3x3 neighbours; its score is its height. The levels"
        f" are {valley.dip} times {valley.steps} geometric steps from {LOWEST_SCORE} to 0.98, and a"
        f" summit's level is the highest that is at most {valley.dip} times its score. Keep a"
        " summit if it is the highest, or among equals the first row by row, in its 8-connected"
        " area above that level. Its label is the likeliest class after the first at that pixel."
        " Move summits on the image's edge one pixel inwards."
    )
