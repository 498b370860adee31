"""Copies a band of an image into working memory, as float32 and with its padding.

What follows then needs no test of bounds, and may read a little past the end of a row.
"""

from collections.abc import Iterator
from typing import Any

from deepconv.backend.cpu.codegen.runtime import Memory
from deepconv.backend.cpu.codegen.tracing import Index, Test, loop, select, target, when
from deepconv.backend.cpu.codegen.vectors import Pointer, fill
from deepconv.backend.cpu.copying import copy_pixels
from deepconv.backend.cpu.shapes import Bands, Problem


class Stage:
    """A band of (rows, columns, pitch) values, and as many for its gradient.

    Args:
        extent: The rows and columns that will be read.
        pitch: The room for a pixel's channels.
    """

    def __init__(
        self, memory: Memory, problem: Problem, bands: Bands, extent: tuple[int, int], pitch: int
    ) -> None:
        _, self._height, self._width, self._channels = problem.input
        self._padding, self._step = problem.step.padding, bands.step * problem.step.stride
        # The bands cover the whole image, so that every pixel is given a gradient.
        rest = self._height + self._padding - (bands.count - 1) * self._step
        self.rows = max(extent[0], rest, self._step * (bands.count > 1))
        self.columns, self.pitch = max(extent[1], self._width + self._padding), pitch
        self.line = self.columns * pitch
        self.values = memory.take(self.rows * self.line + target().lanes)

    def load(self, images: Pointer, image: Index, band: Index) -> None:
        left, right = self._padding * self.pitch, (self._padding + self._width) * self.pitch
        for _, own, theirs, inside, outside in self.each_row(images, image, band):
            for _ in when(inside):
                fill(own, left)
                copy_pixels(
                    own + left, self.pitch, theirs, self._channels, self._width, self._channels
                )
                fill(own + right, self.line - right)
            for _ in when(outside):
                fill(own, self.line)
        fill(self.values + self.rows * self.line, 1)

    def clear(self) -> None:
        fill(self.values, self.rows * self.line + 1)

    def unload(self, gradient: Pointer, image: Index, band: Index) -> None:
        """Writes the band to the images' `gradient`, adding to what the band before it wrote."""
        seen = select(band > 0, self.rows - self._step, 0)
        for row, own, theirs, inside, _ in self.each_row(gradient, image, band):
            first = own + self._padding * self.pitch
            pixels = theirs, self._channels, first, self.pitch, self._width, self._channels
            for _ in when(inside):
                for _ in when(row >= seen):
                    copy_pixels(*pixels)
                for _ in when(row < seen):
                    copy_pixels(*pixels, add=True)

    def each_row(
        self, images: Pointer, image: Index, band: Index
    ) -> Iterator[tuple[Any, Pointer, Pointer, Test, Test]]:
        """A loop over a row's number, its places here and in `images`, and whether it is there."""
        for row in loop(self.rows):
            source = band * self._step + row - self._padding
            theirs = images + (image * self._height + source) * (self._width * self._channels)
            inside = (source >= 0) & (source < self._height)
            yield row, self.values + row * self.line, theirs, inside, select(inside, False, True)
