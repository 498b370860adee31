"""What the tasks that find and count objects have in common."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from deepconv.data import Dataset
from deepconv.data.annotations import palettes
from deepconv.data.annotations.objects import objects_of
from deepconv.tasks.matching import Detection, match
from deepconv.tasks.peaks import LOWEST_SCORE, Peaks, check_threshold
from deepconv.tasks.task import Trained
from deepconv.tasks.tiles import PixelTask


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectTask(PixelTask):
    """Base class of `Instances` and `Detect`.

    Objects are the data's `instances`, or else the connected regions of its masks. Class 0 is the
    background.

    Attributes:
        threshold: The least score of a peak. If None, it is chosen once the model is trained.
    """

    balance: float = 0.5
    threshold: float | None = None

    kind = "detect"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None:
            check_threshold(self.threshold)

    def check(self, output_shape: tuple[int, ...], data: Dataset) -> None:
        if data.labels.ndim == 3 and data.labels.max() < 1:
            raise ValueError(f"{data} has no object to learn from")
        super().check(output_shape, data)

    def check_outlines(self) -> None:
        raise TypeError(
            "this model has learned where objects are, but not their outlines. Train one with"
            " --task=detect, or tasks.Instances(), on masks or polygons of whole objects"
        )

    def evaluate(self, model: Trained, data: Dataset, **how: Any) -> Detection:
        data = palettes.matched(data, model)
        scans = self.scan_each(model, data, how["precision"])
        return self.score(scans, data, threshold=model.threshold)

    def score(self, maps: Iterable[np.ndarray], data: Dataset, *, threshold: float) -> Detection:
        """Matches the peaks in the scan of each image with its objects."""
        return self._matched((self.peaks(each, LOWEST_SCORE) for each in maps), data, threshold)

    def _matched(self, found: Iterable[Peaks], data: Dataset, threshold: float) -> Detection:
        scores, hits, objects = [], [], []
        for peaks, (mask, instances) in zip(found, objects_of(data), strict=True):
            counted = mask[peaks.y, peaks.x] >= 0
            scores.append(peaks.scores[counted])
            hits.append(match(peaks, mask, instances)[counted])
            objects.append(len(np.unique(instances[instances > 0])))
        sizes = np.array([[*map(len, scores)], objects]).T
        return Detection(
            len(data), sum(objects), np.concatenate(scores), np.concatenate(hits), threshold, sizes
        )
