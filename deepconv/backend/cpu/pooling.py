"""Pools a band that lies in the cache, one row of windows at a time."""

import itertools
from collections.abc import Iterator
from typing import Any

from deepconv.backend.cpu.codegen import elementwise
from deepconv.backend.cpu.codegen.runtime import Memory
from deepconv.backend.cpu.codegen.tracing import Index, least, loop, select, target
from deepconv.backend.cpu.codegen.vectors import Pointer, Vector, fill, full, lane_numbers, round_up
from deepconv.backend.cpu.core import Plane
from deepconv.backend.steps import Pooling, Shape

MOST_CELLS = 144
"""A larger window would take long to compile, and its places would not fit a byte."""


class Pooler:
    """Traces `step` over planes of an array of `shape`. A place is a window's cell, by number."""

    def __init__(self, memory: Memory, step: Pooling, shape: Shape) -> None:
        self._step, self._shape, self._pooled = step, shape, step.output_shape(shape)
        self._padded = round_up(shape[3], target().lanes)
        self._outside, self._sink = memory.take(self._padded), memory.take(self._padded)

    def forward(
        self, x: Plane, top: Index, row: Index, y: Pointer, places: Pointer | None, seeds: Any
    ) -> None:
        """Pools the windows of the output's `row`, which begin at the row `top` of the plane."""
        step, (_, _, width, channels) = self._step, self._pooled
        fill(self._outside, self._padded, step.outside)
        words = [] if seeds is None else [(seeds + word).broadcast() for word in (0, 1)]
        for column, area, (cells,) in self._windows(top, row, (x, self._outside)):
            for at in loop(channels, target().lanes):
                values = [cell[at] for cell in cells]
                if not step.picks:
                    y[column * x.pitch + at] = elementwise.evaluate(step.mix, values, area)
                    continue
                position = lane_numbers().apply("add", (row * width + column) * channels + at)
                own = [position.apply("add", words[0]), words[1]] if words else []
                uniform = [elementwise.evaluate(step.uniform, *own)] if own else []
                value, place = elementwise.evaluate(step.choose, values, *uniform)
                y[column * x.pitch + at] = value
                if places is not None:
                    places[column * self._padded + at] = place

    def backward(
        self, x: Plane, g: Plane, top: Index, row: Index, dy: Pointer, places: Any
    ) -> None:
        """Adds the gradient of one row of windows to `g`. Only a smooth pool reads `x`."""
        step = self._step
        fill(self._outside, self._padded, step.outside)
        planes = (x, self._outside), (g, self._sink)
        for column, area, (cells, targets) in self._windows(top, row, *planes):
            for at in loop(self._shape[3], target().lanes):
                gradient = dy[column * g.pitch + at]
                if step.picks:
                    place = places[column * self._padded + at]
                    hits = (place.apply("icmp eq", number) for number in range(len(cells)))
                    shares = [select(hit, gradient, full(0)) for hit in hits]
                else:
                    values = [cell[at] for cell in cells]
                    shares, _ = elementwise.pull_back(step.mix, gradient, values, area)
                for cell, share in zip(targets, shares, strict=True):
                    cell[at] = cell[at] + share if step.window > step.stride else share

    def _windows(
        self, top: Index, row: Index, *planes: tuple[Plane, Pointer]
    ) -> Iterator[tuple[Any, Vector, list[list[Pointer]]]]:
        """A loop over a window's column, its area, and its cells in each plane or its stand-in."""
        size, stride = self._step.window, self._step.stride
        sizes = self._shape[1:3]
        safe = [
            size - (count - 1) * stride
            for size, count in zip(sizes, self._pooled[1:3], strict=True)
        ]
        for column in loop(self._pooled[2]):
            room = sizes[0] - row * stride, sizes[1] - column * stride
            inside = [[n < safe[axis] or room[axis] > n for n in range(size)] for axis in (0, 1)]
            cells = []
            for plane, stand_in in planes:
                corner = plane.row(top) + column * (stride * plane.pitch)
                cells.append(
                    [
                        select(
                            inside[0][i] & inside[1][j],
                            corner + (i * plane.columns + j) * plane.pitch,
                            stand_in,
                        )
                        for i, j in itertools.product(range(size), repeat=2)
                    ]
                )
            rows, columns = (size if safe[a] >= size else least(size, room[a]) for a in (0, 1))
            yield column, full(rows * columns), cells
