"""Matrix products with either operand transposed, which dense layers and their gradients need."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from deepconv.backend.cpu import compiler
from deepconv.backend.cpu.copying import copy_transposed
from deepconv.backend.cpu.processor import Processor
from deepconv.backend.cpu.products import Columns, Multiplier, even_size, load_words, paired
from deepconv.backend.cpu.runtime import Team
from deepconv.backend.cpu.shapes import row_pitch
from deepconv.backend.cpu.tracing import Index, least, loop, select, when
from deepconv.backend.cpu.vectors import Pointer, round_up
from deepconv.backend.lowering import Arrays
from deepconv.backend.sequence import Steps

_Span = tuple[Any, Any]
"""A start and a length."""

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
        x, kernel = arguments
        product = self._product(x, self.results()[0], "ik,kj")
        return compiler.launch(product, self.results(), x, kernel)

    def backward(
        self, wanted: Sequence[bool], arguments: Arrays, kept: Arrays, gradients: Arrays
    ) -> Arrays:
        (x, kernel), (g,) = arguments, gradients
        both = (g, kernel, self.arguments[0], "ik,jk"), (x, g, self.arguments[1], "ki,kj")
        chosen = list(itertools.compress(both, wanted))
        products = _Products(tuple(self._product(a, like, axes) for a, _, like, axes in chosen))
        operands = [array for a, b, *_ in chosen for array in (a, b)]
        return compiler.launch(products, [like for _, _, like, _ in chosen], *operands)

    def _product(self, a: jax.Array, result: Any, axes: str) -> "_Kernel":
        stack = math.prod(self.arguments[1].shape[:-2])
        rows, columns = result.size // stack // result.shape[-1], result.shape[-1]
        pairs = self.arguments[0].dtype == jnp.bfloat16 and self.processor.multiplies_bfloat16
        shape = stack, rows, columns, a.size // stack // rows
        return _Kernel(*shape, axes[0] == "k", axes[-1] == "k", 1 + pairs, self.processor)


@dataclasses.dataclass(frozen=True)
class _Products:
    """Both gradients in one call. With two calls, XLA copies the weights to update them."""

    products: tuple["_Kernel", ...]

    def __call__(self, team: Team, *arrays: Pointer) -> None:
        results = arrays[-len(self.products) :]
        for number, product in enumerate(self.products):
            product(team, *arrays[2 * number : 2 * number + 2], results[number])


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

    def span(self, part: Index) -> _Span:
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


@dataclasses.dataclass(frozen=True)
class _Kernel:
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
        lanes, (down, across) = self.processor.lanes, self._splits()
        words = round_up(even_size(-(-self.depth // self.per_word), _MOST_WORDS), lanes)
        small = self.rows * self.columns * self.depth < _SMALLEST_IN_PLACE
        copies_a, copies_c = (small or array.dtype != "float32" for array in (a, c))
        a_pitch, c_pitch = self.rows if self.transpose_a else self.depth, self.columns
        pitch = row_pitch(across.most, lanes)
        right = team.private.take(words, pitch)
        if copies_a:
            a_pitch = row_pitch(down.most if self.transpose_a else words, lanes)
            left = team.private.take(words if self.transpose_a else down.most, a_pitch)
        if copies_c:
            c_pitch, sums = pitch, team.private.take(down.most, pitch)
        a_row, a_depth = (1, a_pitch) if self.transpose_a else (a_pitch, 1)
        pairs, tasks = self.per_word > 1, down.parts * across.parts

        for task in team.share(self.stack * tasks):
            number, (top, rows) = task // tasks, down.span(task % tasks // across.parts)
            first, columns = across.span(task % across.parts)
            own_a = a + number * (self.rows * self.depth)
            own_b = b + number * (self.depth * self.columns)
            out = c + ((number * self.rows + top) * self.columns + first)
            sums = sums if copies_c else out
            for start in loop(self.depth, words * self.per_word):
                depth = least(words * self.per_word, self.depth - start)
                used = (depth + (self.per_word - 1)) // self.per_word
                if copies_a:
                    self._copy_a(left, a_pitch, own_a, (top, rows), (start, depth))
                else:
                    left = own_a + (top * a_row + start * a_depth)
                self._copy_b(right, pitch, own_b, (first, columns), (start, depth))
                for at, width in across.each_block(columns):
                    for row, count, height in down.runs(rows, padded=copies_a and copies_c):
                        multiply = Multiplier(height, width, c_pitch, a_row, a_depth, pitch, pairs)
                        places = sums + (row * c_pitch + at), left + row * a_row, right + at
                        multiply(*places, count, used, add=start > 0)
            for row in loop(rows) if copies_c else ():
                for at in loop(columns, lanes):
                    (out + ((row + _ROWS_AHEAD) * self.columns + at)).prefetch()
                    (out + (row * self.columns + at)).store(sums[row * pitch + at], columns - at)

    def _splits(self) -> tuple[_Split, _Split]:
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

    def _copy_a(self, to: Pointer, pitch: int, a: Pointer, down: _Span, along: _Span) -> None:
        (top, rows), (start, depth) = down, along
        if self.transpose_a:
            self._copy_across(to, pitch, a + (start * self.rows + top), self.rows, depth, rows)
        else:
            self._copy_along(to, pitch, a + (top * self.depth + start), rows, depth)

    def _copy_b(self, to: Pointer, pitch: int, b: Pointer, across: _Span, along: _Span) -> None:
        (first, columns), (start, depth) = across, along
        if self.transpose_b:
            part = b + (first * self.depth + start)
            copy_transposed(to, pitch, part, self.depth, (columns, depth), self.per_word)
        else:
            part = b + (start * self.columns + first)
            self._copy_across(to, pitch, part, self.columns, depth, columns)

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
