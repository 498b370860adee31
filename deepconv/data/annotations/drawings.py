"""Finds the image that each file of an annotation tool was drawn on."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from deepconv.data.annotations import pairs, tools, voc
from deepconv.data.annotations.painting import Painting, find_empty_frames
from deepconv.data.annotations.points import OBJECT
from deepconv.data.annotations.shapes import Drawing, Shape
from deepconv.data.io import files
from deepconv.data.io.decoding import Raster
from deepconv.data.names import class_name, listed, split_named

# What tools and people add to an image's name, and call a folder of such files.
_LABELS = (
    r"(?:roi[-_ ]?set|roi|cell[-_ ]?counter|annotation|label|detection|object|overlay|point"
    r"|(?:geo)?json|xml)s?"
)
_OUTLINES_FOR_A_LANDMARK = 10


class Drawn(NamedTuple):
    """An image, what was drawn on it in the file `source`, and any mask of its field of view."""

    split: str
    image: Path
    source: Path
    drawing: Drawing
    field: Path | None


def with_images(source: Path, found: dict[Path, list[Drawing]]) -> list[Drawn]:
    """Pairs the drawings `found` in a folder, or in one file, with their images."""
    root, images = _images_near(source)
    images, fields = pairs.apart_from_fields(images, root)
    finder = _Finder(root, images, [*images, *found])
    by_image: dict[Path, Drawn] = {}
    lists = {folder: voc.listed_splits(folder) for folder in {path.parent for path in found}}
    problems = []
    for path, drawings in found.items():
        for drawing in drawings:
            matches = finder.images_for(path, drawing)
            if len(matches) != 1:
                choice = listed([str(match.relative_to(root)) for match in matches], 3)
                name = repr(drawing.image) if drawing.image else "of its name"
                lack = f"could be for {choice}" if matches else f"no image {name}"
                problems.append(f"{path}: {lack}")
            elif not (first := by_image.get(image := matches[0])):
                split = lists[path.parent].get(path.stem) or finder.split_of(path, drawing, image)
                by_image[image] = Drawn(split, image, path, drawing, fields.get(image))
            elif first.source.suffix.lower() == path.suffix.lower() == ".roi":
                first.drawing.shapes.extend(drawing.shapes)
            else:
                problems.append(f"{path}: {image.name} has labels in {first.source} too")
    files.refuse(f"Each label file in {root} needs an image of its own, with its name:", problems)
    bare = [str(image.relative_to(root)) for image in images if image not in by_image]
    if bare and source.is_dir():
        warnings.warn(
            f"Left out {len(bare):,} images that have no label file: {listed(bare, 3)}",
            stacklevel=1,
        )
    return [by_image[image] for image in sorted(by_image)]


def painted(
    drawn: Sequence[Drawn], images: Sequence[Raster], ignored: Set[str], detect: bool
) -> list[Painting]:
    """Puts each drawing on its image. One error names all that do not fit."""
    paintings, problems = [], []
    for one, image in zip(_without_landmarks(drawn), images, strict=True):
        try:
            _check_fit(one.drawing, image)
            paintings.append(Painting(one.drawing, image.values.shape[:2], ignored, detect=detect))
        except ValueError as error:
            problems.append(f"{one.source}, on {one.image.name}: {error}")
    files.refuse("These labels cannot be used:", problems)
    find_empty_frames(paintings)
    return paintings


def classes_named(ignore: str, drawn: Sequence[Drawn], *, check: bool) -> set[str]:
    """One class, or several between commas. `check` refuses one that no shape has."""
    names = {class_name(shape.label) or OBJECT for one in drawn for shape in one.drawing.shapes}
    named = {ignore} if ignore in names else {*map(class_name, ignore.split(","))} - {""}
    if check and (unknown := named - names):
        raise ValueError(
            f"ignore={min(unknown)!r} is none of the classes: {listed(sorted(names))}."
        )
    return named


def _without_landmarks(drawn: Sequence[Drawn]) -> Sequence[Drawn]:
    """A few points with no class among many outlines are for calibration, and are no objects."""

    def is_landmark(shape: Shape) -> bool:
        return shape.kind == "point" and not shape.label

    every = [shape for one in drawn for shape in one.drawing.shapes]
    count, outlines = sum(map(is_landmark, every)), sum(one.kind == "outline" for one in every)
    if not 0 < count * _OUTLINES_FOR_A_LANDMARK <= outlines:
        return drawn
    warnings.warn(f"Left out points with no class among the outlines: {count:,}", stacklevel=1)
    rest = ([*filterfalse(is_landmark, one.drawing.shapes)] for one in drawn)
    return [
        one._replace(drawing=one.drawing._replace(shapes=shapes))
        for one, shapes in zip(drawn, rest, strict=True)
    ]


def _check_fit(drawing: Drawing, image: Raster) -> None:
    (height, width), (rows, columns) = drawing.size, image.values.shape[:2]
    # Tags from 5 on swap rows and columns, which an oblong's size gives away.
    is_settled = image.orientation > 4 and (height, width) == (rows, columns) and rows != columns
    if image.orientation > 1 and drawing.shapes and not (drawing.is_upright or is_settled):
        raise ValueError(
            f"the image has the orientation tag {image.orientation}, which only some tools heed;"
            " save it as the tool showed it, with no tag"
        )
    if height and width and (height, width) != (rows, columns):
        raise ValueError(f"they were drawn on {width}x{height}, but the image is {columns}x{rows}")
    if drawing.pages > image.values.shape[2]:  # up to there, they may be its channels
        raise ValueError(
            f"they lie on several slices of a stack, up to number {drawing.pages}; save each slice"
            " as an image with its own labels"
        )


def _images_near(source: Path) -> tuple[Path, list[Path]]:
    """Those in its folder; or, if that is one of labels alone, in the folder above."""
    root = source if source.is_dir() else source.parent
    images = files.images_under(root, beside=tools.SUFFIXES)
    if not images and pairs.word(_LABELS).search(root.resolve().name.casefold()):
        root = root / ".." if root.name in ("", "..") else root.parent
        images = files.images_under(root, beside=tools.SUFFIXES)
    return root, [*map(Path, images)]


class _Finder:
    """Looks images up by name, and among those of one name takes the nearest."""

    def __init__(self, root: Path, images: list[Path], paths: Sequence[Path]) -> None:
        self.images = images
        self.splits = dict(zip(paths, pairs.splits_of(paths, root), strict=True))
        self.named = defaultdict[str, list[Path]](list)
        self.inside = defaultdict[Path, list[Path]](list)
        for image in images:
            self.named[_stem(image.name)].append(image)
            self.inside[image.parent].append(image)
        self.folders = defaultdict[str, list[Path]](list)
        for folder in self.inside:
            self.folders[folder.name].append(folder)
        self.folders.pop("", None)

    def images_for(self, path: Path, drawing: Drawing) -> list[Path]:
        """A file's own name counts first, since renaming leaves the one inside it as it was."""
        written = Path(drawing.image.replace("\\", "/"))
        own = _stem(path.name)
        bare = _stem(pairs.word(_LABELS).sub("", own).strip("-_. "))
        is_nameless = not drawing.image and (not bare or path.suffix.lower() == ".roi")
        names = [*[own, bare] * (not drawing.is_listed), _stem(written.name)]
        name = next((name for name in names if name in self.named), own)
        # A namesake in another folder must not stand in for an image that is missing.
        own_folders = self.folders.get(written.parent.name, []) if drawing.is_listed else []
        if not drawing.is_listed and self.inside[path.parent]:
            own_folders = [path.parent]
        found = [
            image
            for image in self.named.get(name, [])
            if not own_folders or any(map(image.is_relative_to, own_folders))
        ]
        if is_nameless and not found:
            only = [near for near in (self.inside[path.parent], self.images) if len(near) == 1]
            found = [*only, self.named.get(_stem(path.parent.name), [])][0]
        if len(found) < 2:
            return found
        if (exact := path.parent / written) in self.splits and _stem(exact.name) == name:
            return [exact]
        split = self._own_split(path, drawing)
        folders = set(path.parent.parts)
        ranks = [
            (
                sum(_same_ends(image.parts, written.parts)) if len(written.parts) > 1 else 0,
                self.splits[image] == split,
                image.parent == path.parent,
                len(folders.intersection(image.parent.parts)),
                pairs.names_images(image.parent.name),
                image.name == written.name or path.name.startswith(image.name),
            )
            for image in found
        ]
        best = max(ranks)
        return [image for image, rank in zip(found, ranks, strict=True) if rank == best]

    def split_of(self, path: Path, drawing: Drawing, image: Path) -> str:
        """The split that the label file is named for or lies in, or else the image."""
        named = (self._own_split(path, drawing), self.splits[image])
        return next((split for split in named if split != "train"), "train")

    def _own_split(self, path: Path, drawing: Drawing) -> str:
        """A file for many images may be named after their split: `val.json`."""
        return (drawing.is_listed and split_named(path.stem)) or self.splits[path]


def _stem(name: str) -> str:
    """A name without any of its suffixes, as in "a.ome.tif.geojson"."""
    name = class_name(name).casefold()
    while files.has_image_suffix(name) or name.endswith((*tools.SUFFIXES, ".ome")):
        name = re.sub(r"\.[^.]*$", "", name)
    return name


def _same_ends(first: Sequence[str], second: Sequence[str]) -> Iterator[bool]:
    return (a == b for a, b in zip(first[::-1], second[::-1], strict=False))
