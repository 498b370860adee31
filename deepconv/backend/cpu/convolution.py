"""Direct and Winograd convolution, which differ only in their transforms.

Tiles of the input are transformed into the rows of matrices, each matrix is multiplied by its
weights, and the products are transformed into tiles of the output. The backward pass runs the
transposes of the same three stages.
"""

import math
from collections.abc import Iterator
from typing import Any

from deepconv.backend.cpu import weights, winograd
from deepconv.backend.cpu.codegen.runtime import Memory, Team
from deepconv.backend.cpu.codegen.tracing import Index, Test, least, loop, select, when
from deepconv.backend.cpu.codegen.vectors import Pointer, fill, full, remaining, round_up
from deepconv.backend.cpu.copying import copy_pixels
from deepconv.backend.cpu.core import Core, Loop, Plane
from deepconv.backend.cpu.products import Columns, Multiplier, depth_chunks, paired
from deepconv.backend.cpu.shapes import Algorithm, Problem, Schedule, row_pitch
from deepconv.backend.cpu.staging import Stage
from deepconv.backend.cpu.winograd import Grid

_TILES_IN_A_SUM = 128
_DEPTH_IN_A_TASK = 384
_ENOUGH_TASKS = 12
_SUMMING_TASKS = 4


class _Matrices:
    """One matrix for each group and point, with a row for each tile."""

    def __init__(self, memory: Memory, count: int, rows: int, pitch: int, dtype: str) -> None:
        self.pitch, self.stride = pitch, weights.odd_lines(rows * pitch)
        self.values = memory.take(count * self.stride, dtype=dtype)

    def at(self, matrix: Index, row: Index = 0) -> Pointer:
        return self.values + (matrix * self.stride + row * self.pitch)


