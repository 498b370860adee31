"""GeoJSON as QuPath exports it: in pixels of the full image, from its top left corner."""

from collections.abc import Iterator
from typing import Any

from deepconv.data.annotations import shapes
from deepconv.data.annotations.shapes import Drawing, Shape

_TYPES = ("Feature", "FeatureCollection", "GeometryCollection")
_TYPES_OF_GEOMETRY = ("Point", "MultiPoint", "Polygon", "MultiPolygon")
# Version 0.2 wrote the last two, as a feature's "id".
_DETECTIONS = ("cell", "detection", "PathCellObject", "PathDetectionObject")


def recognizes(document: Any) -> bool:
    """Whether a JSON value is GeoJSON, or the list of features that QuPath also writes."""
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and first.get("type") in (*_TYPES, *_TYPES_OF_GEOMETRY)


def read(document: Any) -> Drawing:
    """Reads every feature. A cell is its outer boundary."""
    features = list(_features(document))
    planes = [feature["geometry"].get("plane", {}) for feature in features]
    shapes.check_planes(*({plane.get(axis, 0) for plane in planes} for axis in "zt"))
    found = []
    for number, feature in enumerate(features):
        label = _class_of(feature["properties"].get("classification"))
        is_region = not _is_mark(feature)
        for shape in _shapes(label, feature["geometry"]):
            whole = None if shape.kind == "point" else number
            found.append(shape._replace(whole=whole, is_region=is_region))
    return Drawing(found)


def _features(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for each in node:
            yield from _features(each)
    elif node["type"] == "FeatureCollection":
        yield from _features(node["features"])
    elif node["type"] != "Feature":
        yield {"geometry": node, "properties": {}}
    else:
        properties = node.get("properties") or {}
        if node.get("geometry"):
            yield node | {"properties": properties}
        yield from _features(properties.get("childObjects", []))


def _is_mark(feature: dict[str, Any]) -> bool:
    """Whether it is sure to be a single object, or several; an annotation may be a region."""
    properties = feature["properties"]
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    return kind in _DETECTIONS or feature["geometry"]["type"].endswith("Point")


def _class_of(classification: Any) -> str:
    """A derived class is named as QuPath shows it: "Tumor: Positive"."""
    if not isinstance(classification, dict):
        return str(classification or "")
    names = classification.get("names") or [classification.get("name")]
    return ": ".join(filter(None, [_class_of(classification.get("parentClass")), *names]))


def _shapes(label: str, geometry: dict[str, Any]) -> Iterator[Shape]:
    kind = geometry["type"]
    if kind == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _shapes(label, part)
        return
    for part in geometry["coordinates"] if kind.startswith("Multi") else [geometry["coordinates"]]:
        if kind.endswith("Point"):
            yield shapes.point(label, *part[:2])
        elif kind.endswith("Polygon"):
            yield shapes.polygon(label, part)
        else:
            yield shapes.line(label)
