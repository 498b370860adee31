"""From a map of probabilities to a list of objects."""

import dataclasses

import numpy as np

SMOOTHING = 1.0
"""The standard deviation, in pixels, of the blur before peaks are sought."""
DIP = 0.7
"""Two peaks are two objects if the map falls below this share of the lower one between them."""
LOWEST_SCORE = 0.02
_LEVELS = DIP * np.geomspace(LOWEST_SCORE, 0.98, 24)
METHOD = (
    "Take the largest probability of the classes after the first, and blur it with a Gaussian of"
    f" standard deviation {SMOOTHING:g}, cut off at 4 deviations, over a mirrored border (cb|abc)."
    " A summit is a pixel that reaches the threshold and is the largest of its 3x3 neighbours; its"
    f" score is its height. The levels are {DIP} times {len(_LEVELS)} geometric steps from"
    f" {LOWEST_SCORE} to 0.98, and a summit's level is the highest that is at most {DIP} times its"
    " score. Keep a summit if it is the highest, or among equals the first row by row, in its"
    " 8-connected area above that level. Its label is the likeliest class after the first at that"
    " pixel. Move summits on the image's edge one pixel inwards."
)
"""`find_peaks` in words, for those who have only an exported model."""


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
    from scipy import ndimage

    check_threshold(threshold)
    if probabilities.ndim != 3 or probabilities.shape[2] < 2:
        raise ValueError(
            "probabilities must have shape (height, width, classes), with the negative class and"
            f" at least one other; got {probabilities.shape}"
        )
    height = ndimage.gaussian_filter(probabilities[..., 1:].max(-1), SMOOTHING, mode="mirror")
    y, x = np.nonzero((height >= threshold) & (height == ndimage.maximum_filter(height, 3)))
    order = np.argsort(-height[y, x], kind="stable")
    y, x = y[order], x[order]
    scores = height[y, x]
    # A summit is kept if it is the highest of its island when the map is flooded to its level.
    levels = np.maximum(np.searchsorted(_LEVELS, DIP * scores, side="right") - 1, 0)
    kept = np.zeros(len(scores), bool)
    for level in np.unique(levels):
        islands = ndimage.label(height > _LEVELS[level], np.ones((3, 3)))[0][y, x]
        highest = np.unique(islands, return_index=True)[1]
        kept[highest[levels[highest] == level]] = True
    y, x = y[kept], x[kept]
    labels = 1 + probabilities[y, x, 1:].argmax(-1)
    # Mirroring puts the summit of a cut object on the image's very edge. The object lies inside.
    y, x = (
        at.clip(1, size - 2) if size > 2 else at
        for at, size in zip((y, x), height.shape, strict=True)
    )
    return Peaks(x, y, labels, scores[kept])


def check_threshold(threshold: float) -> None:
    """Refuses a threshold that is not a probability of at least `LOWEST_SCORE`."""
    if not LOWEST_SCORE <= threshold <= 1:
        raise ValueError(f"threshold must lie from {LOWEST_SCORE} to 1, got {threshold}")
