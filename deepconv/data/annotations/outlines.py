"""Between outlines and pixels.

An outline is a list of rings, each (count, 2) of x and y. (0, 0) is the top left corner of the
first pixel, whose centre is (0.5, 0.5).
"""

from collections.abc import Sequence

import numpy as np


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


def inside(rings: Sequence[np.ndarray], size: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of an image's pixels whose centres lie within an odd number of rings.

    A centre on a right or bottom edge is inside, and one on a left or top edge is not, as in
    ImageJ. So outlines that share an edge share no pixel.

    Example:
        >>> inside([np.array([[1, 0], [3, 0], [3, 1], [1, 1]])], (4, 4))
        (array([0, 0]), array([1, 2]))
    """
    x0, y0 = np.concatenate(rings, dtype=float).T
    x1, y1 = np.concatenate([part for ring in rings for part in (ring[1:], ring[:1])]).T
    ends = np.floor(np.sort([y0, y1], axis=0) + 0.5).clip(0, size[0]).astype(np.intp)
    edge, rows = _ranges(*ends)
    x = x0[edge] + (rows + 0.5 - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    columns = np.floor(x + 0.5 + 1e-8).clip(0, size[1]).astype(np.intp)
    order = np.lexsort((columns, rows))
    run, columns = _ranges(columns[order[::2]], columns[order[1::2]])
    return rows[order[::2]][run], columns


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every number in some ranges: which range it is in, and the number."""
    lengths = stops - starts
    which = np.arange(len(starts)).repeat(lengths)
    return which, np.arange(len(which)) + (stops - lengths.cumsum())[which]
