"""Between outlines and pixels.

An outline is a list of rings, each (count, 2) of x and y. (0, 0) is the top left corner of the
first pixel, whose centre is (0.5, 0.5).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Patch(NamedTuple):
    """Some pixels of an image, held in the box round them so that its size does not matter."""

    top: int
    left: int
    mask: np.ndarray

    @property
    def box(self) -> tuple[slice, slice]:
        """Where `mask` lies in the image."""
        height, width = self.mask.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def within(self, size: Sequence[int]) -> "Patch":
        """The part that lies on an image of this (height, width)."""
        top, left = max(self.top, 0), max(self.left, 0)
        rest = self.mask[top - self.top :, left - self.left :]
        return Patch(top, left, rest[: max(size[0] - top, 0), : max(size[1] - left, 0)])


def traced(mask: np.ndarray) -> list[np.ndarray]:
    """The rings that run along the pixels' edges, round each part of `mask` and each hole.

    Example:
        >>> sorted(traced(np.array([[0, 1, 1]]) > 0)[0].tolist())
        [[1, 0], [1, 1], [3, 0], [3, 1]]
    """
    import contourpy

    rings = []
    for line in contourpy.contour_generator(z=np.pad(mask, 1)).lines(0.5):
        # A contour joins the middles of edges, and so cuts off the corner between each two.
        middles = np.asarray(line) - 0.5
        corners = np.rint((middles[:-1] + middles[1:]) / 2).astype(np.int32)
        steps = np.diff(corners, axis=0, prepend=corners[-1:], append=corners[:1])
        rings.append(corners[(steps[:-1] != steps[1:]).any(1)])
    return rings


def inside(rings: Sequence[np.ndarray], size: Sequence[int]) -> Patch:
    """The pixels of an image whose centres lie within an odd number of rings.

    A centre on a right or bottom edge is inside, and one on a left or top edge is not, as in
    ImageJ. So outlines that share an edge share no pixel.

    Example:
        >>> inside([np.array([[1, 0], [3, 0], [3, 1], [1, 1]])], (4, 4))
        Patch(top=0, left=1, mask=array([[ True,  True]]))
    """
    x0, y0 = np.concatenate(rings, dtype=float).T
    x1, y1 = np.concatenate([part for ring in rings for part in (ring[1:], ring[:1])]).T
    first, last = _after(np.minimum(y0, y1), size[0]), _after(np.maximum(y0, y1), size[0])
    edge = np.arange(len(first)).repeat(last - first)
    if not len(edge):
        return Patch(0, 0, np.zeros((0, 0), bool))
    rows = np.arange(len(edge)) + (last - (last - first).cumsum())[edge]
    x = x0[edge] + (rows + 0.5 - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    columns = _after(x + 1e-8, size[1])
    top, left = int(rows.min()), int(columns.min())
    shape = rows.max() + 1 - top, columns.max() + 1 - left
    return Patch(top, left, switched(shape, (rows - top) * shape[1] + columns - left)[:, :-1])


def inside_box(edges: Sequence[float], corner: Sequence[float], size: Sequence[int]) -> Patch:
    """The pixels whose centres lie in a box with rounded corners; at least one, if it has none.

    Args:
        edges: Left, top, right and bottom.
        corner: The width and height of the ellipse that rounds them. The box's own make an oval.
        size: The image's height and width.
    """
    starts, squares = [], []
    for low, high, span, count in zip(edges[:2], edges[2:], corner, size[::-1], strict=True):
        start, stop = math.floor(low + 0.5), math.floor(high + 0.5)
        start = max(start, 0) if start < stop else min(math.floor((low + high) / 2), count - 1)
        centres = np.arange(start, min(max(stop, start + 1), count)) + 0.5
        beyond = abs(2 * centres - low - high) - (high - low - span)
        starts.append(start)
        squares.append((beyond.clip(0) / span) ** 2 if span else np.zeros(len(centres)))
    return Patch(starts[1], starts[0], squares[0] <= 1 - squares[1][:, None])


def switched(shape: tuple[int, int], places: np.ndarray) -> np.ndarray:
    """A mask that, read row by row, switches on or off at each of these flat indices."""
    switches = np.zeros(math.prod(shape) + 1, bool)
    np.logical_xor.at(switches, places, True)
    return np.logical_xor.accumulate(switches[:-1]).reshape(shape)


def _after(coordinates: np.ndarray, count: int) -> np.ndarray:
    """The first of `count` pixels whose centre lies beyond each coordinate."""
    return np.minimum(np.maximum(coordinates + 0.5, 0), count).astype(np.intp)
