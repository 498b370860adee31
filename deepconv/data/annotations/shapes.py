"""What annotation tools draw, in one form for all of them. Coordinates are those of `outlines`."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from deepconv.data.annotations import outlines
from deepconv.data.annotations.outlines import Patch


class Shape(NamedTuple):
    """Something drawn on an image.

    Attributes:
        kind: A line has no pixels.
        label: Its class; empty if it has none.
        edges: The left, top, right and bottom of the box round it.
        pixels: Gives its pixels on an image of some (height, width).
        whole: Shapes that share this are parts of one object.
        is_crowd: Whether it holds objects that are not marked, or are not to be scored.
        is_region: Whether it may be a region in which objects were marked, despite its class;
            None if the file does not say.
    """

    kind: Literal["point", "box", "outline", "line"]
    label: str
    edges: Sequence[float]
    pixels: Callable[[Sequence[int]], Patch]
    whole: Hashable = None
    is_crowd: bool = False
    is_region: bool | None = None


class Drawing(NamedTuple):
    """What a file says of one image.

    Attributes:
        shapes: In the file's order.
        image: The image's name or path, if the file gives it.
        size: Its height and width, likewise; else zeros.
        is_layered: Whether later shapes cover earlier ones.
        is_upright: Whether the tool is known to turn images as EXIF says.
        is_listed: Whether the file is a list of images, and so not named after this one.
        pages: The last page of a stack that has shapes, if several do.
    """

    shapes: list[Shape]
    image: str = ""
    size: tuple[int, int] = (0, 0)
    is_layered: bool = False
    is_upright: bool = False
    is_listed: bool = False
    pages: int = 0


def point(label: str, x: float, y: float) -> Shape:
    """The pixel in which a place lies."""
    return box(label, x, y, x, y)._replace(kind="point")


def box(label: str, x0: float, y0: float, x1: float, y1: float, corner: float = 0) -> Shape:
    """A rectangle between two opposite corners, rounded by a circle of the diameter `corner`."""
    edges = _edges(x0, y0, x1, y1)
    ellipse = min(corner, abs(x1 - x0)), min(corner, abs(y1 - y0))
    return Shape("box", label, edges, functools.partial(outlines.inside_box, edges, ellipse))


def oval(label: str, x0: float, y0: float, x1: float, y1: float) -> Shape:
    """The ellipse that fills a rectangle."""
    return box(label, x0, y0, x1, y1, math.inf)._replace(kind="outline")


def polygon(label: str, rings: Iterable[ArrayLike]) -> Shape:
    """An outline with any holes. Coordinates after x and y are dropped."""
    flat = [corners[:, :2] for ring in rings if (corners := np.asarray(ring, float)).size]
    flat = flat or [np.zeros((1, 2))]
    corners = np.concatenate(flat)
    edges = _edges(*corners.min(0).tolist(), *corners.max(0).tolist())
    return Shape("outline", label, edges, functools.partial(outlines.inside, flat))


def bitmap(label: str, patch: Patch) -> Shape:
    """An outline that is given by its pixels."""
    rows, columns = patch.box
    edges = columns.start, rows.start, columns.stop, rows.stop
    return Shape("outline", label, edges, patch.within)


def line(label: str) -> Shape:
    """A line, an arrow or a text."""
    return polygon(label, [])._replace(kind="line")


def check_planes(depths: Set[int], times: Set[int]) -> None:
    """Refuses a file whose shapes lie on several planes of a stack."""
    if len(depths) > 1 or len(times) > 1:
        raise ValueError(
            "its shapes lie on several slices or frames; save each as an image with its own labels"
        )


def _edges(x0: float, y0: float, x1: float, y1: float) -> tuple[float, ...]:
    if not math.isfinite(x0 + y0 + x1 + y1):
        raise ValueError("a coordinate is not a finite number")
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)
