"""COCO's JSON files of instances: in pixels from the image's top left corner.

pycocotools would decode each object to a mask of the whole image, which on a slide takes time in
proportion to its area times its objects. The tests compare with it.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from deepconv.data import limits
from deepconv.data.annotations import outlines, shapes
from deepconv.data.annotations.outlines import Patch
from deepconv.data.annotations.shapes import Drawing, Shape
from deepconv.data.names import listed


def recognizes(document: Any) -> bool:
    """Whether a JSON value lists images with objects. A file of captions has no categories."""
    return isinstance(document, dict) and document.keys() >= {"images", "annotations", "categories"}


def read(document: dict[str, Any]) -> list[Drawing]:
    """A drawing for each image that is listed."""
    names = {category["id"]: str(category["name"]) for category in document["categories"]}
    drawings = {}
    for image in document["images"]:
        size = int(image.get("height") or 0), int(image.get("width") or 0)
        drawings[image["id"]] = Drawing([], str(image["file_name"]), size, is_listed=True)
    if len(drawings) < len(document["images"]):
        raise ValueError("two of its images have one id")
    for number, entry in enumerate(document["annotations"]):
        for key, known in ("image_id", drawings), ("category_id", names):
            if entry[key] not in known:
                raise ValueError(f"an annotation has the {key} {entry[key]!r}, which is not listed")
        drawing, is_crowd = drawings[entry["image_id"]], _is_crowd(entry)
        for shape in _shapes(names[entry["category_id"]], entry, drawing.size):
            drawing.shapes.append(shape._replace(whole=number, is_crowd=is_crowd))
    kinds = {(shape.label, shape.is_crowd) for one in drawings.values() for shape in one.shapes}
    if lost := sorted(label for label, _ in kinds if (label, False) not in kinds):
        warnings.warn(
            f"Left out {listed(lost)}, whose annotations are all crowds. If they are single "
            "objects, set their iscrowd to 0",
            stacklevel=1,
        )
    return list(drawings.values())


def _is_crowd(entry: dict[str, Any]) -> bool:
    """CVAT sets `iscrowd` for every brush mask. Its entries are known by their `occluded`."""
    attributes = entry.get("attributes") or {}
    if "occluded" in attributes:
        return bool(attributes.get("is_crowd"))
    return bool(int(entry.get("iscrowd") or 0))


def _shapes(label: str, entry: dict[str, Any], size: tuple[int, int]) -> Iterator[Shape]:
    segmentation = entry.get("segmentation") or []
    if isinstance(segmentation, dict):
        height, width = segmentation["size"]
        if all(size) and (height, width) != size:
            raise ValueError(f"a mask is {width}x{height}, but its image is {size[1]}x{size[0]}")
        yield shapes.bitmap(label, _from_runs(segmentation["counts"], height, width))
    elif any(segmentation):
        # Several polygons are parts, and never holes.
        for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
            yield shapes.polygon(label, [np.reshape(polygon, (-1, 2))])
    else:
        x, y, width, height = map(float, entry["bbox"])
        yield shapes.box(label, x, y, x + width, y + height)


def _from_runs(counts: str | list[int], height: int, width: int) -> Patch:
    """Runs go down each column in turn. The first, and every other one, is off the object."""
    limits.check_file_size(width, height)
    lengths = _decompressed(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    if lengths.sum() != height * width or lengths.min() < 0:
        raise ValueError(f"the run lengths of a mask do not add up to {width}x{height}")
    starts, stops = lengths.cumsum()[: len(lengths) // 2 * 2].reshape(-1, 2).T
    starts, lengths = starts[starts < stops], (stops - starts)[starts < stops]
    if not len(starts):
        return Patch(0, 0, np.zeros((0, 0), bool))
    columns, rows = np.divmod(starts, height)
    top, bottom = int(rows.min()), int((rows + lengths).max())
    if bottom > height:  # A run goes on in the next column.
        top, bottom = 0, height
    left, right = int(columns[0]), int(starts[-1] + lengths[-1] - 1) // height + 1
    starts = (columns - left) * (bottom - top) + rows - top
    switches = np.concatenate([starts, starts + lengths])
    return Patch(top, left, outlines.switched((right - left, bottom - top), switches).T)


def _decompressed(text: str) -> np.ndarray:
    """Reads signed numbers of five bits a letter, lowest first; a sixth bit says that more follow.

    From the fourth on, each is the difference from the run before the last.
    """
    letters = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - ord("0")
    lasts = np.flatnonzero(letters < 32)
    if not len(lasts) or lasts[-1] != len(letters) - 1:
        raise ValueError("the run lengths of a mask are cut short")
    firsts = np.concatenate([[0], lasts[:-1] + 1])
    shifts = 5 * (np.arange(len(letters)) - firsts.repeat(lasts + 1 - firsts))
    digits = letters & 31
    digits[lasts] -= 2 * (digits[lasts] & 16)
    lengths = np.add.reduceat(digits << shifts, firsts)
    for first in 1, 2:
        lengths[first::2] = lengths[first::2].cumsum()
    return lengths
