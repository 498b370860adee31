"""Pascal VOC's XML files of boxes."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from deepconv.data.annotations import shapes
from deepconv.data.annotations.shapes import Drawing
from deepconv.data.io.files import has_image_suffix
from deepconv.data.sources import text

# A later list overrules an earlier one.
_LISTS = {"trainval": "train", "train": "train", "val(id|idation)?": "validation", "test": "test"}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(root: Element) -> Drawing:
    """The boxes of the objects, but not of their parts. A difficult one is not to be scored."""
    entries = root.findall("object")
    boxes = [[_number(entry, f"bndbox/{name}") for name in _CORNERS] for entry in entries]
    # VOC names the first and the last pixel, counting from 1. A zero or a fraction shows that a
    # program has written the edges instead.
    first = int(all(value >= 1 and value.is_integer() for box in boxes for value in box))
    found = [
        shapes.box(entry.findtext("name", ""), left - first, top - first, right, bottom)._replace(
            is_crowd=entry.findtext("difficult", "").strip() == "1"
        )
        for entry, (left, top, right, bottom) in zip(entries, boxes, strict=True)
    ]
    height, width = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("height", "width"))
    return Drawing(found, root.findtext("filename", "").strip(), (height, width))


def listed_splits(folder: Path) -> dict[str, str]:
    """The split of each name that `ImageSets/Main`, beside a folder of XML files, lists."""
    lists = sorted((folder.parent / "ImageSets/Main").glob("*.txt"))
    return {
        Path(line).stem if has_image_suffix(line) else line: split
        for name, split in _LISTS.items()
        for path in lists
        if re.fullmatch(name, path.stem, re.IGNORECASE)
        for line in map(str.strip, text.read(path).splitlines())
    }


def _number(entry: Element, path: str) -> float:
    if not (value := entry.findtext(path)):
        raise ValueError(f"an object has no {path}")
    return float(value)
