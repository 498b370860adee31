"""Whole images with masks or points, from your own files."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from deepconv.data import limits, parallel
from deepconv.data.annotations import masks, objects, pairs, palettes, points
from deepconv.data.dataset import Dataset, Legend, Splits, peak_for
from deepconv.data.io import files
from deepconv.data.io.decoding import decode
from deepconv.data.io.files import PathLike
from deepconv.data.io.resize import with_depth
from deepconv.data.names import in_natural_order, listed
from deepconv.data.sources import tables

T = TypeVar("T")
BACKGROUND = "background"
RADIUS = 6.0
MAX_PIXELS = 400_000_000
"""In one split, with every image counted at the size of the largest."""


class _Example(NamedTuple):
    split: str
    path: Path
    picture: np.ndarray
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
class Reading:
    """How to read annotated files. `load_masks` and `load_objects` describe the fields."""

    detect: bool
    ignore: int | str | None = None
    radius: float | None = None
    maps: int | None = None
    peak: int | None = None
    like: palettes.Known | None = None

    def __post_init__(self) -> None:
        if self.radius is not None and not 1 <= self.radius < math.inf:
            raise ValueError(f"radius={self.radius} must be a number of pixels, at least 1.")

    def read(self, path: Path) -> Splits:
        """Reads a folder of masks or, for detection, a table of points or its folder."""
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
        deep = [int(one.picture.max()) for one in training if one.picture.itemsize > 1]
        peak = self.peak or (peak_for(max(deep)) if deep else 255)
        maps = self.maps or max(example.picture.shape[2] for example in training)
        parts = {
            split: _stacked(found._replace(examples=own), path.resolve().name, maps, peak)
            for split in Splits._fields
            if (own := [example for example in examples if example.split == split])
        }
        if self.like and (names := found.names):
            parts = {
                s: palettes.renamed(part, names, self.like.classes) for s, part in parts.items()
            }
        # Test images alone are given for evaluation. They must not come back as both splits.
        return Splits(**parts) if "train" in parts else Splits([*parts.values()][-1])

    def chosen(self, setting: str) -> Any:
        """The `ignore` or `radius` that was given, else that of `like`; None if there is none."""
        value = getattr(self, setting)
        if value is None and self.like:
            value = self.like.reading.get(setting)
        return None if str(value).lower() == "none" else value

    def _from_masks(self, root: Path) -> _Found:
        listing = [(s, *pair) for s, own in pairs.pair_files(root).items() for pair in own]
        pictures = _read_all(_decode, [image for _, image, _ in listing])
        drawn = _read_all(masks.read_mask, [mask for *_, mask in listing])
        files.refuse_unreadable(
            [
                f"{path}: it is {_size(mask.values)}, but its image is {_size(picture)}"
                for (*_, path), picture, mask in zip(listing, pictures, drawn, strict=True)
                if picture.shape[:2] != mask.values.shape
            ]
        )
        ignore = None if self.chosen("ignore") is None else str(self.chosen("ignore")).strip()
        palette = dict(self.like.reading.get("palette", {})) if self.like else {}
        classes: tuple[str, ...] = (BACKGROUND, points.OBJECT)
        targets: list[tuple[np.ndarray, np.ndarray | None]]
        legend = names = own = None
        if self.detect:
            if ignore:
                own, palette = palettes.ignored_object(ignore, masks.legend(drawn), palette)
            targets = [(np.sign(n), n.clip(0)) for n in masks.as_objects(drawn, own)]
        else:
            legend = masks.legend(drawn)
            match = palettes.match(legend, self.like.classes if self.like else (), palette, ignore)
            labels, classes = masks.as_classes(drawn, palettes.ignored_class(ignore, match))
            targets, (names, palette) = [(one, None) for one in labels], match
        rows = zip(listing, pictures, targets, strict=True)
        examples = [_Example(s, path, picture, *t) for (s, path, _), picture, t in rows]
        reading = {name: its for name, its in [("ignore", ignore), ("palette", palette)] if its}
        return _Found(examples, classes, reading, legend, names)

    def _from_points(self, table: Path) -> _Found:
        radius = self.chosen("radius")
        lines = points.read_points(table)
        base, by_image = _located(table, lines)
        names = in_natural_order(line.label for line in lines if line.position)
        if len({name.casefold() for name in [BACKGROUND, *names]}) <= len(names):
            raise ValueError(
                f"{table} has the labels {listed(names)}. Spell each class one way, and leave out "
                f"{BACKGROUND!r}, which is wherever there is no point."
            )
        examples, pictures = [], _read_all(_decode, list(by_image))
        for (path, own), picture in zip(by_image.items(), pictures, strict=True):
            marks = [line for line in own if line.position]
            numbers = objects.discs(
                picture.shape[:2], _places(table, marks, picture), radius or RADIUS
            )
            labels = np.array([0, *(1 + names.index(mark.label) for mark in marks)])[numbers]
            by_folder = pairs.split_of(path, base) if path.is_relative_to(base) else "train"
            split, group = (_agreed(table, own, column) for column in ("split", "group"))
            examples.append(_Example(split or by_folder, path, picture, labels, numbers, group))
        return _Found(examples, (BACKGROUND, *names), {"radius": float(radius)} if radius else {})


def read_picture(path: PathLike, *, maps: int | None = None, peak: int = 255) -> np.ndarray:
    """Reads one image file at its own size, upright, for `Model.scan`.

    Args:
        path: The file.
        maps: The model's number of maps; by default, the file's.
        peak: The model's `peak`.
    """

    def read(path: Path) -> np.ndarray:
        picture = _decode(path)
        return with_depth(picture, maps or picture.shape[2], peak)

    return _read_all(read, [Path(path)])[0]


def _decode(path: Path) -> np.ndarray:
    return decode(files.on_disk([path]).read(0), side=limits.MAX_FILE_PIXELS)


def _read_all(read: Callable[[Path], T], paths: Sequence[Path]) -> list[T]:
    def attempt(path: Path) -> T | str:
        try:
            return read(path)
        except ImportError:
            raise
        except Exception as error:  # Decoders raise errors of many types for damaged files.
            return f"{path}: {getattr(error, 'strerror', None) or error}"

    results, pixels = [], 0
    for result in parallel.ordered_map(attempt, paths, chunk=1):
        results.append(result)
        pixels += math.prod(getattr(result, "shape", (0,))[:2])
        _check_pixels(pixels)
    files.refuse_unreadable([result for result in results if isinstance(result, str)])
    return [result for result in results if not isinstance(result, str)]


def _check_pixels(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise ValueError(
            f"The images take over {MAX_PIXELS:,} pixels, counted at the size of the largest. Use "
            "fewer or smaller ones, or cut the largest into parts."
        )


def _located(table: Path, lines: list[points.Point]) -> tuple[Path, dict[Path, list[points.Point]]]:
    """The folder that the table's paths start from, and the lines of each image."""
    locate = tables.locator()
    base = tables.base_folder(table, [line.path for line in lines], "train", locate)
    by_image: dict[Path, list[points.Point]] = {}
    missing = {}
    for line in lines:
        if len(found := locate(base, line.path)) == 1:
            by_image.setdefault(found[0], []).append(line)
        else:
            missing[line.path] = tables.unlocated(table, line.line, line.path, base, found)
    files.refuse_unreadable(list(missing.values()))
    return base, by_image


