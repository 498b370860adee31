"""Turns the shapes on an image into its objects, its classes and the pixels to leave out."""

import dataclasses
import functools
import math
import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence, Set
from pathlib import Path

import numpy as np

from deepconv.data.annotations.masks import MAX_CLASSES
from deepconv.data.annotations.objects import Marks
from deepconv.data.annotations.outlines import Patch
from deepconv.data.annotations.points import BACKGROUND, OBJECT
from deepconv.data.annotations.shapes import Drawing, Shape
from deepconv.data.names import check_spellings, class_name, in_natural_order, listed

MAX_BOX_PIXELS = 1_000_000_000
"""In the boxes round all the shapes of one image."""
_FIELD = "region*"
# A frame is so many times the area of the objects that it holds, and holds so many of them.
_FRAME_RATIO, _FEWEST_IN_A_FRAME = 10, 3
_POINT_AREA = 200  # that of a disc with a radius of 8
_FRAMED_SHARE = 0.9  # Objects on a frame's edge may have their middles outside it.


@dataclasses.dataclass(eq=False)
class Item:
    """An object or a region, of one shape or several."""

    shape: Shape
    label: str
    patches: list[Patch] = dataclasses.field(default_factory=list)
    area: int = 0

    @functools.cached_property
    def middle(self) -> tuple[int, int]:
        """The row and column of the pixel that holds its centre of mass."""
        row = column = 0
        for top, left, mask in self.patches:
            row += mask.sum(1) @ np.arange(top, top + mask.shape[0])
            column += mask.sum(0) @ np.arange(left, left + mask.shape[1])
        return int(row / self.area + 0.5), int(column / self.area + 0.5)


