"""LabelMe's JSON files: in pixels of the upright image, from its top left corner."""

import base64
import math
from typing import Any

from deepconv.data.annotations import shapes
from deepconv.data.annotations.outlines import Patch
from deepconv.data.annotations.shapes import Drawing, Shape
from deepconv.data.io.decoding import decode


def recognizes(document: Any) -> bool:
    """Whether a JSON value is one of LabelMe's."""
    return isinstance(document, dict) and isinstance(document.get("shapes"), list)


def read(document: dict[str, Any]) -> Drawing:
    """Shapes with one label and one group are one object."""
    found = []
    for entry in document["shapes"]:
        shape, group = _shape(entry), entry.get("group_id")
        is_alone = group is None or shape.kind == "point"
        found.append(shape if is_alone else shape._replace(whole=(shape.label, group)))
    size = int(document.get("imageHeight") or 0), int(document.get("imageWidth") or 0)
    return Drawing(found, document.get("imagePath") or "", size, is_layered=True, is_upright=True)


def _shape(entry: dict[str, Any]) -> Shape:
    label, points = str(entry.get("label") or ""), entry["points"]
    match entry.get("shape_type") or "polygon":
        case "rectangle" if len(points) == 2:
            return shapes.box(label, *points[0], *points[1])
        case "rectangle":  # X-AnyLabeling writes all four corners.
            return shapes.box(label, *points[0], *points[2])
        case "polygon" | "oriented_rectangle":
            return shapes.polygon(label, [points])
        case "circle":
            (x, y), radius = points[0], math.dist(*points)
            return shapes.oval(label, x - radius, y - radius, x + radius, y + radius)
        case "point":
            return shapes.point(label, *points[0])
        case "mask":
            mask = decode(base64.b64decode(entry["mask"]), mask=True).values[..., 0] > 0
            return shapes.bitmap(label, Patch(round(points[0][1]), round(points[0][0]), mask))
        case "line" | "linestrip":
            return shapes.line(label)
        case other:
            raise ValueError(f"it has a shape of the unknown type {other!r}")
