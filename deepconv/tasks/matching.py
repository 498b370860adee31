"""Matches peaks with objects, one to one, and counts the hits."""

import dataclasses

import numpy as np

from deepconv.table import Table
from deepconv.tasks.peaks import Peaks
from deepconv.tasks.result import Result

_THRESHOLDS = np.linspace(0.05, 0.95, 19).round(2)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Detection(Result):
    """How well objects were found. A hit is a peak inside an unmatched object of its class.

    Attributes:
        count: The number of images.
        objects: How many objects they hold.
        scores: The score of every peak, also of those below the threshold.
        hits: Whether each is a hit.
        threshold: The least score that counts.
        sizes: (count, 2): how many of the peaks, and of the objects, each image has.
    """

    count: int
    objects: int
    scores: np.ndarray
    hits: np.ndarray
    threshold: float
    sizes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 2), np.int64))

    @property
    def by_example(self) -> tuple[np.ndarray, np.ndarray]:
        images, kept = np.repeat(np.arange(self.count), self.sizes[:, 0]), self._kept
        chances = np.bincount(images[kept], minlength=self.count) + self.sizes[:, 1]
        return chances - 2 * np.bincount(images[kept & self.hits], minlength=self.count), chances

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
        return {name: getattr(self, name) for name in ("f1", "precision", "recall", "threshold")}

    def best_threshold(self) -> float:
        """The threshold with the best F1, smoothed so that no single peak decides."""
        f1 = np.array([dataclasses.replace(self, threshold=value).f1 for value in _THRESHOLDS])
        smooth = np.convolve(np.pad(f1, 2, "edge"), [1, 2, 3, 2, 1], "valid")
        best = _THRESHOLDS[smooth >= smooth.max() - 1e-9]
        return float(best[len(best) // 2])

    def table(self) -> Table:
        rows = [(name.capitalize(), f"{value:.3f}") for name, value in self.metrics.items()]
        counts = {"Objects": self.objects, "Found": self.found, "Matched": self.matched}
        rows.insert(0, ("Error, one minus F1", f"{self.error:.2f}%{self._interval()}"))
        return Table(("Measure", "Value"), rows + [(name, f"{n:,}") for name, n in counts.items()])

    def __repr__(self) -> str:
        return (
            f"Detection(F1 {self.f1:.3f}: {self.matched:,} of {self.objects:,} objects, with"
            f" {self.found - self.matched:,} false alarms)"
        )


def match(peaks: Peaks, mask: np.ndarray, instances: np.ndarray) -> np.ndarray:
    """Whether each peak is the likeliest one of the right class inside some object."""
    inside = np.where(mask[peaks.y, peaks.x] == peaks.labels, instances[peaks.y, peaks.x], 0)
    hits = np.zeros(len(peaks), bool)
    hits[np.unique(inside, return_index=True)[1]] = True
    return hits & (inside > 0)
