"""Whole images with masks, points or shapes, from your own files."""

import dataclasses
import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deepconv.data.annotations import (
    drawings,
    inversion,
    masks,
    objects,
    painting,
    pairs,
    palettes,
    points,
    tools,
)
from deepconv.data.annotations.radius import radius_of
from deepconv.data.dataset import Dataset, Legend, Splits
from deepconv.data.io import files
from deepconv.data.io.decoding import Raster, decode
from deepconv.data.io.depth import Depth, Wishes, traits_of
from deepconv.data.names import class_name, in_natural_order, listed
from deepconv.data.sources import split_tables, tables

MAX_PIXELS = 400_000_000
"""In one split, with every image counted at the size of the largest."""
_LEAST_FIELD = 0.25  # of the image, if only the other files' names suggest that a mask is one


class _Example(NamedTuple):
    """It has `labels`, or `marks` from which to make them."""

    split: str
    path: Path
    image: np.ndarray
    labels: np.ndarray | None = None
    instances: np.ndarray | None = None
    marks: objects.Marks | None = None
    left_out: np.ndarray | None = None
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
        dimmest = getattr(like, "dimmest", None) if peak == getattr(like, "peak", 0) else None
        value_range = self.chosen("value_range")
        return Wishes(None, channels, peak, value_range, dimmest, is_test=bool(dimmest))

    def read(self, path: Path) -> dict[str, Dataset]:
        """Reads the splits in a folder, in a tool's file or, for detection, in a table."""
        found = _as_listed(path, self._find(path))
        found = self._with_known_class(self._with_discs(found))
        examples = found.examples
        training = [example for example in examples if example.split == "train"] or examples
        depth = self.wishes.depth(Counter(traits_of(example.image) for example in training))
        if self.wishes.is_test:
            _check_each(examples, depth)
        parts = {
            split: _stacked(found._replace(examples=own), path.resolve().name, depth)
            for split in Splits._fields
            if (own := [example for example in examples if example.split == split])
        }
        if found.legend and len(found.classes) == 2 and not self.background:
            _refuse_inverted([*parts.values()], found.classes)
        if self.like and (names := found.names):
            return {s: palettes.renamed(one, names, self.like.classes) for s, one in parts.items()}
        return parts

    def chosen(self, setting: str) -> Any:
        """The setting that was given, else that of `like`; None if there is none."""
        value = getattr(self, setting)
        if value is None and self.like:
            value = self.like.reading.get(setting)
        return None if str(value).lower() == "none" else value

    def _find(self, path: Path) -> _Found:
        """Masks come first, and then a table of points: either may have been made from shapes."""
        table = points.table_of(path) if self.detect else None
        if path.is_dir():
            table = None if table and pairs.has_masks(path) else table
            if table and points.holds_points(table):
                return self._from_points(table)
            try:
                paired = pairs.pair_files(path, self.detect)
            except ValueError:
                if not self.detect and pairs.has_masks(path):
                    raise  # boxes or outlines beside the masks do not replace a missing one
                if not (drawn := tools.read_all(path)) and not table:
                    raise
            else:
                return self._from_masks(paired)
        elif path.name.lower().endswith(tools.SUFFIXES):
            drawn, table = tools.read_all(path), None
        else:
            drawn = {}
        if drawn:
            return self._from_drawings(path, drawings.with_images(path, drawn))
        if table:
            return self._from_points(table)
        raise ValueError(
            f"{path} is not a folder of images and masks, or a file of {tools.NAMES}. Points are "
            "for detection. Unpack an archive first."
        )

    def _from_masks(self, paired: Sequence[pairs.Pair]) -> _Found:
        if (has_dots := all(pair.has_dots for pair in paired)) and not self.detect:
            raise ValueError(f"{paired[0].mask} is an image of dots. Use --task=detect for those.")
        images = _read_all(_read_image, [pair.image for pair in paired])
        paths = [pair.mask for pair in paired]
        drawn = masks.without_blends(_read_masks(paths, images), [*map(str, paths)])
        examples = [
            _Example(
                pair.split, pair.image, image.values, left_out=_outside_field(pair.field, image)
            )
            for pair, image in zip(paired, images, strict=True)
        ]
        ignore = None if self.chosen("ignore") is None else str(self.chosen("ignore")).strip()
        palette = dict(self.like.reading.get("palette", {})) if self.like else {}
        classes: tuple[str, ...] = (points.BACKGROUND, points.OBJECT)
        legend = names = own = None
        if self.detect:
            if ignore:
                own, palette = palettes.ignored_object(ignore, masks.legend(drawn), palette)
            numbered = masks.as_objects(
                drawn, own, self.background, numbered=all(map(pairs.numbers_objects, paths))
            )
            has_dots = has_dots or objects.are_dots(numbered, self.chosen("radius"))
            examples = [_numbered(*one, has_dots) for one in zip(examples, numbered, strict=True)]
        else:
            legend = masks.legend(drawn)
            match = palettes.match(legend, self.like.classes if self.like else (), palette, ignore)
            labels, classes = masks.as_classes(drawn, palettes.ignored_class(ignore, match))
            examples = [e._replace(labels=one) for e, one in zip(examples, labels, strict=True)]
            names, palette = match
        settings = {"ignore": ignore, "palette": palette}
        return _Found(examples, classes, {k: v for k, v in settings.items() if v}, legend, names)

    def _from_points(self, table: Path) -> _Found:
        rows, by_line = points.read_points(table)
        base, by_image = tables.by_file(table, rows)
        names = in_natural_order(point.label for point in by_line.values())
        images = [raster.values for raster in _read_all(_read_image, list(by_image))]
        listings = [
            [by_line[r.line] for r in own if r.line in by_line] for own in by_image.values()
        ]
        boxes = points.in_pixels(table, listings, [image.shape[:2] for image in images], self.units)
        by_folder = pairs.splits_of(list(by_image), base, "" if base == table.parent else base.name)
        examples = []
        for index, (path, own) in enumerate(by_image.items()):
            labels = np.array([1 + names.index(point.label) for point in listings[index]], np.int32)
            marks = objects.Marks(boxes[index][:, :2].astype(int), labels, boxes[index][:, 2:])
            row = tables.merged(table, own, "split", "group")
            split = row.split or by_folder[index]
            examples.append(_Example(split, path, images[index], marks=marks, group=row.group))
        return _Found(examples, (points.BACKGROUND, *names), {})

    def _from_drawings(self, source: Path, drawn: Sequence[drawings.Drawn]) -> _Found:
        ignore = None if self.chosen("ignore") is None else class_name(str(self.chosen("ignore")))
        images = _read_all(_read_image, [one.image for one in drawn])
        ignored = drawings.classes_named(ignore or "", drawn, check=self.ignore is not None)
        paintings = drawings.painted(drawn, images, ignored, self.detect)
        classes = painting.classes_of(source, paintings, may_be_none=self.like is not None)
        are_marks = self.detect and painting.are_marks(paintings)
        index, examples = {name: label for label, name in enumerate(classes)}, []
        for one, image, shapes in zip(drawn, images, paintings, strict=True):
            left_out = _either(shapes.left_out(), _outside_field(one.field, image))
            example = _Example(one.split, one.image, image.values, left_out=left_out)
            if are_marks:
                examples.append(example._replace(marks=shapes.marks(index)))
            else:
                labels, numbers = shapes.filled(index)
                instances = numbers if self.detect else None
                examples.append(example._replace(labels=labels, instances=instances))
        if lost := {one.source: p.lost for one, p in zip(drawn, paintings, strict=True) if p.lost}:
            warnings.warn(
                f"Left out {sum(p.lost for p in paintings):,} shapes that have no pixel of their "
                f"own, such as lines and copies, in {listed([path.name for path in lost], 3)}",
                stacklevel=1,
            )
        return _Found(examples, classes, {"ignore": ignore} if ignore else {})

    def _with_discs(self, found: _Found) -> _Found:
        """Gives each point, dot or box the disc that it stands for."""
        if found.examples[0].marks is None:
            if self.radius:
                warnings.warn("radius is not used: these masks outline whole objects", stacklevel=1)
            return found
        training = [one for one in found.examples if one.split == "train"] or found.examples
        marked = [(one.image, one.marks) for one in training if one.marks is not None]
        known = self.like.radius if self.like else None
        radius = self.radius or known or radius_of(*zip(*marked, strict=True))
        examples = []
        for one in found.examples:
            if one.marks is not None:
                discs = one.marks.as_discs(one.image.shape[:2], radius, one.left_out)
                examples.append(one._replace(labels=discs[0], instances=discs[1]))
        reading = found.reading | {"radius": float(radius)}
        return found._replace(examples=examples, reading=reading)

    def _with_known_class(self, found: _Found) -> _Found:
        """A single class is that of `like`, if the files of either could not name it."""
        known = self.like.classes if self.like else ()
        if found.legend or len(known) != 2 or len(found.classes) != 2:
            return found
        is_nameless = points.OBJECT in (known[1], found.classes[1]) or known[0] == "0"
        return found._replace(classes=known) if is_nameless else found


