"""Matrix products with either operand transposed, which dense layers and their gradients need."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from deepconv.backend.cpu.codegen import compiler
from deepconv.backend.cpu.codegen.processor import Processor
from deepconv.backend.cpu.codegen.runtime import Team
from deepconv.backend.cpu.codegen.tracing import Index, Test, least, loop, select, when
from deepconv.backend.cpu.codegen.vectors import Pointer, round_up
from deepconv.backend.cpu.copying import copy_transposed
from deepconv.backend.cpu.products import Columns, Multiplier, even_size, load_words, paired
from deepconv.backend.cpu.shapes import row_pitch
from deepconv.backend.lowering import Arrays
from deepconv.backend.sequence import Steps

_MOST_ROWS, _MOST_COLUMNS, _MOST_WORDS = 256, 384, 256
_ENOUGH_TASKS = 4
_ROWS_AHEAD = 4
_SMALLEST_TASK = 2**20
"""In multiplications. A smaller one is over before another thread wakes."""
_SMALLEST_IN_PLACE = 2**23
"""Likewise. A smaller product is not worth compiling more code."""


@dataclasses.dataclass(frozen=True)
class Matmul(Steps):
    """One `Product`, for weights that change between calls."""

    processor: Processor

    needs_cpu = True

    def forward(self, arguments: Arrays, prepared: Arrays, *, save: bool) -> Arrays:
        (y,) = self.results()
        return compiler.launch(self._gemm(self.arguments[0], y, "ik,kj"), [y], *arguments)

    def backward(
        self, wanted: Sequence[bool], arguments: Arrays, kept: Arrays, gradients: Arrays
    ) -> Arrays:
        (x, kernel), (g,) = arguments, gradients
        gemms = self._gemm(g, self.arguments[0], "ik,jk"), self.weight_gradient
        both = _Products(tuple(itertools.compress(gemms, wanted)))
        operands = itertools.chain(*itertools.compress([(g, kernel), (x, g)], wanted))
        return compiler.launch(both, [*itertools.compress(self.arguments, wanted)], *operands)

    @property
    def weight_gradient(self) -> "Gemm":
        return self._gemm(self.arguments[0], self.arguments[1], "ki,kj")

    def _gemm(self, a: Any, result: Any, axes: str) -> "Gemm":
        stack = math.prod(self.arguments[1].shape[:-2])
        rows, columns = result.size // stack // result.shape[-1], result.shape[-1]
        pairs = self.arguments[0].dtype == jnp.bfloat16 and self.processor.multiplies_bfloat16
        shape = stack, rows, columns, a.size // stack // rows
        return Gemm(*shape, axes[0] == "k", axes[-1] == "k", 1 + pairs, self.processor)


@dataclasses.dataclass(frozen=True)
class _Products:
    """Both gradients in one call. With two calls, XLA copies the weights to update them."""

    products: tuple["Gemm", ...]

    def __call__(self, team: Team, *arrays: Pointer) -> None:
        results = arrays[-len(self.products) :]
        for number, product in enumerate(self.products):
            product(team, arrays[2 * number], arrays[2 * number + 1], results[number])


class _Split(NamedTuple):
    """A result's rows or columns, cut into `parts` with nearly equal numbers of register blocks."""

    total: int
    block: int
    parts: int

    @property
    def blocks(self) -> int:
        return -(-self.total // self.block)

    @property
    def most(self) -> int:
        """Room for any part."""
        return -(-self.blocks // self.parts) * self.block

    def span(self, part: Index) -> tuple[Any, Any]:
        """The start and the length of a part."""
        start, end = (each * self.blocks // self.parts * self.block for each in (part, part + 1))
        return start, least(end, self.total) - start

    def runs(self, length: Index, *, padded: bool = False) -> Iterator[tuple[Any, Any, int]]:
        """The start, length and block size of a part's whole blocks, then of any short one.

        Where the memory is `padded`, a short block counts as a whole one.
        """
        rest = 0 if padded else self.total % self.block
        whole = length - length % self.block if rest else length
        if self.total > rest:
            yield 0, whole, self.block
        for _ in when(rest > 0 and whole < length):
            yield whole, rest, rest

    def each_block(self, length: Index) -> Iterator[tuple[Any, int]]:
        """A loop over the start of each block of a part, with its size known in Python."""
        for start, count, size in self.runs(length):
            for at in loop(count, size):
                yield start + at, size


class Task(NamedTuple):
    """Which matrix of the stack, and the first and the count of its rows and of its columns."""

    number: Any
    top: Any
    rows: Any
    left: Any
    columns: Any


class Chunk(NamedTuple):
    """A task's operands along part of the summed axis, in words, and their strides."""

    a: Pointer
    b: Pointer
    strides: tuple[int, int, int]
    words: Index
    pairs: bool
    is_later: Test

    def multiply(
        self, c: Pointer, pitch: int, corner: tuple[Any, Any], block: tuple[int, int], rows: Index
    ) -> None:
        """Writes or adds to `c` some `rows` of one block of columns, from `corner` in the task."""
        a, b = self.a + corner[0] * self.strides[0], self.b + corner[1]
        multiplier = Multiplier(*block, pitch, *self.strides, self.pairs)
        multiplier(c, a, b, rows, self.words, add=self.is_later)


@dataclasses.dataclass(frozen=True)
class Gemm:
    """A task copies a part of `b` into the cache as words, and multiplies a part of `a` by it.

    A large product reads `a` and writes `c` in place if they are float32, so that their trips to
    memory overlap with the arithmetic. That needs more code, for the short block of rows.
    """

    stack: int
    rows: int
    columns: int
    depth: int
    transpose_a: bool
    transpose_b: bool
    per_word: int
    processor: Processor

    def __call__(self, team: Team, a: Pointer, b: Pointer, c: Pointer) -> None:
        lanes, (down, across) = self.processor.lanes, self.splits
        copied = self._is_copied(c)
        pitch = row_pitch(across.most, lanes) if copied else self.columns
        for task in self.tasks(team):
            out = c + ((task.number * self.rows + task.top) * self.columns + task.left)
            sums = team.private.take(down.most, pitch) if copied else out
            for chunk in self.chunks(team, task, a, b):
                for at, width in across.each_block(task.columns):
                    for row, rows, height in down.runs(
                        task.rows, padded=copied and self._is_copied(a)
                    ):
                        chunk.multiply(
                            sums + (row * pitch + at), pitch, (row, at), (height, width), rows
                        )
            for row in loop(task.rows) if copied else ():
                for at in loop(task.columns, lanes):
                    here = out + (row * self.columns + at)
                    (here + _ROWS_AHEAD * self.columns).prefetch()
                    here.store(sums[row * pitch + at], task.columns - at)

    def tasks(self, team: Team) -> Iterator[Task]:
        down, across = self.splits
        each = down.parts * across.parts
        for task in team.share(self.stack * each):
            spans = down.span(task % each // across.parts), across.span(task % across.parts)
            yield Task(task // each, *spans[0], *spans[1])

    @property
    def chunk_depth(self) -> int:
        words = even_size(-(-self.depth // self.per_word), _MOST_WORDS)
        return round_up(words, self.processor.lanes) * self.per_word

    def chunks(self, team: Team, task: Task, a: Pointer, b: Pointer) -> Iterator[Chunk]:
        """A loop along the summed axis, which makes the copies."""
        pitch = row_pitch(self.splits[1].most, self.processor.lanes)
        right = team.private.take(self.chunk_depth // self.per_word, pitch)
        a += task.number * (self.rows * self.depth)
        b += task.number * (self.depth * self.columns)
        for start in loop(self.depth, self.chunk_depth):
            depth = least(self.chunk_depth, self.depth - start)
            left, strides = self._left(team, task, a, start, depth)
            if self.transpose_b:
                part, sizes = b + (task.left * self.depth + start), (task.columns, depth)
                copy_transposed(right, pitch, part, self.depth, sizes, self.per_word)
            else:
                part = b + (start * self.columns + task.left)
                self._copy_across(right, pitch, part, self.columns, depth, task.columns)
            words = (depth + (self.per_word - 1)) // self.per_word
            yield Chunk(left, right, (*strides, pitch), words, self.per_word > 1, start > 0)

    def _left(
        self, team: Team, task: Task, a: Pointer, start: Index, depth: Index
    ) -> tuple[Pointer, tuple[int, int]]:
        """A chunk of `a`, and its strides between rows and between words."""
        strides = (1, self.rows) if self.transpose_a else (self.depth, 1)
        part = a + (task.top * strides[0] + start * strides[1])
        if not self._is_copied(a):
            return part, strides
        rows, words = self.splits[0].most, self.chunk_depth // self.per_word
        pitch = row_pitch(rows if self.transpose_a else words, self.processor.lanes)
        copy = team.private.take(words if self.transpose_a else rows, pitch)
        if self.transpose_a:
            self._copy_across(copy, pitch, part, self.rows, depth, task.rows)
            return copy, (1, pitch)
        self._copy_along(copy, pitch, part, task.rows, depth)
        return copy, (pitch, 1)

    def _is_copied(self, array: Pointer) -> bool:
        small = self.rows * self.columns * self.depth < _SMALLEST_IN_PLACE
        return small or array.dtype != "float32"

    @functools.cached_property
    def splits(self) -> tuple[_Split, _Split]:
        """Those of the rows and of the columns."""
        blocks = Columns(self.columns, self.processor)
        height, width = blocks.height(self.rows), blocks.widest * self.processor.lanes
        down = _Split(self.rows, height, -(-self.rows // _MOST_ROWS))
        across = _Split(self.columns, width, -(-self.columns // _MOST_COLUMNS))
        while (
            self.stack * down.parts * across.parts < _ENOUGH_TASKS
            and down.most * across.most * self.depth > 2 * _SMALLEST_TASK
        ):
            if across.most > down.most and across.blocks >= 2 * across.parts:
                across = across._replace(parts=2 * across.parts)
            elif down.blocks >= 2 * down.parts:
                down = down._replace(parts=2 * down.parts)
            else:
                break
        return down, across

    def _copy_along(self, to: Pointer, pitch: int, source: Pointer, rows: Any, depth: Any) -> None:
        """(rows, depth) to (rows, words)."""
        for row in loop(rows):
            for at in loop(depth, self.processor.lanes * self.per_word):
                here = source + (row * self.depth + at)
                (here + 2 * _ROWS_AHEAD * self.depth).prefetch()
                to[row * pitch + at // self.per_word] = load_words(here, depth - at, self.per_word)

    def _copy_across(
        self, to: Pointer, pitch: int, source: Pointer, source_pitch: int, depth: Any, count: Any
    ) -> None:
        """(depth, count) to (words, count)."""
        for k in loop(depth, self.per_word):
            for at in loop(count, self.processor.lanes):
                here = source + (k * source_pitch + at)
                (here + _ROWS_AHEAD * source_pitch).prefetch()
                if self.per_word == 1:
                    words = here.load(count - at)
                else:
                    (here + (_ROWS_AHEAD + 1) * source_pitch).prefetch()
                    below = (here + source_pitch).load_raw(select(k + 1 < depth, count - at, 0))
                    words = paired(here.load_raw(count - at), below)
                to[k // self.per_word * pitch + at] = words
