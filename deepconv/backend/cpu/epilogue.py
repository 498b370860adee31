"""What follows a convolution while its band is in the cache: pixel steps, a pool, pixel steps."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from deepconv.backend.cpu import pixels
from deepconv.backend.cpu.codegen.runtime import Memory
from deepconv.backend.cpu.codegen.tracing import Index, Test, least, loop, select, when
from deepconv.backend.cpu.codegen.vectors import Pointer, fill, prefetch, round_up
from deepconv.backend.cpu.copying import copy_pixels
from deepconv.backend.cpu.core import Plane
from deepconv.backend.cpu.pooling import Pooler
from deepconv.backend.cpu.shapes import Bands
from deepconv.backend.steps import Pooling, Shape, Step


@dataclasses.dataclass(frozen=True)
class Chain:
    """Pixel steps on an array of `shape`. The backward pass repeats them from one kept array.

    Attributes:
        first: Whether that array is the kernel's input.
        last: Whether their result is the kernel's output.
        needed: Whether the backward pass of what follows reads their result.
    """

    steps: tuple[Step, ...]
    shape: Shape
    first: bool = False
    last: bool = False
    needed: bool = False

    @functools.cached_property
    def shapes(self) -> list[Shape]:
        """Before each step, and after the last."""
        shapes = [self.shape]
        for step in self.steps:
            shapes.append(step.output_shape(shapes[-1]))
        return shapes

    @functools.cached_property
    def kept(self) -> int | None:
        """The first of `shapes` that the backward pass needs."""
        needs = [*(not step.affine for step in self.steps), self.needed]
        return needs.index(True) if any(needs) else None

    @property
    def source(self) -> str | None:
        """Where the backward pass finds that array: "input", "output" or "saved"."""
        if self.kept is None:
            return None
        if self.first and self.kept == 0:
            return "input"
        again = self.last and all(step.idempotent for step in self.steps[self.kept :])
        return "output" if again else "saved"


class Array(NamedTuple):
    """An NHWC array outside working memory, whose pixels lie `pitch` apart."""

    values: Pointer
    shape: Shape
    pitch: int

    def row(self, image: Index, row: Index) -> Pointer:
        return self.values + (image * self.shape[1] + row) * (self.shape[2] * self.pitch)

    def write(self, image: Index, row: Index, source: Pointer, pitch: int) -> None:
        copy_pixels(self.row(image, row), self.pitch, source, pitch, *self.shape[2:], clean=True)

    def read(self, image: Index, row: Index, to: Pointer, pitch: int) -> None:
        copy_pixels(to, pitch, self.row(image, row), self.pitch, *self.shape[2:])
        prefetch(self.row(image, row + 1), self.shape[2] * self.pitch)


class Operands(NamedTuple):
    """What a chain reads and writes.

    Attributes:
        parameters: For each step, its parameters.
        gradients: Likewise, where their gradients are added.
        kept: The array that `Chain.kept` names. None in a forward pass that saves nothing.
    """

    parameters: Sequence[Sequence[Pointer]]
    gradients: Sequence[Sequence[Pointer | None]]
    kept: Array | None


class _ChainTracer:
    def __init__(self, memory: Memory, chain: Chain, operands: Operands, pitch: int) -> None:
        self._memory, self._chain, self._kept, self._pitch = memory, chain, operands.kept, pitch
        self._rows = [
            pixels.row_for(step, *shape[2:], pitch, memory, parameters, gradients)
            for step, shape, parameters, gradients in zip(chain.steps, chain.shapes, *operands[:2])  # noqa: B905
        ]

    def forward(self, values: Pointer, image: Index, row: Index, save: Test = True) -> None:
        for number in range(len(self._rows) + 1):
            if self._kept and number == self._chain.kept:
                for _ in when(save):
                    self._kept.write(image, row, values, self._pitch)
            for step in self._rows[number : number + 1]:
                step.forward(values, values)

    def recall(self, values: Pointer, image: Index, row: Index) -> None:
        """The result again."""
        assert self._kept
        self._kept.read(image, row, values, self._pitch)
        for step in self._rows[self._chain.kept :]:
            step.forward(values, values)

    def backward(self, gradient: Pointer, image: Index, row: Index) -> None:
        inputs = [gradient] * len(self._rows)  # affine steps ignore theirs
        for number in range(self._chain.kept or 0, len(self._rows)) if self._kept else ():
            inputs[number] = self._memory.take(self._chain.shape[2], self._pitch)
            if self._kept and number == self._chain.kept:
                self._kept.read(image, row, inputs[number], self._pitch)
            else:
                self._rows[number - 1].forward(inputs[number - 1], inputs[number])
        for step, values in zip(self._rows[::-1], inputs[::-1], strict=True):
            step.backward(values, gradient)


@dataclasses.dataclass(frozen=True)
class Epilogue:
    """Without a pool, all the steps are in `back`."""

    front: Chain
    pool: Pooling | None
    back: Chain

    def forward(
        self,
        memory: Memory,
        plane: Plane,
        where: tuple[Bands, Index, Index],
        operands: Sequence[Operands],
        output: Array,
        places: Array | None,
        seeds: Pointer | None,
    ) -> None:
        """Finishes one band. `where` is the bands, the image and the band."""
        (bands, image, band), (front, back) = where, self._tracers(memory, operands, plane)
        for own, row in self._convolved_rows(bands, band):
            # Overlapping bands round differently, so only one of them may save a row.
            mine = bands.rows <= bands.step or own < select(
                band < bands.count - 1, bands.step, bands.rows
            )
            front.forward(plane.row(own), image, row, mine)
        for own, row in self._output_rows(bands, band):
            values = plane.row(own)
            if self.pool:
                values = memory.take(self.back.shape[2], plane.pitch)
                pooler = Pooler(memory, self.pool, self.front.shapes[-1])
                words = None if seeds is None else seeds + image * 2
                pooler.forward(plane, own, row, values, places and places.row(image, row), words)
            back.forward(values, image, row)
            output.write(image, row, values, plane.pitch)

    def backward(
        self,
        memory: Memory,
        plane: Plane,
        where: tuple[Bands, Index, Index],
        operands: Sequence[Operands],
        gradient: Array,
        places: Array | None,
    ) -> None:
        """Fills `plane` with the gradient that comes from one band of the output."""
        (bands, image, band), (front, back) = where, self._tracers(memory, operands, plane)
        if not self._fills(plane, bands):
            fill(plane.values, plane.rows * plane.columns * plane.pitch)
        inputs = plane
        if self.front.needed:
            inputs = plane._replace(values=memory.take(*plane[1:]))
            for own, row in self._convolved_rows(bands, band):
                front.recall(inputs.row(own), image, row)
        for own, row in self._output_rows(bands, band):
            values = memory.take(self.back.shape[2], plane.pitch) if self.pool else plane.row(own)
            gradient.read(image, row, values, plane.pitch)
            back.backward(values, image, row)
            if self.pool:
                pooler = Pooler(memory, self.pool, self.front.shapes[-1])
                pooler.backward(inputs, plane, own, row, values, places and places.row(image, row))
        for own, row in self._convolved_rows(bands, band):
            front.backward(plane.row(own), image, row)

    def _tracers(self, memory: Memory, operands: Sequence[Operands], plane: Plane) -> list[Any]:
        pairs = zip((self.front, self.back), operands, strict=True)
        return [_ChainTracer(memory, chain, its, plane.pitch) for chain, its in pairs]

    def _fills(self, plane: Plane, bands: Bands) -> bool:
        """Whether the backward pass writes every pixel of the plane exactly once."""
        _, height, width, _ = self.front.shape
        tiles = not self.pool or self.pool.window == self.pool.stride
        return tiles and (plane.rows * bands.count, plane.columns) == (height, width)

    def _convolved_rows(self, bands: Bands, band: Index) -> Iterator[tuple[Any, Any]]:
        """A loop over a row's number in the band and in the image."""
        top = band * bands.step
        for own in loop(least(bands.rows, self.front.shape[1] - top)) if self.pool else ():
            yield own, top + own

    def _output_rows(self, bands: Bands, band: Index) -> Iterator[tuple[Any, Any]]:
        """A loop over where an output row begins in the band, and its number in the output."""
        stride = self.pool.stride if self.pool else 1
        first = band * (bands.step // stride)
        for own in loop(least(bands.step // stride, self.back.shape[1] - first)):
            yield own * stride, first + own


def padded(shape: Shape, lanes: int) -> Shape:
    """`shape` with room for whole vectors of channels."""
    return (*shape[:-1], round_up(shape[-1], lanes))
