"""Brings a convolution's weights into the form that its products read, and their gradient back."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp

from deepconv.backend.cpu import compiler, winograd
from deepconv.backend.cpu.products import paired
from deepconv.backend.cpu.runtime import Team
from deepconv.backend.cpu.shapes import Algorithm
from deepconv.backend.cpu.tracing import least, loop, select, subroutine, target
from deepconv.backend.cpu.vectors import Pointer, Vector, remaining, round_up, transposed

_ROWS_IN_A_TASK = 64


def arranged(kernel: jax.Array, algorithm: Algorithm) -> jax.Array:
    """HWIO as (size down, size across, depth, groups * width). Mostly this moves nothing."""
    down, across = algorithm.down, algorithm.across
    sides = [(axis.pieces, axis.size, axis.taps) for axis in (down, across)]
    extra = [math.prod(side) - length for side, length in zip(sides, kernel.shape, strict=False)]
    kernel = jnp.pad(kernel, [(0, extra[0]), (0, extra[1]), (0, 0), (0, 0)])
    kernel = kernel.reshape(*sides[0], *sides[1], *kernel.shape[2:])
    kernel = kernel.transpose(1, 4, 0, 2, 3, 5, 6, 7)
    return kernel.reshape(down.size, across.size, -1, kernel.shape[-1])


def packed(kernel: jax.Array, algorithm: Algorithm, *, transpose: bool = False) -> jax.Array:
    """For each matrix of `algorithm`, its blocks of columns one after the other, in words."""
    packer = _Packer(algorithm, transpose)
    rows, columns = packer.sides
    size = algorithm.matrices * algorithm.words(rows) * columns.padded
    words = jax.ShapeDtypeStruct((size,), jnp.float32)
    return compiler.launch(packer, [words], arranged(kernel, algorithm))[0]


@dataclasses.dataclass(frozen=True)
class _Packer:
    algorithm: Algorithm
    transpose: bool

    @property
    def sides(self) -> tuple[Any, Any]:
        sides = self.algorithm.depth, self.algorithm.width
        return sides[::-1] if self.transpose else sides

    def __call__(self, team: Team, kernel: Pointer, result: Pointer) -> None:
        a, (rows, columns) = self.algorithm, self.sides
        lanes, taps, words = a.problem.processor.lanes, a.down.size * a.across.size, a.words(rows)
        down, across = (winograd.transforms(*axis[:2]).weights for axis in (a.down, a.across))
        widest, chunks = columns.widest * lanes, -(-rows.count // _ROWS_IN_A_TASK)
        block = team.private.take(taps, _ROWS_IN_A_TASK, widest)
        between, evens = team.private.take(2 * a.points, lanes), team.private.take(a.points, lanes)
        matrix = words * columns.padded
        team.cycles = a.matrices * rows.count * columns.vectors * 8
        for task in team.share(a.problem.step.groups * columns.blocks * chunks):
            group, top = task // (columns.blocks * chunks), task % chunks * _ROWS_IN_A_TASK
            left, width = columns.span(task // chunks % columns.blocks)
            height = select(top + _ROWS_IN_A_TASK < rows.count, _ROWS_IN_A_TASK, rows.count - top)
            for tap in loop(taps):
                self._load(
                    block + tap * (_ROWS_IN_A_TASK * widest),
                    kernel,
                    tap,
                    group,
                    top,
                    left,
                    height,
                    width,
                )
            first = result + (
                group * (a.points * matrix) + left * words + top // a.per_word * width
            )
            for row in loop(height, a.per_word):
                for at in loop(width, lanes):
                    out = first + (row // a.per_word * width + at)
                    for half in range(a.per_word):
                        source = block + ((row + half) * widest + at)

                        def read(r: Any, c: Any, source: Pointer = source) -> Vector:
                            return source[(r * a.across.size + c) * (_ROWS_IN_A_TASK * widest)]

                        def write(
                            r: Any, c: Any, v: Vector, out: Pointer = out, half: int = half
                        ) -> None:
                            point = r * a.across.points + c
                            if half < a.per_word - 1:
                                evens[point * lanes] = v
                            else:
                                out[point * matrix] = paired(evens[point * lanes], v) if half else v

                        winograd.transform(down, across, read, write, between)

    def _load(
        self,
        block: Pointer,
        kernel: Pointer,
        tap: Any,
        group: Any,
        top: Any,
        left: Any,
        height: Any,
        width: Any,
    ) -> None:
        """Copies part of one tap's matrix, with zeros beyond its edges."""
        a, (rows, columns) = self.algorithm, self.sides
        lanes, pitch = a.problem.processor.lanes, a.problem.kernel[3]
        source, widest = (
            kernel + (tap * (a.depth.count * pitch) + group * a.width.count),
            columns.widest * lanes,
        )
        if not self.transpose:
            for row in loop(height + height % a.per_word):
                for at in loop(width, lanes):
                    count = select(row < height, columns.count - (left + at), 0)
                    block[row * widest + at] = (source + ((top + row) * pitch + left + at)).load(
                        count
                    )
            return
        for at in loop(width, lanes):
            for row in loop(height, lanes):
                load_transposed(
                    block + (row * widest + at),
                    widest,
                    source + ((left + at) * pitch + top + row),
                    pitch,
                    columns.count - (left + at),
                    rows.count - (top + row),
                )


