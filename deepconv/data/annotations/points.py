"""A CSV file of points or boxes: the image and the place of each object, and perhaps its class."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepconv.data.names import listed
from deepconv.data.sources import split_tables, tables, text

BACKGROUND = "background"
OBJECT = "object"
"""The class of objects for which none is given."""
UNITS = {"pixels": None, "percent": 100, "fraction": 1}
"""The value of x and y at an image's far edge."""
_HEADINGS = {
    **{name: tables.HEADINGS[name] for name in ("path", "label", "split")},
    "x": ("x", "column", "col", "posx", "xpos", "positionx", "xcoordinate", "xcoord"),
    "y": ("y", "row", "posy", "ypos", "positiony", "ycoordinate", "ycoord"),
    "middle_x": ("centerx", "centrex", "xcenter", "xcentre", "cx", "centroidx"),
    "middle_y": ("centery", "centrey", "ycenter", "ycentre", "cy", "centroidy"),
    "left": ("xmin", "x1", "left", "bboxx", "bx"),
    "top": ("ymin", "y1", "top", "bboxy", "by"),
    "right": ("xmax", "x2", "right"),
    "bottom": ("ymax", "y2", "bottom"),
    "width": ("width", "w", "bboxwidth", "bboxw", "boxwidth", "boxw"),
    "height": ("height", "h", "bboxheight", "bboxh", "boxheight", "boxh"),
}
# The columns that can say where an object is, in order of preference. Beside a box's corner, as in
# ImageJ's results, x and y are its middle.
_PLACES = (
    ("middle_y", "middle_x"),
    ("y", "x", "top", "left"),
    ("top", "left", "bottom", "right"),
    ("top", "left", "height", "width"),
    ("y", "x", "bottom", "right"),
    ("y", "x", "height", "width"),
    ("y", "x"),
)
# Points keep away from the edges, so only images well over 100 pixels are evidence of percentages.
_LARGEST_FILLED_BY_100 = 125
_MISSING = {"", "NA"}  # as R writes it
_CHANCE_OF_PIXELS = 0.01


class Point(NamedTuple):
    """An object. For a box, `top` and `left` are its corner; a plain point has no size."""

    line: int
    label: str
    top: float
    left: float
    height: float
    width: float


def read_points(table: Path) -> tuple[list[tables.Row], dict[int, Point]]:
    """The rows, and the object on each line. A line with a path alone has none."""
    if not (layout := _layout(table)):
        raise ValueError(
            f"{table} does not say which columns hold the points. Head them 'path', 'x', 'y' and, "
            "for several classes, 'label'."
        )
    place = next(names for names in _PLACES if layout.columns.keys() >= set(names))
    rows = layout.rows(table)
    marked = [r for r in rows if not (r.path and {r.cells[name] for name in place[:2]} <= _MISSING)]
    if any(row.label.casefold() == BACKGROUND for row in marked):
        raise ValueError(f"{table} has the label {BACKGROUND!r}, which is wherever no point is.")
    thousands = text.thousands_mark([row.cells[name] for row in marked for name in place])
    return rows, {row.line: _point(table, row, place, thousands) for row in marked}


def in_pixels(
    table: Path, marks: Sequence[list[Point]], sizes: Sequence[Sequence[int]], units: str | None
) -> list[np.ndarray]:
    """The row, column, height and width of the objects in each image, which has one of `sizes`."""
    counts = [len(own) for own in marks]
    points = [point for own in marks for point in own]
    size = np.repeat(sizes, counts, axis=0)
    corners, boxes = np.hsplit(np.array([point[2:] for point in points], float).reshape(-1, 4), 2)
    if (boxes == size).all():  # The columns tell the image's size.
        boxes[:] = 0
    if points and units is None:
        _refuse_relative(table, corners + boxes / 2, size)
    if far_edge := UNITS[units or "pixels"]:
        corners, boxes = corners * size / far_edge, boxes * size / far_edge
    # Programs differ by half a pixel in where they put the edge.
    places = corners + boxes / 2
    overhangs = (boxes > 0) & (corners + boxes > size + 1)
    if overhangs.any() and (abs(corners - size / 2) <= (size - boxes) / 2 + 1).all():
        raise ValueError(
            f"{table}, line {points[int(overhangs.any(1).argmax())].line}: the box fits its image"
            " only if x and y are its middle. Head them 'center_x' and 'center_y' if they are."
        )
    if (outside := ((places < -0.5) | (places > size)).any(1)).any():
        height, width = size[outside.argmax()]
        raise ValueError(
            f"{table}, line {points[int(outside.argmax())].line}: the point lies outside its "
            f"{width}x{height} image. x counts pixels from the left, and y from the top."
        )
    # A point names a pixel's centre, but a box runs along the pixels' edges.
    places = np.clip(np.where(boxes > 0, np.floor(places), np.rint(places)), 0, size - 1)
    return np.split(np.hstack([places, boxes]), np.cumsum(counts)[:-1])


def table_of(source: Path) -> Path | None:
    """`source` if it is a file; else the folder's CSV file, if it has just one."""
    if source.is_file():
        return source
    found = list(source.glob("[!.]*.[cC][sS][vV]"))
    found = [path for path in found if not split_tables.is_named(path) or holds_points(path)]
    return found[0] if len(found) == 1 else None


def holds_points(table: Path) -> bool:
    """Whether a file has columns of x and y, and is not a list of one label for each image."""
    try:
        layout = _layout(table)
    except ValueError:
        return False
    if layout is None:
        return False
    images = {layout.named(cells)["path"] for _, cells in layout.lines}
    return "label" not in layout.columns or len(images) < len(layout.lines)


def holds_only_corners(table: Path) -> bool:
    """Whether a file that `holds_points` gives them as the corners of boxes, with no x and y."""
    layout = _layout(table)
    return layout is not None and layout.columns.keys().isdisjoint({"y", "middle_y"})


def _layout(table: Path) -> tables.Layout | None:
    required = [{"path", *names} for names in _PLACES]
    return tables.with_headings(tables.read_lines(table), _HEADINGS, required)


def _point(table: Path, row: tables.Row, place: tuple[str, ...], thousands: str) -> Point:
    at = {name: text.number(row.cells[name], thousands) for name in place}
    label = row.label if "label" in row.cells else OBJECT
    if not (row.path and label and math.isfinite(sum(at.values()))):
        raise ValueError(
            f"{table}, line {row.line}: {listed(list(row.cells.values()))} does not match the "
            "headings. Give an image, x and y in pixels, and a label if there is a column for it."
        )
    top, left = at[place[0]], at[place[1]]
    if "bottom" in at:
        return Point(row.line, label, top, left, at["bottom"] - top, at["right"] - left)
    return Point(row.line, label, top, left, at.get("height", 0), at.get("width", 0))


def _refuse_relative(table: Path, places: np.ndarray, size: np.ndarray) -> None:
    """Refuses points that crowd into the corner where fractions or percentages would lie."""
    chance = np.minimum(1, _LARGEST_FILLED_BY_100 / size).prod()
    if places.max() <= 1 and (places % 1).any():
        units = "fraction"
    elif places.max() <= 100 and chance < _CHANCE_OF_PIXELS:
        units = "percent"
    else:
        return
    raise ValueError(
        f"{table} has no x or y over {UNITS[units]}, so it is ambiguous whether they are in pixels"
        f" or shares of the image's size. Say which with --units=pixels or --units={units}."
    )
