"""A CSV file of points: the image, x and y of each object, and perhaps its class."""

import math
from pathlib import Path
from typing import NamedTuple

from deepconv.data.names import class_name, listed, split_named
from deepconv.data.sources import tables

OBJECT = "object"
"""The class of objects for which none is given."""
_HEADINGS = {
    **{name: tables.HEADINGS[name] for name in ("path", "label", "split", "group")},
    "x": ("x", "column", "col", "centerx", "centrex", "cx"),
    "y": ("y", "row", "centery", "centrey", "cy"),
}


class Point(NamedTuple):
    """A line of the table. One that names only an image says that it has no object."""

    line: int
    path: str
    position: tuple[float, float] | None
    label: str
    split: str | None
    group: str


def read_points(table: Path) -> list[Point]:
    """Reads the lines under the headings. A position is (row, column)."""
    if not (layout := _layout(table)):
        raise ValueError(
            f"{table} does not say which columns hold the points. Head them 'path', 'x', 'y' and, "
            "for several classes, 'label'."
        )
    points = [_point(table, *line, layout) for line in layout.lines]
    if not points:
        raise ValueError(f"{table} lists no points. Add a line of path, x and y for each.")
    values = [value for point in points for value in point.position or ()]
    if any(value % 1 for value in values) and max(values) <= 1:
        raise ValueError(
            f"{table} has no x or y over 1. Give them in pixels, not as shares of the image's size."
        )
    return points


def table_of(source: Path) -> Path | None:
    """`source` if it is a file; else the folder's CSV file, if it has just one."""
    found = [source] if source.is_file() else list(source.glob("[!.]*.[cC][sS][vV]"))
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


def _layout(table: Path) -> tables.Layout | None:
    return tables.with_headings(tables.read_lines(table), _HEADINGS, {"path", "x", "y"})


def _point(table: Path, line: int, cells: list[str], layout: tables.Layout) -> Point:
    cell = layout.named(cells)
    split = split_named(cell.get("split", ""))
    if "split" in cell and not split:
        raise ValueError(
            f"{table}, line {line}: {cell['split']!r} is no split. Write train, validation or test."
        )
    if cell["path"] and not (cell["x"] or cell["y"]):
        return Point(line, cell["path"], None, "", split, cell.get("group", ""))
    try:
        row, column = (float(cell[axis].replace(",", ".")) for axis in "yx")
    except ValueError:
        row = column = math.nan
    label = class_name(cell.get("label", OBJECT))
    if any(cells[layout.width :]) or not (cell["path"] and label and math.isfinite(row + column)):
        raise ValueError(
            f"{table}, line {line}: {listed(cells)} does not match the headings. Give an image, "
            "x and y in pixels, and a label if there is a column for it."
        )
    return Point(line, cell["path"], (row, column), label, split, cell.get("group", ""))
