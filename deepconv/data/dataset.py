"""Labelled images, and the ways to take a part of them."""

import copy
import dataclasses
import functools
import hashlib
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from deepconv.data import checks, copies, lazy, limits, sketches, splits
from deepconv.data.io.depth import peak_for
from deepconv.data.lazy import LazyImages
from deepconv.data.names import class_name, listed

_IMAGES_SAMPLED_FOR_PEAK = 256


class Legend(NamedTuple):
    """The values of some mask files, by the names that they have as classes.

    Attributes:
        colours: The colour of each, such as "#ff0000", or "255" for a grey.
        indices: The palette index of each; empty unless all the files agree on that.
    """

    colours: dict[str, str]
    indices: dict[str, str]


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Dataset:
    """Images with a label or a mask each.

    Attributes:
        images: uint8 or uint16, (count, height, width, channels): an array, or `LazyImages`.
        labels: int32 indices into `classes`: (count,), or masks (count, height, width) in
            which -1 means "ignore".
        classes: The names of the classes; by default "0", "1" and so on.
        groups: (count,). Examples with the same value (a track, an object, a writer) stay on
            one side of a `split`.
        source: What results call this data, such as "GTSRB (48 px copy)".
        official: Whether it is the publisher's data, in the edition that the papers use.
        peak: The maximum pixel value. By default 255 for uint8; for uint16, the
            largest value of the smallest bit depth that holds the images, such as 4095.
        files: (count,). Where each image came from, for reports; None if not from a file.
        instances: Of the masks' shape, for detection: each object's own number, and 0 elsewhere.
        comparable: Whether errors on it compare with published ones: it is `official`, or a known
            copy of all of that.
        reading: How the files were read, for a model to remember: any `ignore`, `radius`,
            `palette`, `value_range`, `dimmest` and `crop`.
        legend: How the classes look in mask files, to match them with a model's by colour.
        original_size: The median (height, width) of the files, if `images` got a default size.
        sizes: (count, 2): each image's own height and width, if smaller ones were given a margin.

    Example:
        >>> images = np.zeros((6, 8, 8, 1), np.uint8)
        >>> shapes = Dataset(images, [0, 0, 0, 0, 1, 1], ["disc", "ring"], source="Shapes")
        >>> shapes.limit(4)
        Dataset('Shapes (first 4)': 4 images of 8x8x1 uint8, 2 classes)
        >>> shapes.limit(4).labels.tolist()
        [0, 0, 1, 1]
    """

    images: np.ndarray | LazyImages
    labels: np.ndarray
    classes: tuple[str, ...]
    groups: np.ndarray | None
    source: str
    official: bool
    peak: int
    files: np.ndarray | None
    instances: np.ndarray | None
    comparable: bool
    reading: Mapping[str, Any]
    legend: Legend | None
    original_size: tuple[float, float] | None
    sizes: np.ndarray | None

    def __init__(
        self,
        images: np.ndarray | LazyImages,
        labels: ArrayLike,
        classes: Sequence[str] | None = None,
        groups: ArrayLike | None = None,
        source: str = "",
        official: bool = False,
        peak: int | None = None,
        files: ArrayLike | None = None,
        instances: ArrayLike | None = None,
        comparable: bool = False,
        reading: Mapping[str, Any] | None = None,
        legend: Legend | None = None,
        original_size: tuple[float, float] | None = None,
        sizes: ArrayLike | None = None,
    ) -> None:
        images = checks.checked_images(images)
        labels, classes = checks.checked_labels(labels, classes, images.shape)
        peak = _default_peak(images) if peak is None else int(peak)
        if not 0 < peak <= np.iinfo(images.dtype).max:
            raise ValueError(f"peak={peak} must be a positive value that {images.dtype} can hold.")
        vars(self).update(  # past the guard of a frozen dataclass
            images=images,
            labels=labels,
            classes=classes,
            groups=checks.checked_groups(groups, len(images)),
            source=source,
            official=official,
            peak=peak,
            files=None if files is None else np.asarray(files, object).reshape(len(images)),
            instances=checks.checked_instances(instances, labels),
            comparable=official or comparable,
            reading=dict(reading or {}),
            legend=legend,
            original_size=original_size,
            sizes=None if sizes is None else np.asarray(sizes, int).reshape(len(images), 2),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        name = f"{self.source!r}: " if self.source else ""
        size = "x".join(map(str, self.image_shape))
        masks = " with masks" if self.labels.ndim > 1 else ""
        return (
            f"Dataset({name}{len(self):,} images of {size} {self.images.dtype}{masks}, "
            f"{len(self.classes):,} classes{'' if self.in_memory else ', read on demand'})"
        )

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """(height, width, channels)."""
        _, height, width, channels = self.images.shape
        return height, width, channels

    @property
    def dimmest(self) -> float | None:
        """The least span of values of a file with more than 8 bits, if `reading` has it."""
        return self.reading.get("dimmest")

    @property
    def radius(self) -> float | None:
        """That of the disc that each point stands for, if the labels were points or boxes."""
        return self.reading.get("radius")

    @property
    def in_memory(self) -> bool:
        """Whether `images` is an array. If not, index it or `stream` it to get arrays."""
        return isinstance(self.images, np.ndarray)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the content; for files read on demand, of their names, sizes and times."""
        header = (self.images.shape, self.images.dtype.name, self.classes, self.peak)
        hasher = hashlib.sha256(ascii(header).encode() + lazy.digest(self.images))
        hasher.update(np.ascontiguousarray(self.labels).data)
        if self.groups is not None:
            hasher.update(np.unique(self.groups, return_inverse=True)[1].astype("<i4").data)
        if self.instances is not None:
            hasher.update(np.ascontiguousarray(self.instances).data)
        return hasher.hexdigest()[:16]

    @functools.cached_property
    def signatures(self) -> copies.Signatures:
        """The low frequencies of each example, which are compared in order to find copies."""
        return copies.Signatures.of(self.images, self.labels, self.classes, self.peak)

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        """(count, 3) uint64: each image's exact hash, and its perceptual hash or zeros."""
        return np.column_stack([copies.hashes(self.images), sketches.of(self.signatures)])

    @functools.cached_property
    def units(self) -> np.ndarray:
        """A number for each example, which it shares with its copies and with its group.

        Every automatic split keeps the examples with one number on one side. It is computed once,
        also for all that `named` and `with_classes` make of these examples.
        """
        if (original := vars(self).get("_original")) is not None:
            return original.units
        originals = copies.find(self.signatures, self.images)
        if self.groups is None:
            return originals
        groups = np.unique(self.groups, return_inverse=True)[1]
        return copies.connected(len(self), np.stack([groups, groups[originals]]))[groups]

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """Each example's index in the data set as it was first made, before any `take` or split."""
        original = vars(self).get("_original")
        return np.arange(len(self)) if original is None else original.positions

    def take(self, indices: ArrayLike | slice) -> "Dataset":
        """Returns the examples that indices, a slice or a boolean array pick; not `official`.

        A part too large for the memory budget refers to these images and is not `in_memory`.
        """
        rows = np.atleast_1d(np.arange(len(self))[_as_index(indices)])
        size = len(rows) * math.prod(self.image_shape) * self.images.dtype.itemsize
        is_copied = self.in_memory and size <= limits.MEMORY_BUDGET
        images = self.images[rows] if is_copied else lazy.Selection(self.images, rows)
        groups = None if self.groups is None else self.groups[rows]
        files = None if self.files is None else self.files[rows]
        part = dataclasses.replace(
            self.named(self.source),
            images=images,
            labels=self.labels[rows],
            groups=groups,
            files=files,
            instances=None if self.instances is None else self.instances[rows],
            sizes=None if self.sizes is None else self.sizes[rows],
        )
        vars(part)["positions"] = self.positions[rows]
        return part

    def limit(self, count: int) -> "Dataset":
        """Returns at most `count` examples: the first ones of each class, in equal numbers."""
        if count < 1:
            raise ValueError(f"The limit must be at least 1 example, not {count}.")
        if count >= len(self):
            return self
        part = self.take(splits.balanced(splits.strata_of(self.labels), self.groups, count))
        opened = f"{self.source[:-1]}, " if self.source.endswith(")") else f"{self.source} ("
        return part.named(f"{opened}first {count:,})".lstrip())

    def split(
        self, share: float, *, seed: int = 0, keep: ArrayLike = False
    ) -> tuple["Dataset", "Dataset"]:
        """Holds out about `share` of each class, for validation.

        An example, its copies and its group stay on one side, and every class keeps at least one
        example to train on.

        Args:
            share: Between 0 and 1.
            seed: Decides which examples.
            keep: Whether each example must stay in the rest, as those that a model to start from
                has `Seen`.

        Returns:
            The rest and the held-out part. Both keep `source`, `official` and `comparable`.
        """
        if not 0 < share < 1:
            raise ValueError(f"share={share} must lie between 0 and 1, such as 0.1 for a tenth.")
        rng = np.random.default_rng(seed)
        kept, grouped = np.broadcast_to(np.asarray(keep, bool), len(self)), self.groups is not None
        held = splits.held_out(rng, self.labels, self.units, share, keep=kept, grouped=grouped)
        if not held.any():
            unit = "example" if self.groups is None else "group"
            raise ValueError(
                f"Nothing can be held out of {self}: every {unit} is the only one of a class, but "
                "for copies and those to keep. Add examples, or give a validation set."
            )
        rest, held_out = (
            self.take(rows).named(self.source, official=self.official, comparable=self.comparable)
            for rows in (~held, held)
        )
        return rest, held_out

    def folds(
        self, count: int, *, seed: int = 0, keep: ArrayLike = False
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Splits for stratified cross-validation, by the same rule as `split`.

        Each example is held out once, unless it or one of its `units` is to be kept, or a class
        has no example outside its unit. Those are always trained on; a warning counts the latter.

        Args:
            count: The number of folds, at least 2.
            seed: Decides which examples go together.
            keep: As for `split`.

        Returns:
            For each fold, the indices to train on and those held out, for `take`.

        Example:
            >>> blank = Dataset(np.zeros((6, 8, 8, 1), np.uint8), [0, 0, 0, 1, 1, 1])
            >>> [blank.labels[held].tolist() for _, held in blank.folds(3)]
            [[0, 1], [0, 1], [0, 1]]
        """
        if not 2 <= count <= len(self):
            raise ValueError(f"{count} folds cannot be made of {self}. Ask for 2 to {len(self):,}.")
        kept = np.broadcast_to(np.asarray(keep, bool), len(self))
        fold = splits.folds(np.random.default_rng(seed), self.labels, self.units, count, keep=kept)
        if fold.max() < count - 1 or not np.bincount(fold[fold >= 0]).all():
            raise ValueError(
                f"{count} folds need as many independent examples or groups to hold out, and {self}"
                f" has {len(np.unique(self.units[fold >= 0]))}. Copies count once; what was trained"
                " on before, or is the only one of its class, not at all. Use fewer folds, or add"
                " examples."
            )
        if unscored := np.count_nonzero((fold < 0) & ~np.isin(self.units, self.units[kept])):
            warnings.warn(
                f"{unscored:,} images are never held out or scored, since their class has no other"
                " independent example or group to learn from",
                stacklevel=2,
            )
        return [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in range(count)]

    def with_classes(self, names: Sequence[str]) -> "Dataset":
        """Returns the same examples with labels that index `names`, such as a model's classes."""
        if tuple(names) == self.classes:
            return self
        position = {class_name(name): index for index, name in enumerate(names)}
        position |= {name: index for index, name in enumerate(names)}
        present = [self.classes[label] for label in np.unique(self.labels) if label >= 0]
        if unknown := [name for name in present if name not in position]:
            raise ValueError(
                f"{self.source or 'The data'} has classes that were not trained on: "
                f"{listed(unknown)}. Rename or remove them; the known ones are {listed(names)}."
            )
        # The extra last entry is the one that "ignore" indexes.
        table = np.array([*(position.get(name, -1) for name in self.classes), -1], np.int32)
        matched = dataclasses.replace(self, labels=table[self.labels], classes=tuple(names))
        vars(matched)["_original"] = self
        return matched

    def named(self, source: str, *, official: bool = False, comparable: bool = False) -> "Dataset":
        """Returns the same examples under another `source`."""
        renamed = copy.copy(self)  # Unlike `dataclasses.replace`, this keeps the fingerprint.
        vars(renamed).update(source=source, official=official, comparable=official or comparable)
        vars(renamed)["_original"] = self
        return renamed


class Splits(NamedTuple):
    """The parts of a data set, with the same classes, image shape and peak; None where absent."""

    train: Dataset
    validation: Dataset | None = None
    test: Dataset | None = None


def _as_index(indices: ArrayLike | slice) -> np.ndarray | slice:
    if isinstance(indices, slice):
        return indices
    array = np.asarray(indices)
    return array if array.size else array.astype(int)


def _default_peak(images: np.ndarray | LazyImages) -> int:
    if images.dtype == np.uint8:
        return 255
    if not isinstance(images, np.ndarray):
        step = math.ceil(len(images) / _IMAGES_SAMPLED_FOR_PEAK)
        images = lazy.Selection(images, np.arange(0, len(images), step))
    return peak_for(max(int(chunk.max()) for chunk in lazy.chunks(images)))