def load_transposed(
    to: Pointer, to_pitch: int, source: Pointer, pitch: int, rows: Any, columns: Any
) -> None:
    """Writes a square of vectors: the transpose of at most so many `rows` and `columns`."""

    def body(to: Pointer, source: Pointer, rows: Any, columns: Any) -> None:
        lanes = target().lanes
        for row in loop(lanes):
            to[row * to_pitch] = (source + row * pitch).load(select(row < rows, columns, 0))
        for row, value in enumerate(transposed([to[row * to_pitch] for row in range(lanes)])):
            to[row * to_pitch] = value

    subroutine(("transpose", to_pitch, pitch, source.dtype), body, to, source, rows, columns)


def sums_shape(a: Algorithm) -> tuple[int, int]:
    """Of one matrix of the gradient of the transformed weights."""
    return round_up(a.depth.count, a.width.height(a.depth.count)), a.width.padded


def unpack_gradient(team: Team, a: Algorithm, result: Pointer, sums: Pointer, parts: int) -> None:
    """Adds the `parts` of `sums` in order, and transforms them back to the `arranged` shape."""
    lanes, pitch = a.problem.processor.lanes, a.problem.kernel[3]
    down, across = (winograd.transforms(*axis[:2]).weights.T for axis in (a.down, a.across))
    matrix, between = sums_stride(a), team.private.take(a.points, lanes)
    rows = max(1, _ROWS_IN_A_TASK // a.width.vectors)
    chunks = -(-a.depth.count // rows)
    for task in team.share(a.problem.step.groups * chunks):
        group, top = task // chunks, task % chunks * rows
        first = sums + (group * (a.points * matrix) + top * a.width.padded)
        height = least(rows, a.depth.count - top)
        for part in loop(parts, start=1):
            for point in loop(a.points):
                total, other = first + point * matrix, first + (part * a.matrices + point) * matrix
                for at in loop(height * a.width.padded, lanes):
                    total[at] = total[at] + other[at]
        for row in loop(height):
            for at in loop(a.width.count, lanes):
                source = first + (row * a.width.padded + at)
                out = result + ((top + row) * pitch + group * a.width.count + at)

                def read(r: Any, c: Any, source: Pointer = source) -> Vector:
                    return source[(r * a.across.points + c) * matrix]

                def write(r: Any, c: Any, v: Vector, out: Pointer = out, at: Any = at) -> None:
                    tap = (r * a.across.size + c) * (a.depth.count * pitch)
                    (out + tap).store(v, remaining(a.width.count, at))

                winograd.transform(down, across, read, write, between)


def sums_stride(a: Algorithm) -> int:
    return odd_lines(math.prod(sums_shape(a)))


def odd_lines(values: int) -> int:
    """Room for a matrix, such that the same entry of many falls in different sets of the cache."""
    return round_up(values, 64) + 16