class Painting:
    """The shapes on one image, sorted by what they mean.

    Attributes:
        objects: Those that have a class to learn.
        frames: The outlines that say where objects were marked, though their class does not.
        lost: How many shapes have no pixel of their own.
    """

    def __init__(
        self, drawing: Drawing, size: Sequence[int], ignored: Set[str], *, detect: bool
    ) -> None:
        """Raises a ValueError, which is to follow the file's name, for shapes that do not fit."""
        self._size, self._is_layered = size, drawing.is_layered
        self._strokes = _strokes(drawing.shapes, size)
        self.objects: list[Item] = []
        self._fields: list[Item] = []
        self._ignored: list[Item] = []
        self._crowds: list[Item] = []
        self._blanks: list[Item] = []
        self.lost = 0
        for item in dict.fromkeys(item for item, _ in self._strokes):
            role = self._role(item, ignored)
            if role is self.objects:
                _check_kind(item, detect, ignored)
            if item.area:
                role.append(item)
            else:
                self.lost += 1
        self._regions = {item for item in self.objects if detect and item.shape.is_region}
        self.frames: set[Item] = set()
        self._add_full_frames()

    @property
    def marked(self) -> list[Item]:
        """The objects that are surely none of the frames: those in one, and QuPath's cells."""
        sure = [item for item in self.objects if item.shape.is_region is False]
        return self.objects if self.frames else sure

    def add_empty_frames(self, least: float, usual: Set[str]) -> list[Item]:
        """Takes for frames the outlines of this area, or of the image's, that could be ones.

        Returns:
            Those that are left out instead. With no objects, and a class that is not `usual` for
            frames, they may mark a kind of tissue in which nothing was counted.
        """
        whole = _FRAMED_SHARE * math.prod(self._size)
        frames = {item for item in self._regions - self.frames if item.area >= min(least, whole)}
        if large := [item for item in self.objects if item.area >= least and not item.label]:
            inside = self._covered(self._fields)
            frames |= {item for item in large if not inside[item.middle]}
        self._add_frames(frames, frames)
        odd = [item for item in frames & self.frames if item.label not in usual]
        held = self._held(odd, self.objects)
        doubtful = [item for item in odd if item.area < whole and not held[item]]
        self._ignored += doubtful
        return doubtful

    def left_out(self) -> np.ndarray | None:
        """The pixels that are ignored or outside the field, whatever lies there."""
        if not self._fields and not self._ignored:
            return None
        outside = ~self._covered(self._fields) if self._fields else False
        return self._covered(self._ignored) | outside

    def marks(self, classes: Mapping[str, int]) -> Marks:
        """Each object's middle. An ignored point has the class -1."""
        items = [*self.objects, *(item for item in self._ignored if item.shape.kind == "point")]
        labels = [classes[item.label or OBJECT] for item in self.objects]
        edges = np.reshape([item.shape.edges for item in items], (-1, 2, 2))
        return Marks(
            np.array([item.middle for item in items], int).reshape(-1, 2),
            np.array(labels + [-1] * (len(items) - len(labels)), np.int32),
            (edges[:, 1] - edges[:, 0])[:, ::-1],
            self._covered(self._crowds) if self._crowds else None,
        )

    def filled(self, classes: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
        """The class and the object of each pixel. A crowd is -1 wherever no object is marked."""
        numbers = {item: number for number, item in enumerate(self.objects + self._blanks, 1)}
        strokes = [(numbers[item], patch) for item, patch in self._strokes if item in numbers]
        areas = np.array([np.iinfo(np.int32).max, *(item.area for item in numbers)], np.int32)
        owners = np.zeros(self._size, np.int32)
        if self._is_layered:
            for number, patch in strokes:
                owners[patch.box][patch.mask] = number
            shown = _shown(owners, strokes)
            hidden = set(range(1, len(self.objects) + 1)) - shown
        for number, patch in strokes:
            if not self._is_layered or number in hidden:
                window = owners[patch.box]
                window[patch.mask & (areas[window] > areas[number])] = number
        shown = _shown(owners, strokes)
        kept = [item for item in self.objects if numbers[item] in shown]
        self.lost += len(self.objects) - len(kept)
        label_of, number_of = np.zeros((2, len(areas)), np.int32)
        for number, item in enumerate(kept, 1):
            label_of[numbers[item]] = classes[item.label or OBJECT]
            number_of[numbers[item]] = number
        labels = label_of[owners]
        if self._crowds:
            labels[self._covered(self._crowds) & (owners == 0)] = -1
        return labels, number_of[owners]

    def _role(self, item: Item, ignored: Set[str]) -> list[Item]:
        name = item.label.casefold()
        if name == _FIELD:
            return self._fields
        if name.strip("_*") == BACKGROUND:
            return self._blanks
        if name.endswith("*") or name.strip("_") == "ignore" or (item.label or OBJECT) in ignored:
            return self._ignored
        return self._crowds if item.shape.is_crowd else self.objects

    def _add_frames(self, frames: set[Item], large: set[Item]) -> None:
        """Makes them part of the field, unless many objects but the `large` would lie outside."""
        if not frames:
            return
        others = [item for item in self.objects if item not in large]
        covered = self._covered([*frames, *self._fields])
        if sum(covered[item.middle] for item in others) >= _FRAMED_SHARE * len(others):
            self.frames |= frames
            self._fields += frames
            self.objects = [item for item in self.objects if item not in frames]

    def _add_full_frames(self) -> None:
        """Finds the outlines that were drawn round the others, to say where those were marked."""
        least = _FRAME_RATIO * np.median([item.area for item in self.objects] or 0)
        regions = self._regions if len(self._regions) < len(self.objects) else set()
        large = regions | {item for item in self.objects if item.area >= least and not item.label}
        if len(large) in (0, len(self.objects)):
            return
        held = self._held(large, [item for item in self.objects if item not in large])
        fewest = {item: 1 if item in regions else _FEWEST_IN_A_FRAME for item in large}
        self._add_frames({item for item in large if held[item] >= fewest[item]}, large)

    def _held(self, frames: Collection[Item], objects: Iterable[Item]) -> dict[Item, int]:
        """How many of the objects' middles lie in each frame."""
        if not frames:
            return {}
        marked = np.zeros(self._size, bool)
        for item in objects:
            marked[item.middle] = True
        return {
            frame: sum(int(np.count_nonzero(marked[one.box] & one.mask)) for one in frame.patches)
            for frame in frames
        }

    def _covered(self, items: Iterable[Item]) -> np.ndarray:
        covered = np.zeros(self._size, bool)
        for item in items:
            for patch in item.patches:
                covered[patch.box] |= patch.mask
        return covered


def find_empty_frames(paintings: Sequence[Painting]) -> None:
    """A frame with few objects or none is known by the size of those on all the images."""
    marked = [item for one in paintings for item in one.marked]
    areas = [_POINT_AREA if item.shape.kind == "point" else item.area for item in marked]
    least = _FRAME_RATIO * float(np.median(areas or math.inf))
    least = min([least, *(item.area for one in paintings for item in one.frames)])
    usual = {"", *(item.label for one in paintings for item in one.frames)}
    if doubtful := [item.label for one in paintings for item in one.add_empty_frames(least, usual)]:
        warnings.warn(
            f"Left out {len(doubtful):,} large annotations that hold no objects, of the classes "
            f"{listed(sorted(set(doubtful)))}. If they are empty, give them the class Region*",
            stacklevel=1,
        )


def classes_of(
    source: Path, paintings: Sequence[Painting], *, may_be_none: bool
) -> tuple[str, ...]:
    """The background, and then the classes of the objects."""
    names = in_natural_order(item.label or OBJECT for one in paintings for item in one.objects)
    if not names and not may_be_none:
        raise ValueError(f"{source} has no points, boxes or outlines, but for those left out.")
    if len(names) > MAX_CLASSES:
        raise ValueError(
            f"{source} has {len(names):,} classes, and the limit is {MAX_CLASSES}: "
            f"{listed(names, 4)}. Give objects of one kind the same label."
        )
    check_spellings(source, dict.fromkeys(names, ""))
    return BACKGROUND, *names


def are_marks(paintings: Sequence[Painting]) -> bool:
    """Whether objects are known only by their places. Among outlines, a few boxes are outlines."""
    kinds = Counter(item.shape.kind for one in paintings for item in one.objects)
    if kinds["outline"] and (kinds["point"] or kinds["box"] > kinds["outline"]):
        warnings.warn(
            f"{kinds['outline']:,} outlines are read as their middles, since the other objects are "
            f"{kinds['point']:,} points and {kinds['box']:,} boxes",
            stacklevel=1,
        )
    return kinds["point"] > 0 or kinds["box"] > kinds["outline"]


def _strokes(shapes: Sequence[Shape], size: Sequence[int]) -> list[tuple[Item, Patch]]:
    """The pixels of each shape, and the item that it is part of."""
    height, width = size
    edges = np.reshape([shape.edges for shape in shapes], (-1, 2, 2))
    if (outside := ((edges[:, 0] > [width, height]) | (edges[:, 1] < 0)).any(1)).any():
        x, y = edges[outside.argmax(), 0]
        raise ValueError(
            f"the shape at x={x:g}, y={y:g} lies outside its {width}x{height} image; was it drawn"
            " on another, or before this was cropped or scaled?"
        )
    if np.ptp(edges.clip(0, [width, height]), axis=1).prod(1, float).sum() > MAX_BOX_PIXELS:
        raise ValueError(
            f"the boxes round its shapes hold over {MAX_BOX_PIXELS:,} pixels; cut the image up"
        )
    items: dict[Hashable, Item] = {}
    strokes = []
    for shape in shapes:
        item, patch = Item(shape, class_name(shape.label)), shape.pixels(size)
        if shape.whole is not None:
            item = items.setdefault(shape.whole, item)
        item.patches.append(patch)
        item.area += int(np.count_nonzero(patch.mask))
        strokes.append((item, patch))
    return strokes


def _check_kind(item: Item, detect: bool, ignored: Set[str]) -> None:
    names = ",".join([*sorted(ignored), item.label or OBJECT])
    remedy = f"leave the class out with --ignore={names!r}"
    if item.shape.kind == "line" and item.label:
        raise ValueError(f"a line has no area; outline it, or {remedy}")
    if item.shape.kind == "point" and not detect:
        raise ValueError(f"points have no area; use --task=detect, or {remedy}")


def _shown(owners: np.ndarray, strokes: Iterable[tuple[int, Patch]]) -> set[int]:
    return {number for number, patch in strokes if (owners[patch.box] == number).any()}
