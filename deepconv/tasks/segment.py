"""One label for each pixel."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from deepconv import settings
from deepconv.data import Dataset
from deepconv.data.annotations import palettes
from deepconv.data.annotations.objects import regions
from deepconv.table import Table
from deepconv.tasks import alignment
from deepconv.tasks.result import Result
from deepconv.tasks.task import Trained
from deepconv.tasks.tiles import PixelTask

_PIXELS_TO_ALIGN = 2**22


@dataclasses.dataclass(frozen=True, kw_only=True)
class Segment(PixelTask):
    """Learns masks. Pixels labelled -1 are ignored. `PixelTask` describes the other settings.

    Attributes:
        label_offset: How far the labels lie below and to the right of what they mark, by up to a
            pixel. Scanning moves its result so far. If None, it is measured on the training images,
            and the trained model's task holds it.
    """

    label_offset: tuple[float, float] | None = settings.added((0, 0))

    kind = "segment"

    def __post_init__(self) -> None:
        super().__post_init__()
        offset = (0, 0) if self.label_offset is None else self.label_offset
        if np.shape(offset) != (2,) or not np.abs(offset).max() <= 1:
            raise ValueError(f"label_offset must be None or two numbers from -1 to 1, got {offset}")

    def finish(self, scan: Callable[[np.ndarray], np.ndarray], data: Dataset) -> Self:
        if self.label_offset is not None:
            return self
        count = math.ceil(_PIXELS_TO_ALIGN / data.labels[0].size)
        chosen = np.random.default_rng(0).permutation(len(data))[:count]
        scans = ((scan(data.images[index]), data.labels[index]) for index in chosen)
        return dataclasses.replace(self, label_offset=alignment.measured(scans))

    def names_in(self, model: palettes.Known, data: Dataset) -> list[str]:
        return palettes.known_names(data, model)

    def evaluate(self, model: Trained, data: Dataset, **how: Any) -> "Segmentation":
        data = palettes.matched(data, model)
        return self.score(self.scan_each(model, data, how["precision"]), data)

    def score(self, maps: Iterable[np.ndarray], data: Dataset) -> "Segmentation":
        """Compares the probabilities of each image with its mask."""
        count = len(data.classes)
        confusion, rand_errors, pixels, own = np.zeros(count * count, np.int64), [], [], []
        for probabilities, mask in zip(maps, data.labels, strict=True):
            guess = probabilities.argmax(-1)
            confusion += np.bincount((mask * count + guess)[mask >= 0], minlength=count * count)
            pixels.append((np.sum((guess != mask) & (mask >= 0)), np.sum(mask >= 0)))
            if type(self).metrics is not PixelTask.metrics:
                own.append(self._measures(probabilities[None], mask[None]))
            if mask.max() > 0:
                rand_errors.append(rand_error(mask, np.where(mask < 0, 0, guess)))
        if not confusion.any():
            raise ValueError(f"every pixel of {data} is ignored; label some")
        rand = float(np.mean(rand_errors)) if rand_errors else None
        matrix = confusion.reshape(count, count)
        names = [name for name in own[0] if name != "mistakes"] if own else []
        means = {name: float(np.mean([each[name] for each in own])) for name in names}
        return Segmentation(data.classes, len(data), matrix, rand, np.array(pixels), means)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Segmentation(Result):
    """How well masks were predicted.

    Attributes:
        classes: The names that `confusion` indexes.
        count: The number of images.
        confusion: Pixels, with a row for each label and a column for each guess.
        rand_error: The mean of `rand_error` over the images that have a region, if any has.
        pixels: (count, 2): the wrong pixels of each image, and its labelled ones. Without it,
            the images count as one.
        own_metrics: The means of what a subclass's `metrics` gave for each image.
    """

    classes: tuple[str, ...]
    count: int
    confusion: np.ndarray
    rand_error: float | None
    pixels: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 2), np.int64))
    own_metrics: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def by_example(self) -> tuple[np.ndarray, np.ndarray]:
        pixels = self.pixels
        if not len(pixels):
            total = self.confusion.sum()
            pixels = np.pad(
                [[total - self.confusion.trace(), total]], [(0, self.count - 1), (0, 0)]
            )
        return pixels[:, 0], pixels[:, 1]

    @property
    def error(self) -> float:
        """The percentage of labelled pixels that are wrong."""
        return float(100 * (self.confusion.sum() - self.confusion.trace()) / self.confusion.sum())

    @property
    def iou(self) -> dict[str, float]:
        """Intersection over union, for each class that is labelled or guessed somewhere."""
        both = self.confusion.diagonal()
        either = self.confusion.sum(0) + self.confusion.sum(1) - both
        return {c: float(b / e) for c, b, e in zip(self.classes, both, either, strict=True) if e}

    @property
    def dice(self) -> dict[str, float]:
        """The Dice coefficient, which is the F1 of the pixels, for the classes of `iou`."""
        return {name: 2 * iou / (1 + iou) for name, iou in self.iou.items()}

    @property
    def metrics(self) -> dict[str, float]:
        rand = {} if self.rand_error is None else {"rand_error": self.rand_error}
        overlaps = {f"iou_{name}": value for name, value in self.iou.items()}
        overlaps |= {f"dice_{name}": value for name, value in self.dice.items()}
        return overlaps | rand | self.own_metrics

    def table(self) -> Table:
        rows = [("Pixel error", f"{self.error:.2f}%{self._interval()}")]
        rows += [(f"IoU of {name}", f"{value:.3f}") for name, value in self.iou.items()]
        rows += [(f"Dice of {name}", f"{value:.3f}") for name, value in self.dice.items()]
        rows += [] if self.rand_error is None else [("Rand error", f"{self.rand_error:.4f}")]
        rows += [(name, f"{value:.3f}") for name, value in self.own_metrics.items()]
        return Table(("Measure", "Value"), rows)

    def _headline(self) -> str:
        return f"{self.error:.2f}% of pixels wrong in {self.count:,} images"


def rand_error(mask: np.ndarray, guess: np.ndarray) -> float:
    """One minus the F-score of the pairs of pixels that two masks put in the same region.

    Class 0 parts the regions, and its pixels in `mask` are left out. Those in `guess` join the
    nearest region, so that splits and mergers count but a border's width does not. A region of
    which less than half was found is missed: each pixel that was not is a region of its own.

    Example:
        >>> rand_error(np.array([[1, 1, 0, 1, 1]]), np.array([[1, 1, 1, 1, 1]]))
        0.5
    """
    from scipy import ndimage

    true, found = regions(mask), regions(guess)
    unfound = found == 0
    is_missed = 2 * np.bincount(true.ravel(), unfound.ravel()) > np.bincount(true.ravel())
    alone = unfound & is_missed[true] & (true > 0)
    if found.any():
        nearest = ndimage.distance_transform_edt(
            unfound, return_distances=False, return_indices=True
        )
        found = found[tuple(nearest)]
    found[alone] = found.max() + 1 + np.arange(alone.sum())
    true, found = true[true > 0].astype(np.int64), found[true > 0]

    def pairs(names: np.ndarray) -> float:
        sizes = np.unique(names, return_counts=True)[1].astype(float)
        return float(sizes @ (sizes - 1))

    either = pairs(true) + pairs(found)
    return (
        1 - 2 * pairs(true * (int(found.max()) + 1) + found) / either
        if either
        else float(alone.any())
    )
