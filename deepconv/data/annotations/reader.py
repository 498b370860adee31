"""Whole images with masks or points, from your own files."""

import dataclasses
import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from deepconv.data.annotations import masks, objects, pairs, palettes, points
from deepconv.data.dataset import Dataset, Legend, Splits
from deepconv.data.io import files
from deepconv.data.io.decoding import Raster, decode
from deepconv.data.io.depth import Depth, Wishes, traits_of
from deepconv.data.names import in_natural_order
from deepconv.data.sources import tables

T = TypeVar("T", Raster, masks.Mask)
RADIUS = 6.0
MAX_PIXELS = 400_000_000
"""In one split, with every image counted at the size of the largest."""


class _Example(NamedTuple):
    split: str
    path: Path
    image: np.ndarray
    labels: np.ndarray
    instances: np.ndarray | None = None
    group: str = ""


class _Found(NamedTuple):
    examples: list[_Example]
    classes: tuple[str, ...]
    reading: dict[str, Any]
    legend: Legend | None = None
    names: dict[str, str] | None = None


@dataclasses.dataclass(frozen=True)
class Reader:
    """How to read annotated files. `load_masks` and `load_objects` describe the fields."""

    detect: bool
    ignore: int | str | None = None
    radius: float | None = None
    channels: int | None = None
    peak: int | None = None
    like: palettes.Known | None = None
    background: str | None = None
    units: str | None = None
    value_range: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.radius is not None and not 1 <= self.radius < math.inf:
            raise ValueError(f"radius={self.radius} must be a number of pixels, at least 1.")
        for name, choices in ("background", masks.BACKGROUNDS), ("units", points.UNITS):
            if getattr(self, name) not in (None, *choices):
                raise ValueError(f"{name}={getattr(self, name)!r} must be {' or '.join(choices)}.")

    @property
    def wishes(self) -> Wishes:
        """The channels and scale that were given, or else those of `like`."""
        like = self.like
        shape = like.image_shape if isinstance(like, Dataset) else getattr(like, "input_shape", ())
        channels = shape[2] if self.channels is None and shape else self.channels
        peak = getattr(like, "peak", None) if self.peak is None else self.peak
        return Wishes(None, channels, peak, self.chosen("value_range"))

    def read(self, path: Path) -> dict[str, Dataset]:
        """Reads the splits in a folder of masks or, for detection, in a table of points."""
        table = points.table_of(path) if self.detect else None
        if table and (path.is_file() or not pairs.has_masks(path)):
            found = self._from_points(table)
        elif path.is_dir():
            found = self._from_masks(path)
        else:
            raise ValueError(
                f"{path} is not a folder of images and masks. Points are for detection."
            )
        examples = found.examples
        training = [example for example in examples if example.split == "train"] or examples
        traits = Counter(traits_of(example.image) for example in training)
        depth = self.wishes.depth(traits)
        depth.warn_if_dim(traits)
        parts = {
            split: _stacked(found._replace(examples=own), path.resolve().name, depth)
            for split in Splits._fields
            if (own := [example for example in examples if example.split == split])
        }
        if self.like and (names := found.names):
            return {s: palettes.renamed(one, names, self.like.classes) for s, one in parts.items()}
        return parts

    def chosen(self, setting: str) -> Any:
        """The setting that was given, else that of `like`; None if there is none."""
        value = getattr(self, setting)
        if value is None and self.like:
            value = self.like.reading.get(setting)
        return None if str(value).lower() == "none" else value

    def _from_masks(self, root: Path) -> _Found:
        splits, image_paths, mask_paths = zip(*pairs.pair_files(root, self.detect), strict=True)
        images = _read_all(_read_image, image_paths)
        drawn = _read_all(masks.read_mask, mask_paths)
        misfits = zip(mask_paths, map(_misfit, drawn, images), strict=True)
        files.refuse_unreadable([f"{path}: {misfit}" for path, misfit in misfits if misfit])
        drawn = masks.without_blends(drawn)
        ignore = None if self.chosen("ignore") is None else str(self.chosen("ignore")).strip()
        palette = dict(self.like.reading.get("palette", {})) if self.like else {}
        classes: tuple[str, ...] = (points.BACKGROUND, points.OBJECT)
        targets: list[tuple[np.ndarray, np.ndarray | None]]
        legend = names = own = radius = None
        if self.detect:
            if ignore:
                own, palette = palettes.ignored_object(ignore, masks.legend(drawn), palette)
            numbers, radius = self._grown(masks.as_objects(drawn, own, self.background))
            targets = [(np.sign(one), one.clip(0)) for one in numbers]
        else:
            legend = masks.legend(drawn)
            match = palettes.match(legend, self.like.classes if self.like else (), palette, ignore)
            labels, classes = masks.as_classes(drawn, palettes.ignored_class(ignore, match))
            targets, (names, palette) = [(one, None) for one in labels], match
        rows = zip(splits, image_paths, images, targets, strict=True)
        examples = [_Example(split, path, image.values, *t) for split, path, image, t in rows]
        settings = {"ignore": ignore, "palette": palette, "radius": radius and float(radius)}
        return _Found(examples, classes, {k: v for k, v in settings.items() if v}, legend, names)

    def _grown(self, numbers: list[np.ndarray]) -> tuple[list[np.ndarray], float | None]:
        """Objects that are mere dots as the discs that points stand for, and the radius given."""
        radius = self.chosen("radius")
        if objects.are_dots(numbers, radius):
            return [objects.grown(one, radius or RADIUS) for one in numbers], radius
        if self.radius:
            warnings.warn("radius is not used: these masks outline whole objects", stacklevel=1)
        return numbers, None

    def _from_points(self, table: Path) -> _Found:
        radius = self.chosen("radius")
        rows, by_line = points.read_points(table)
        base, by_image = tables.by_file(table, rows)
        names = in_natural_order(point.label for point in by_line.values())
        images = [raster.values for raster in _read_all(_read_image, list(by_image))]
        marks = [[by_line[r.line] for r in own if r.line in by_line] for own in by_image.values()]
        places = points.in_pixels(table, marks, [image.shape[:2] for image in images], self.units)
        by_folder = pairs.splits_of(list(by_image), base, "" if base == table.parent else base.name)
        examples = []
        for index, (path, own) in enumerate(by_image.items()):
            numbers = objects.discs(images[index].shape[:2], places[index], radius or RADIUS)
            labels = np.array([0, *(1 + names.index(mark.label) for mark in marks[index])])[numbers]
            row = tables.merged(table, own, "split", "group")
            split = row.split or by_folder[index]
            examples.append(_Example(split, path, images[index], labels, numbers, row.group))
        reading = {"radius": float(radius)} if radius else {}
        return _Found(examples, (points.BACKGROUND, *names), reading)


