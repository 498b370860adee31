"""Brings a convolution's weights into the form that its products read, and their gradient back."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp

from deepconv.backend.cpu import winograd
from deepconv.backend.cpu.codegen import compiler
from deepconv.backend.cpu.codegen.runtime import Team
from deepconv.backend.cpu.codegen.tracing import least, loop, select
from deepconv.backend.cpu.codegen.vectors import Pointer, Vector, remaining, round_up
from deepconv.backend.cpu.copying import copy_transposed
from deepconv.backend.cpu.products import paired
from deepconv.backend.cpu.shapes import Algorithm
from deepconv.backend.cpu.winograd import Grid

_ROWS_IN_A_TASK = 64


def arranged(kernel: jax.Array, algorithm: Algorithm) -> jax.Array:
    """HWIO as (size down, size across, depth, groups * width). Mostly this moves nothing."""
    down, across = algorithm.down, algorithm.across
    sizes = [(axis.pieces, axis.size, axis.taps) for axis in (down, across)]
    extra = [math.prod(size) - length for size, length in zip(sizes, kernel.shape, strict=False)]
    kernel = jnp.pad(kernel, [(0, extra[0]), (0, extra[1]), (0, 0), (0, 0)])
    kernel = kernel.reshape(*sizes[0], *sizes[1], *kernel.shape[2:])
    kernel = kernel.transpose(1, 4, 0, 2, 3, 5, 6, 7)
    return kernel.reshape(down.size, across.size, -1, kernel.shape[-1])


def packed(kernel: jax.Array, algorithm: Algorithm, *, transpose: bool = False) -> jax.Array:
    """For each matrix of `algorithm`, its blocks of columns one after the other, in words."""
    packer = _Packer(algorithm, transpose)
    rows, columns = packer.sizes
    size = algorithm.matrices * algorithm.words(rows) * columns.padded
    words = jax.ShapeDtypeStruct((size,), jnp.float32)
    return compiler.launch(packer, [words], arranged(kernel, algorithm))[0]


@dataclasses.dataclass(frozen=True)
class _Packer:
    algorithm: Algorithm
    transpose: bool

    @property
    def sizes(self) -> tuple[Any, Any]:
        sizes = self.algorithm.depth, self.algorithm.width
        return sizes[::-1] if self.transpose else sizes

    def __call__(self, team: Team, kernel: Pointer, result: Pointer) -> None:
        """A task copies some rows of one block of columns for every tap, and transforms them."""
        a, (rows, columns) = self.algorithm, self.sizes
        lanes, taps, words = a.problem.processor.lanes, a.down.size * a.across.size, a.words(rows)
        pitch, chunks = columns.widest * lanes, -(-rows.count // _ROWS_IN_A_TASK)
        block, tap_size = team.private.take(taps, _ROWS_IN_A_TASK, pitch), _ROWS_IN_A_TASK * pitch
        memory, matrix = team.private.take(2, a.points, lanes), words * columns.padded
        team.cycles = a.matrices * rows.count * columns.vectors * 8
        for task in team.share(a.problem.step.groups * columns.blocks * chunks):
            group, top = task // (columns.blocks * chunks), task % chunks * _ROWS_IN_A_TASK
            left, width = columns.span(task // chunks % columns.blocks)
            height = least(_ROWS_IN_A_TASK, rows.count - top)
            sizes = height, least(width, columns.count - left)
            for tap in loop(taps):
                own = kernel + (tap * (a.depth.count * a.problem.kernel[3]) + group * a.width.count)
                self._copy(block + tap * tap_size, pitch, own, top, left, sizes)
            first = result + group * (a.points * matrix) + left * words
            for row in loop(height, a.per_word):
                for at in loop(width, lanes):
                    tile = Grid(block + (row * pitch + at), a.across.size * tap_size, tap_size)
                    word = first + ((top + row) // a.per_word * width + at)
                    self._transform(
                        tile, pitch, Grid(word, a.across.points * matrix, matrix), memory
                    )

    def _copy(
        self, to: Pointer, pitch: int, matrix: Pointer, top: Any, left: Any, sizes: tuple[Any, Any]
    ) -> None:
        """Part of one tap's matrix, with zeros up to whole words and vectors."""
        a, (height, width) = self.algorithm, sizes
        lanes, its_pitch = a.problem.processor.lanes, a.problem.kernel[3]
        if self.transpose:
            copy_transposed(
                to, pitch, matrix + (left * its_pitch + top), its_pitch, (width, height)
            )
            return
        for row in loop(height + height % a.per_word):
            for at in loop(width, lanes):
                source = matrix + ((top + row) * its_pitch + left + at)
                to[row * pitch + at] = source.load(select(row < height, width - at, 0))

    def _transform(self, tile: Grid, pitch: int, words: Grid, memory: Pointer) -> None:
        """In bfloat16, a word also holds the tile that lies `pitch` further."""
        a, lanes = self.algorithm, self.algorithm.problem.processor.lanes
        matrices = [winograd.transforms(*axis[:2]).weights for axis in (a.down, a.across)]
        evens = Grid(memory + a.points * lanes, a.across.points * lanes, lanes)

        def store_pair(row: Any, column: Any, odd: Vector) -> None:
            words.store(row, column, paired(evens.load(row, column), odd))

        writers = [words.store] if a.per_word == 1 else [evens.store, store_pair]
        for half, write in enumerate(writers):
            own = tile._replace(corner=tile.corner + half * pitch)
            winograd.transform(matrices[0], matrices[1], own.load, write, memory)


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
                tile = Grid(first + (row * a.width.padded + at), a.across.points * matrix, matrix)
                corner, tap = (
                    (top + row) * pitch + group * a.width.count + at,
                    a.depth.count * pitch,
                )
                taps = Grid(result + corner, a.across.size * tap, tap, remaining(a.width.count, at))
                winograd.transform(down, across, tile.load, taps.store, between)


def sums_stride(a: Algorithm) -> int:
    return odd_lines(math.prod(sums_shape(a)))


def odd_lines(values: int) -> int:
    """Room for a matrix, such that the same entry of many falls in different sets of the cache."""
    return round_up(values, 64) + 16
