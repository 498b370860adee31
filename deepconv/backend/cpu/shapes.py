"""The shapes of a convolution, and how its images are cut into bands and tiles."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

from deepconv.backend.cpu.codegen.processor import Processor
from deepconv.backend.cpu.codegen.vectors import BYTES, round_up
from deepconv.backend.cpu.products import Columns
from deepconv.backend.steps import Convolution, Shape


class Problem(NamedTuple):
    """A convolution of NHWC `input` by an HWIO `kernel`, and the pool that will read its rows."""

    input: Shape
    kernel: Shape
    step: Convolution
    dtype: str
    processor: Processor
    window: int = 1
    pool_stride: int = 1

    @property
    def output(self) -> Shape:
        return self.step.output_shape(self.input, self.kernel)


@dataclasses.dataclass(frozen=True)
class Bands:
    """Each image goes through a kernel in `count` bands, so that its work stays in the cache.

    Attributes:
        count: The bands of an image.
        rows: The rows that a band convolves. Where pooling windows overlap, so do bands.
        step: The rows from one band to the next.
    """

    count: int
    rows: int
    step: int


class Axis(NamedTuple):
    """How one axis of a convolution is computed.

    A direct axis has one output in a tile, and its taps are laid beside the channels (im2col). On a
    Winograd axis with a stride, each phase of the stride is such a tap.

    Attributes:
        outputs: The outputs of a tile.
        size: The taps that Winograd's transform covers; 1 on a direct axis.
        taps: The neighbouring taps that lie beside the channels.
        pieces: A kernel too long for one accurate transform is cut into so many, and each piece's
            input lies beside the channels too.
    """

    outputs: int
    size: int
    taps: int
    pieces: int = 1

    @property
    def points(self) -> int:
        return self.outputs + self.size - 1

    def extent(self, tiles: int, step: Convolution) -> int:
        """The input pixels that so many tiles read."""
        last = tiles * self.outputs + self.size - 2
        return last * step.stride + self.offset(self.pieces * self.taps - 1, step) + 1

    def offset(self, tap: Any, step: Convolution) -> Any:
        """How many pixels into a tile's input one of the `pieces * taps` begins."""
        if self.pieces == 1:
            return tap * step.dilation
        return tap // self.taps * (self.size * step.stride) + tap % self.taps


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """A convolution as matrix products: for each group and point, (tiles, depth) by (depth, width).

    Attributes:
        dtype: The type of the products' operands.
    """

    problem: Problem
    down: Axis
    across: Axis
    dtype: str

    @functools.cached_property
    def points(self) -> int:
        return self.down.points * self.across.points

    @functools.cached_property
    def matrices(self) -> int:
        return self.points * self.problem.step.groups

    @functools.cached_property
    def depth(self) -> Columns:
        taps = math.prod(axis.pieces * axis.taps for axis in (self.down, self.across))
        return Columns(taps * self.problem.kernel[2], self.problem.processor)

    @functools.cached_property
    def width(self) -> Columns:
        return Columns(self.problem.kernel[3] // self.problem.step.groups, self.problem.processor)

    @functools.cached_property
    def run(self) -> int:
        """How many of a tile's `depth` values lie next to each other in the image."""
        step = self.problem.step
        adjacent = step.groups == 1 and step.dilation == 1
        return self.problem.kernel[2] * (self.across.taps if adjacent else 1)

    @functools.cached_property
    def per_word(self) -> int:
        return 4 // BYTES[self.dtype]

    def words(self, columns: Columns) -> int:
        return -(-columns.count // self.per_word)

    def tiles(self, rows: int) -> tuple[int, int]:
        """How many tiles cover so many rows of the output, down and across."""
        return -(-rows // self.down.outputs), -(-self.problem.output[2] // self.across.outputs)


class Schedule(NamedTuple):
    """How the bands of a batch are dealt to threads. No choice here depends on their number.

    Attributes:
        bands: Those of an image.
        group: The bands whose tiles are multiplied together, so that weights are read less often.
        together: Whether all threads work on one group at a time, each on some of its matrices.
            Otherwise each thread takes whole groups.
        parts: In the backward pass, the parts of the batch that each have sums of their own.
    """

    bands: Bands
    group: int = 1
    together: bool = False
    parts: int = 1


def row_pitch(values: int, lanes: int) -> int:
    """Room for a row, such that neighbouring rows do not crowd the same sets of the cache."""
    pitch = round_up(values, lanes)
    return pitch + 16 * (pitch % 128 == 0)
