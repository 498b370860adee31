"""Finding objects as the talk does: by classifying the windows that have one in their middle."""

import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np

from deepconv import nets
from deepconv.data import Dataset
from deepconv.data.annotations.objects import distances_inside, objects_of
from deepconv.data.splits import sparing_classes
from deepconv.tasks.finding import ObjectTask
from deepconv.tasks.peaks import DEEP, method
from deepconv.tasks.task import Trained
from deepconv.tasks.tiles import OnTiles

HELD_OUT = 0.1
"""The share of the images on which the threshold is chosen."""
CORE, RIM = 0.6, 0.5
"""Depths inside an object, as shares of its deepest. Between them, pixels are ignored."""
NEGATIVES = ("none", "background", "partial")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Detect(ObjectTask):
    """Learns to find the middle of each object. `PixelTask` describes the other settings.

    Attributes:
        negatives: What the negative class is made of: "none"; "background"; or "partial", which
            adds the windows that are off an object's middle, and so parts objects that touch.
        hard_negatives: The share of each tile's windows that are mined at every step: the negatives
            that the net gets most wrong. They count five times.
        threshold: The least score of a peak. If None, a tenth of the images are kept from training,
            and the trained model's task holds the threshold with the best F1 on them. If no image
            with objects can be spared without losing a class, all serve for both. Groups and
            copies stay together.
    """

    negatives: str = "partial"
    hard_negatives: float = 0.01

    unrecorded_radius = 6  # that of points, for the models of 0.2.0, which stored only a given one

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.negatives not in NEGATIVES:
            raise ValueError(f"negatives must be one of {NEGATIVES}, got {self.negatives!r}")
        if not 0 <= self.hard_negatives <= 1:
            raise ValueError(f"hard_negatives must lie from 0 to 1, got {self.hard_negatives}")

    def targets(self, data: Dataset) -> tuple[Dataset, np.ndarray]:
        data = self._split(data)[0]
        return data, np.stack([self._cores(*pair) for pair in objects_of(data)])

    def prepare(self, net: nets.Net, data: Dataset) -> tuple[OnTiles, Dataset]:
        task, tiles = super().prepare(net, data)
        return dataclasses.replace(task, mined=self.hard_negatives), tiles

    def finish(self, scan: Callable[[np.ndarray], np.ndarray], data: Dataset) -> Self:
        if self.threshold is not None:
            return self
        held_out = self._split(data)[1]
        scans = (scan(held_out.images[index]) for index in range(len(held_out)))
        threshold = self.score(scans, held_out, threshold=0.5).best_threshold()
        return dataclasses.replace(self, threshold=threshold)

    def export_metadata(self, model: Trained) -> dict[str, str]:
        peaks = method("the largest probability of the classes after the first", DEEP)
        return {"threshold": str(model.threshold), "peaks": peaks}

    def _split(self, data: Dataset) -> tuple[Dataset, Dataset]:
        """The images to train on, and those for the threshold. Both get some that have objects."""
        if self.threshold is not None:
            return data, data
        groups = np.unique(data.units, return_inverse=True)[1]
        has_objects = np.bincount(groups, data.labels.max((1, 2)) > 0) > 0
        if has_objects.sum() < 2:
            return data, data
        rng = np.random.default_rng(0)
        chosen = np.zeros(len(has_objects), bool)
        for kind, least in (has_objects, 1), (~has_objects, 0):
            order = rng.permutation(np.flatnonzero(kind))
            chosen[order[: max(least, round(HELD_OUT * len(order)))]] = True
        held = sparing_classes(chosen[groups], data.labels, groups)
        if not has_objects[groups[held]].any():
            return data, data
        return data.take(~held), data.take(held)

    def _cores(self, mask: np.ndarray, instances: np.ndarray) -> np.ndarray:
        targets = np.where((mask == 0) & (self.negatives != "none"), 0, -1).astype(np.int32)
        for box, inside, depth in distances_inside(instances, margin=1):
            if self.negatives == "partial":
                targets[box][inside & (depth < RIM * depth.max())] = 0
            core = depth >= CORE * depth.max()
            targets[box][core] = mask[box][core]
        return targets