class Convolver(Core):
    """Traces the stages of one pass. Its kernel is `weights.packed`.

    Args:
        to_input: Whether the input's gradient is wanted.
        to_kernel: Likewise. With neither, this is the forward pass.
    """

    def __init__(
        self, team: Team, a: Algorithm, schedule: Schedule, to_input: bool, to_kernel: bool
    ) -> None:
        self._team, self._a, self._schedule, step = team, a, schedule, a.problem.step
        self._to_input, self._to_kernel = to_input, to_kernel
        self._lanes = lanes = a.problem.processor.lanes
        self._down, self._across = (winograd.transforms(*axis[:2]) for axis in (a.down, a.across))
        self._grid = down, across = a.tiles(schedule.bands.rows)
        self._tiles, self._between = down * across, team.private.take(a.points, lanes)
        extent = a.down.extent(down, step), a.across.extent(across, step)
        self.stage = Stage(team.private, a.problem, schedule.bands, extent, a.problem.input[3])

        memory = team.shared if schedule.together else team.private
        tiles = schedule.group * self._tiles
        self._height = (a.depth if to_input else a.width).height(tiles)
        shape = a.matrices, round_up(tiles, self._height)
        depth = row_pitch(a.depth.count - a.run + round_up(a.run, lanes), lanes)
        self._inputs = self._input_gradients = _Matrices(memory, *shape, depth, a.dtype)
        self._whole_matrices = not schedule.together or a.matrices >= _ENOUGH_TASKS
        if to_input and not (a.dtype == "float32" and self._whole_matrices):
            self._input_gradients = _Matrices(memory, *shape, depth, "float32")
        dtype = a.dtype if to_input else "float32"
        self._outputs = _Matrices(memory, *shape, row_pitch(a.width.count, lanes), dtype)
        self._in_place = a.matrices == 1 and dtype == "float32"  # the products are the pixels
        pitch = row_pitch(a.problem.kernel[3] - a.width.count + a.width.padded, lanes)
        sizes = down * a.down.outputs, across * a.across.outputs
        room = 0 if self._in_place else math.prod(sizes) * pitch
        self._plane = Plane(team.private.take(room), *sizes, pitch)
        if to_kernel:
            self._sums = team.shared.take(schedule.parts, a.matrices, weights.sums_stride(a))

    def plane(self, slot: Index) -> Plane:
        if self._in_place:
            return self._plane._replace(values=self._outputs.at(0, slot * self._tiles))
        return self._plane

    def gather(self, slot: Index, images: Pointer, image: Index, band: Index) -> None:
        self.stage.load(images, image, band)
        for pixel, row, _ in self._input_runs(self._inputs, slot):
            matrices = self._down.inputs, self._across.inputs
            winograd.transform(*matrices, pixel.load, row.store, self._between)

    def multiply(self, each: Loop, kernel: Pointer, bands: Index) -> None:
        a = self._a
        for matrix, blocks in self._tasks(each, a.width):
            self._product(
                self._outputs, self._inputs, kernel, matrix, a.depth, a.width, blocks, bands
            )

    def scatter(self, slot: Index) -> None:
        for pixel, row, _ in self._output_runs(slot):
            matrices = self._down.outputs, self._across.outputs
            winograd.transform(*matrices, row.load, pixel.store, self._between)

    def gather_gradient(self, slot: Index) -> None:
        for pixel, row, count in self._output_runs(slot):
            matrices = self._down.outputs.T, self._across.outputs.T
            # An odd last channel shares its word with the lane after it, which must be a number.
            odd = self._a.width.count % self._a.per_word
            read = pixel._replace(lanes=count if odd else None).load
            winograd.transform(*matrices, read, row.store, self._between)

    def multiply_gradient(
        self, each: Loop, kernel: Pointer, bands: Index, part: Index, add: Test
    ) -> None:
        a, size = self._a, self._a.width.height(self._a.depth.count)
        least_tasks = 1 if self._whole_matrices else -(-_SUMMING_TASKS // a.matrices)
        shared = round_up(-(-a.depth.count // least_tasks), size)
        step = min(a.depth.count, _DEPTH_IN_A_TASK // size * size, shared)
        chunks, sizes = -(-a.depth.count // step), (a.width, a.depth)
        if not self._whole_matrices and self._to_kernel:
            for task in each(a.matrices * chunks):
                self._add_to_sums(task // chunks, task % chunks * step, step, bands, part, add)
        for matrix, blocks in self._tasks(each, a.depth):
            for top in (
                loop(a.depth.count, step) if self._whole_matrices and self._to_kernel else ()
            ):
                self._add_to_sums(matrix, top, step, bands, part, add)
            if self._to_input:
                self._product(
                    self._input_gradients, self._outputs, kernel, matrix, *sizes, blocks, bands
                )

    def scatter_gradient(self, slot: Index, gradient: Pointer, image: Index, band: Index) -> None:
        self.stage.clear()
        for pixel, row, count in self._input_runs(self._input_gradients, slot):
            matrices = self._down.inputs.T, self._across.inputs.T
            winograd.transform(*matrices, row.load, pixel._replace(lanes=count).add, self._between)
        self.stage.unload(gradient, image, band)

    def finish(self, result: Pointer) -> None:
        weights.unpack_gradient(self._team, self._a, result, self._sums, self._schedule.parts)

    def _each_tile(self, slot: Index) -> Iterator[tuple[Any, Any, Any, Any]]:
        """A loop over a tile's first row and column of output, its number, and each group."""
        for down in loop(self._grid[0]):
            for across in loop(self._grid[1]):
                tile = slot * self._tiles + down * self._grid[1] + across
                for group in loop(self._a.problem.step.groups):
                    yield down * self._a.down.outputs, across * self._a.across.outputs, tile, group

    def _input_runs(self, matrices: _Matrices, slot: Index) -> Iterator[tuple[Grid, Grid, Any]]:
        """For each vector of each tile: its place in the stage, in the matrices, and its length.

        A run's last vector spills into the next run, which is written after it.
        """
        a, stage, step = self._a, self.stage, self._a.problem.step
        lines, taps = a.down.pieces * a.down.taps, a.run // a.problem.kernel[2]
        runs = a.depth.count // a.run // lines
        unroll = 8 if a.points == 1 and a.run <= 2 * self._lanes and runs == 1 else 1
        strides = step.stride * stage.line, step.stride * stage.pitch
        for top, left, tile, group in self._each_tile(slot):
            corner = stage.values + (top * strides[0] + left * strides[1] + group * a.run)
            first = matrices.at(group * a.points, tile)
            for i in loop(lines, unroll=unroll):
                for j in loop(runs):
                    for at in loop(a.run, self._lanes, unroll=unroll):
                        tap = a.down.offset(i, step) * stage.line
                        tap += a.across.offset(j * taps, step) * stage.pitch
                        row = first + ((i * runs + j) * a.run + at)
                        yield (
                            Grid(corner + (tap + at), *strides),
                            Grid(row, a.across.points * matrices.stride, matrices.stride),
                            remaining(a.run, at),
                        )

    def _output_runs(self, slot: Index) -> Iterator[tuple[Grid, Grid, Any]]:
        a, plane, stride = self._a, self._plane, self._outputs.stride
        for top, left, tile, group in () if self._in_place else self._each_tile(slot):
            corner = plane.row(top) + (left * plane.pitch + group * a.width.count)
            for at in loop(a.width.count, self._lanes):
                yield (
                    Grid(corner + at, plane.columns * plane.pitch, plane.pitch),
                    Grid(
                        self._outputs.at(group * a.points, tile) + at,
                        a.across.points * stride,
                        stride,
                    ),
                    remaining(a.width.count, at),
                )

    def _tasks(self, each: Loop, columns: Columns) -> Iterator[tuple[Any, tuple[Index, int]]]:
        """Whole matrices, or single blocks of columns where threads would otherwise be idle."""
        pieces = 1 if self._whole_matrices else columns.blocks
        for task in each(self._a.matrices * pieces):
            yield task // pieces, (task % pieces, columns.blocks // pieces)

    def _product(
        self,
        results: _Matrices,
        operands: _Matrices,
        kernel: Pointer,
        matrix: Index,
        summed: Columns,
        columns: Columns,
        blocks: tuple[Index, int],
        bands: Index,
    ) -> None:
        a, words, rows = self._a, self._a.words(summed), bands * self._tiles
        pitches = results.pitch, operands.pitch // a.per_word, 1
        for left, width in columns.each(*blocks):
            multiplier = Multiplier(self._height, width, *pitches, width, a.per_word > 1)
            for start, depth in depth_chunks(words):
                b = kernel + ((matrix * columns.padded + left) * words + start * width)
                operand = operands.at(matrix).view("float32") + start
                result = results.at(matrix) + left
                multiplier(result, operand, b, rows, depth, add=start > 0, ahead=b + depth * width)

    def _add_to_sums(
        self, matrix: Index, top: Index, most: int, bands: Index, part: Index, add: Test
    ) -> None:
        """Adds `inputs.T @ output gradients`, for some columns of the inputs."""
        a, tiles = self._a, bands * self._tiles
        rows, height = least(most, a.depth.count - top), a.width.height(a.depth.count)
        sums = self._sums + (
            (part * a.matrices + matrix) * weights.sums_stride(a) + top * a.width.padded
        )
        for first in loop(tiles, _TILES_IN_A_SUM * a.per_word):
            count = least(_TILES_IN_A_SUM * a.per_word, tiles - first)
            left, left_pitch = self._as_words(self._inputs, matrix, first, count, top, most)
            right, right_pitch = self._as_words(
                self._outputs, matrix, first, count, 0, a.width.count
            )
            depth, later = (count + (a.per_word - 1)) // a.per_word, select(add, True, first > 0)
            for column, width in a.width.each():
                pitches = a.width.padded, 1, left_pitch, right_pitch
                multiplier = Multiplier(height, width, *pitches, a.per_word > 1)
                ahead = sums + (weights.sums_stride(a) + column * rows)
                multiplier(sums + column, left, right + column, rows, depth, add=later, ahead=ahead)

    def _as_words(
        self,
        matrices: _Matrices,
        matrix: Index,
        first: Index,
        count: Index,
        left: Index,
        width: int,
    ) -> tuple[Pointer, int]:
        """Some rows, with their pitch. In bfloat16, neighbouring rows are joined into words."""
        source = matrices.at(matrix, first) + left
        if self._a.per_word == 1:
            return source, matrices.pitch
        pitch = row_pitch(width, self._lanes)
        words = self._team.private.take(_TILES_IN_A_SUM + 1, pitch)
        for row in loop(count, 2):
            even, whole = source + row * matrices.pitch, row + 1 < count
            odd = select(whole, even + matrices.pitch, even)
            for at in loop(least(width, matrices.pitch - left), self._lanes, unroll=4):
                second = (odd + at).load_raw()
                second = select(whole, second, full(0, second.element))
                words[row // 2 * pitch + at] = paired((even + at).load_raw(), second)
        return words, pitch


class Pointwise(Convolver):
    """A 1x1 convolution, whose pixels are its matrix's rows as they are and so need no stage."""

    @staticmethod
    def applies(problem: Problem) -> bool:
        step = problem.step
        sizes = {*problem.kernel[:2], step.stride, step.groups, problem.window, problem.pool_stride}
        return sizes == {1} and not step.padding

    def gather(self, slot: Index, images: Pointer, image: Index, band: Index) -> None:
        (_, _, width, channels), pitch = self._a.problem.input, self._inputs.pitch
        for tile, theirs, inside, outside in self._rows(slot, images, image, band):
            own = self._inputs.at(0, tile)
            for _ in when(inside):
                copy_pixels(own, pitch, theirs, channels, width, channels, clean=True)
            for _ in when(outside):
                fill(own, width * pitch)

    def scatter_gradient(self, slot: Index, gradient: Pointer, image: Index, band: Index) -> None:
        (_, _, width, channels), found = self._a.problem.input, self._input_gradients
        for tile, theirs, inside, _ in self._rows(slot, gradient, image, band):
            for _ in when(inside):
                copy_pixels(theirs, channels, found.at(0, tile), found.pitch, width, channels)

    def _rows(self, slot: Index, images: Pointer, image: Index, band: Index) -> Iterator[Any]:
        for row, _, *others in self.stage.each_row(images, image, band):
            yield slot * self._tiles + row * self._grid[1], *others