def _read_image(content: bytes) -> Raster:
    raster = decode(content)
    return Raster(raster.as_image(), orientation=raster.orientation)


def _read_all(read: Callable[[bytes], T], paths: Sequence[Path]) -> list[T]:
    results, pixels = [], 0
    for result in files.on_disk(paths).each(range(len(paths)), lambda _, b: read(b), chunk=1):
        results.append(result)
        pixels += math.prod(result.values.shape[:2])
        _check_pixels(pixels)
    return results


def _check_pixels(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise ValueError(
            f"The images take over {MAX_PIXELS:,} pixels, counted at the size of the largest. Use "
            "fewer or smaller ones, or cut the largest into parts."
        )


def _misfit(mask: masks.Mask, image: Raster) -> str:
    """Why a mask does not lie on its image in exactly one way; empty if it does."""
    height, width = mask.values.shape
    rows, columns = image.values.shape[:2]
    turned = f" by its orientation tag {image.orientation}" * (image.orientation > 1)
    if (height, width) != (rows, columns):
        return f"it is {width}x{height}, but its image is {columns}x{rows}{turned}"
    # Tags from 5 on swap rows and columns, which an oblong's size gives away.
    is_settled = (mask.orientation > 4) != (image.orientation > 4) and height != width
    if mask.orientation != image.orientation and not is_settled and np.ptp(mask.values):
        return (
            f"it has the orientation tag {mask.orientation} and its image {image.orientation}, so"
            " it could lie on the stored or on the upright image; save both upright, with no tag"
        )
    return ""


def _stacked(found: _Found, source: str, depth: Depth) -> Dataset:
    """Smaller images are mirrored out to the largest size, as scanning does, and ignored there."""
    examples = found.examples
    size = np.max([example.labels.shape for example in examples], axis=0).tolist()
    _check_pixels(len(examples) * math.prod(size))
    images = np.empty((len(examples), *size, depth.channels), depth.dtype)
    labels = np.full(images.shape[:3], -1, np.int32)
    instances = None if examples[0].instances is None else np.zeros_like(labels)
    for index, example in enumerate(examples):
        height, width = example.labels.shape
        try:
            image = depth.convert(depth.checked(example.image))
        except ValueError as error:
            raise ValueError(f"{example.path}: {error}.") from None
        edges = [(0, size[0] - height), (0, size[1] - width), (0, 0)]
        images[index] = np.pad(image, edges, "reflect")
        labels[index, :height, :width] = example.labels
        if instances is not None and example.instances is not None:
            instances[index, :height, :width] = example.instances
    return Dataset(
        images,
        labels,
        found.classes,
        tables.filled_groups([example.group for example in examples], range(len(examples))),
        source=source,
        peak=depth.peak,
        files=[str(example.path) for example in examples],
        instances=instances,
        reading=found.reading | depth.reading,
        legend=found.legend,
    )