def _check_each(examples: Sequence[_Example], depth: Depth) -> None:
    """Refuses by name the images that are too dim for a model."""
    problems = []
    for example in examples:
        try:
            depth.check_brightness([traits_of(example.image)])
        except ValueError as error:
            problems.append(f"{example.path}: {error}")
    files.refuse_unreadable(problems)


def _refuse_inverted(parts: Sequence[Dataset], classes: Sequence[str]) -> None:
    images = [image for part in parts for image in part.images[:]]
    if found := inversion.inverted(images, [mask for part in parts for mask in part.labels]):
        names = [name for part in parts if part.files is not None for name in part.files]
        raise ValueError(
            f"The masks of {listed([names[index] for index in found], 3)} seem to have "
            f"{' and '.join(classes)} swapped: their shapes, and how they lie on their images, are "
            "the reverse of the others'. Save all masks alike. If they are right as they are, say "
            "so with --background=black or --background=white."
        )


def _as_listed(source: Path, found: _Found) -> _Found:
    """With the splits and groups that any tables give."""
    listing = split_tables.find(source, [str(one.path) for one in found.examples])
    if not listing:
        return found
    own = {one.path: split_tables.Place(one.split, one.group) for one in found.examples}
    places = split_tables.placed(source, listing, own)
    examples = [one._replace(**places[one.path]._asdict()) for one in found.examples]
    return found._replace(examples=examples)


