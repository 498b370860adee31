"""Matches peaks with objects, one to one, and counts the hits."""

import dataclasses

import numpy as np

from deepconv.table import Table
from deepconv.tasks.outlines import Objects
from deepconv.tasks.peaks import Peaks
from deepconv.tasks.result import Result

_THRESHOLDS = np.linspace(0.05, 0.95, 19).round(2)
OVERLAPS = np.linspace(0.5, 0.95, 10).round(2)
"""The values of intersection over union (IoU) at which outlines are matched."""
_TITLES = {
    "count_error": "Count error, in objects an image",
    "count_bias": "Count bias, found minus labelled",
    "average_precision_50": "Average precision at IoU 0.5",
    "average_precision_50_95": "Average precision at IoU 0.5 to 0.95",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Detection(Result):
    """How well objects were found. A hit is a peak inside an unmatched object of its class.

    Attributes:
        count: The number of images.
        objects: How many objects they hold.
        scores: The score of every peak, also of those below the threshold.
        hits: Whether each is a hit.
        threshold: The least score that counts.
        sizes: (count, 2): how many of the peaks, and of the objects, each image has. Without it,
            the images count as one.
        average_precisions: (count, 10): what the function of that name gave for each image, if
            outlines were compared.
    """

    count: int
    objects: int
    scores: np.ndarray
    hits: np.ndarray
    threshold: float
    sizes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 2), np.int64))
    average_precisions: np.ndarray | None = None

    @property
    def by_example(self) -> tuple[np.ndarray, np.ndarray]:
        chances = self.counts.sum(1)
        return chances - 2 * self._by_image(self._kept & self.hits), chances

    @property
    def counts(self) -> np.ndarray:
        """(count, 2): how many objects were found in each image, and how many it has."""
        return np.stack([self._by_image(self._kept), self._sizes[:, 1]], 1)

    @property
    def count_error(self) -> float:
        """By how many objects an image's count is off, on average."""
        return float(np.abs(np.diff(self.counts)).mean())

    @property
    def count_bias(self) -> float:
        """How many objects too many an image gets, on average; negative if too few."""
        return (self.found - self.objects) / max(self.count, 1)

    @property
    def _sizes(self) -> np.ndarray:
        """`sizes`, or else all the peaks and objects as those of the first image."""
        if len(self.sizes):
            return self.sizes
        return np.pad([[len(self.scores), self.objects]], [(0, max(self.count - 1, 0)), (0, 0)])

    def _by_image(self, marked: np.ndarray) -> np.ndarray:
        images = np.repeat(np.arange(len(self._sizes)), self._sizes[:, 0])
        return np.bincount(images[marked], minlength=len(self._sizes))

    @property
    def _kept(self) -> np.ndarray:
        return self.scores >= self.threshold

    @property
    def found(self) -> int:
        """How many peaks reach the threshold."""
        return int(np.sum(self._kept))

    @property
    def matched(self) -> int:
        """How many of those are hits."""
        return int(np.sum(self.hits[self._kept]))

    @property
    def precision(self) -> float:
        """The share of the peaks that are hits; 1 if there is no peak."""
        return self.matched / self.found if self.found else 1.0

    @property
    def recall(self) -> float:
        """The share of the objects that are hit; 1 if there is no object."""
        return self.matched / self.objects if self.objects else 1.0

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.matched / total if (total := self.found + self.objects) else 1.0

    @property
    def error(self) -> float:
        """One minus F1, in percent."""
        total = self.found + self.objects
        return 100 * (total - 2 * self.matched) / max(total, 1)

    @property
    def metrics(self) -> dict[str, float]:
        names = ["f1", "precision", "recall", "threshold"]
        names += ["count_error"] * (len(self.sizes) == self.count or self.count == 1)
        figures = {name: getattr(self, name) for name in [*names, "count_bias"]}
        if self.average_precisions is not None:
            figures |= mean_precisions(self.average_precisions)
        return figures

    def best_threshold(self) -> float:
        """The threshold with the best F1, smoothed so that no single peak decides."""
        f1 = np.array([dataclasses.replace(self, threshold=value).f1 for value in _THRESHOLDS])
        smooth = np.convolve(np.pad(f1, 2, "edge"), [1, 2, 3, 2, 1], "valid")
        best = _THRESHOLDS[smooth >= smooth.max() - 1e-9]
        return float(best[len(best) // 2])

    def table(self) -> Table:
        rows = [
            (_TITLES.get(name, name.capitalize()), f"{value:.3f}")
            for name, value in self.metrics.items()
        ]
        counts = {"Objects": self.objects, "Found": self.found, "Matched": self.matched}
        rows.insert(0, ("Error, one minus F1", f"{self.error:.2f}%{self._interval()}"))
        return Table(("Measure", "Value"), rows + [(name, f"{n:,}") for name, n in counts.items()])

    def _headline(self) -> str:
        return (
            f"F1 {self.f1:.3f}: {self.matched:,} of {self.objects:,} objects, with"
            f" {self.found - self.matched:,} false alarms"
        )


def match(peaks: Peaks, mask: np.ndarray, instances: np.ndarray) -> np.ndarray:
    """Whether each peak is the likeliest one of the right class inside some object."""
    inside = np.where(mask[peaks.y, peaks.x] == peaks.labels, instances[peaks.y, peaks.x], 0)
    hits = np.zeros(len(peaks), bool)
    hits[np.unique(inside, return_index=True)[1]] = True
    return hits & (inside > 0)


def average_precisions(found: Objects, mask: np.ndarray, instances: np.ndarray) -> np.ndarray:
    """Matches over matches, false objects and missed ones, at each of the `OVERLAPS`.

    That is the average precision of the 2018 Data Science Bowl, and not COCO's area under a curve.
    Two objects of one class match if their IoU reaches the overlap. Ignored pixels count for
    neither, and a found object that lies mostly on them is left out. It is NaN if no object was
    either labelled or found.
    """
    count = len(found) + 1
    areas = np.bincount(found.numbers[mask >= 0], minlength=count)
    is_counted = 2 * areas > np.bincount(found.numbers.ravel(), minlength=count)
    is_counted[0] = False
    inside = instances > 0
    true, guessed = instances[inside].astype(np.int64), found.numbers[inside]
    true_areas = np.bincount(true)
    is_alike = is_counted[guessed] & (np.pad(found.labels, (1, 0))[guessed] == mask[inside])
    pairs, shared = np.unique((true * count + guessed)[is_alike], return_counts=True)
    true, guessed = np.divmod(pairs, count)
    overlaps = shared / (true_areas[true] + areas[guessed] - shared)
    # Only at exactly one half can an object have two partners, and those then have no other.
    matches = np.array(
        [
            len(np.unique(true[near])) + len(np.unique(guessed[near])) - near.sum()
            for near in overlaps[None] >= OVERLAPS[:, None]
        ]
    )
    total = np.count_nonzero(true_areas) + is_counted.sum()
    return matches / (total - matches) if total else np.full(len(OVERLAPS), np.nan)


def mean_precisions(by_image: np.ndarray) -> dict[str, float]:
    """The metrics of (count, 10) `average_precisions`, over the images that have any."""
    shown = by_image[~np.isnan(by_image[:, 0])]
    means = shown.mean(0) if len(shown) else np.ones(len(OVERLAPS))
    return {"average_precision_50": float(means[0]), "average_precision_50_95": float(means.mean())}