def _agreed(table: Path, own: Sequence[points.Point], column: str) -> str:
    """The split or group that the lines of one image give; empty if none does."""
    given = ""
    for line in own:
        value = getattr(line, column) or given
        if given and value != given:
            raise ValueError(
                f"{table}, line {line.line}: {line.path} is in two {column}s. Keep it in one."
            )
        given = value
    return given


def _places(table: Path, own: Sequence[points.Point], picture: np.ndarray) -> np.ndarray:
    """The pixel of each point. Programs differ by half a pixel in where they put the edge."""
    places = np.array([point.position for point in own], float).reshape(-1, 2)
    size = np.array(picture.shape[:2])
    if (outside := ((places < -0.5) | (places > size)).any(1)).any():
        raise ValueError(
            f"{table}, line {own[int(outside.argmax())].line}: the point lies outside its "
            f"{_size(picture)} image. x counts pixels from the left, and y from the top."
        )
    return np.clip(np.rint(places), 0, size - 1).astype(int)


def _size(array: np.ndarray) -> str:
    return f"{array.shape[1]}x{array.shape[0]}"


def _stacked(found: _Found, source: str, maps: int, peak: int) -> Dataset:
    """Smaller images are mirrored out to the largest size, as scanning does, and ignored there."""
    examples = found.examples
    size = np.max([example.labels.shape for example in examples], axis=0).tolist()
    _check_pixels(len(examples) * math.prod(size))
    images = np.empty((len(examples), *size, maps), np.uint8 if peak <= 255 else np.uint16)
    labels = np.full(images.shape[:3], -1, np.int32)
    instances = None if examples[0].instances is None else np.zeros_like(labels)
    for index, example in enumerate(examples):
        height, width = example.labels.shape
        try:
            picture = with_depth(example.picture, maps, peak)
        except ValueError as error:
            raise ValueError(f"{example.path}: {error}.") from None
        edges = [(0, size[0] - height), (0, size[1] - width), (0, 0)]
        images[index] = np.pad(picture, edges, "reflect")
        labels[index, :height, :width] = example.labels
        if instances is not None and example.instances is not None:
            instances[index, :height, :width] = example.instances
    paths = [str(example.path) for example in examples]
    groups = None
    if any(example.group for example in examples):  # an image with no group is one of its own
        groups = [example.group or f"\n{index}" for index, example in enumerate(examples)]
    return Dataset(
        images,
        labels,
        found.classes,
        groups,
        source=source,
        peak=peak,
        files=paths,
        instances=instances,
        reading=found.reading,
        legend=found.legend,
    )