def _numbered(example: _Example, numbers: np.ndarray, are_dots: bool) -> _Example:
    if not are_dots:
        return example._replace(labels=np.sign(numbers), instances=numbers)
    left_out = _either(example.left_out, numbers < 0)
    return example._replace(marks=objects.as_marks(numbers), left_out=left_out)


def _either(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return second if first is None else first if second is None else first | second


def read_outside(field: Path, image: Path) -> np.ndarray | None:
    """The pixels of an image file that lie outside its field of view, read as for training."""
    return _outside_field(field, *_read_all(_read_image, [image]))


def _outside_field(field: Path | None, image: Raster) -> np.ndarray | None:
    if field is None:
        return None
    (mask,) = _read_masks([field], [image])
    try:
        outside = masks.outside(mask, field.name)
    except ValueError as error:
        raise ValueError(f"{field}: {error}.") from None
    if 1 - outside.mean() < _LEAST_FIELD and not pairs.is_named_as_field(field):
        raise ValueError(
            f"{field} could be a small field of view, or a second mask of its image. Name it 'fov' "
            "in place of 'mask', or remove it."
        )
    return outside


def _read_masks(paths: Sequence[Path], images: Sequence[Raster]) -> list[masks.Mask]:
    drawn = _read_all(masks.read_mask, paths)
    misfits = zip(paths, map(_misfit, drawn, images, strict=True), strict=True)
    files.refuse_unreadable([f"{path}: {misfit}" for path, misfit in misfits if misfit])
    return drawn


def _read_image(content: bytes) -> Raster:
    raster = decode(content)
    return Raster(raster.as_image(), orientation=raster.orientation)


def _read_all[T: (Raster, masks.Mask)](
    read: Callable[[bytes], T], paths: Sequence[Path]
) -> list[T]:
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
    size = [max(example.image.shape[axis] for example in examples) for axis in (0, 1)]
    _check_pixels(len(examples) * math.prod(size))
    if depth.peak > 255:
        depth.check_brightness([traits_of(one.image) for one in examples], together=True)
    images = np.empty((len(examples), *size, depth.channels), depth.dtype)
    labels = np.full(images.shape[:3], -1, np.int32)
    instances = None if examples[0].instances is None else np.zeros_like(labels)
    for index, example in enumerate(examples):
        height, width = example.image.shape[:2]
        try:
            image = depth.convert(depth.checked(example.image))
        except ValueError as error:
            raise ValueError(f"{example.path}: {error}.") from None
        edges = [(0, size[0] - height), (0, size[1] - width), (0, 0)]
        images[index] = np.pad(image, edges, "reflect")
        labels[index, :height, :width] = np.asarray(example.labels)
        if (left_out := example.left_out) is not None:
            if example.instances is not None and example.marks is None:
                # No peak lies in a sliver, so it would count as a missed object.
                left_out = left_out | objects.mostly_on(example.instances, left_out)
            labels[index, :height, :width][left_out] = -1
        if instances is not None and example.instances is not None:
            is_object = labels[index, :height, :width] > 0
            np.copyto(instances[index, :height, :width], example.instances, where=is_object)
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
        sizes=[example.image.shape[:2] for example in examples],
    )
