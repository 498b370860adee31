"""Matrix products with either operand transposed, which dense layers and their gradients need."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from deepconv.backend.cpu import compiler
from deepconv.backend.cpu.copying import copy_transposed
from deepconv.backend.cpu.processor import Processor
from deepconv.backend.cpu.products import Columns, Multiplier, even_size, load_words, paired
from deepconv.backend.cpu.runtime import Team
from deepconv.backend.cpu.shapes import row_pitch
from deepconv.backend.cpu.tracing import least, loop, select, when
from deepconv.backend.cpu.vectors import (
    Pointer,
    round_up,
)
from deepconv.backend.lowering import Arrays
from deepconv.backend.sequence import Steps

_MOST_ROWS, _MOST_COLUMNS, _MOST_WORDS = 256, 384, 128
_ENOUGH_TASKS = 4
_ROWS_AHEAD = 4
_SMALLEST_TASK = 2**20
"""In multiplications. A smaller one is over before another thread wakes."""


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
    """Both gradients in one call. With two, XLA copies the weights before it updates them."""

    products: tuple["_Kernel", ...]

    def __call__(self, team: Team, *arrays: Pointer) -> None:
        results = arrays[-len(self.products) :]
        for number, product in enumerate(self.products):
            product(team, *arrays[2 * number : 2 * number + 2], results[number])


@dataclasses.dataclass(frozen=True)
class _Kernel:
    """A task copies parts of both operands into the cache as words, and multiplies them there."""

    stack: int
    rows: int
    columns: int
    depth: int
    transpose_a: bool
    transpose_b: bool
    per_word: int
    processor: Processor

    def __call__(self, team: Team, a: Pointer, b: Pointer, c: Pointer) -> None:
        lanes, (tall, wide) = self.processor.lanes, self._task_shape()
        down, across = -(-self.rows // tall), -(-self.columns // wide)
        blocks, words = Columns(wide, self.processor), -(-self.depth // self.per_word)
        height, pitch = blocks.height(tall), row_pitch(wide, lanes)
        words, room = round_up(even_size(words, _MOST_WORDS), lanes), round_up(tall, height)
        a_pitch = row_pitch(room if self.transpose_a else words, lanes)
        strides = (1, a_pitch) if self.transpose_a else (a_pitch, 1)
        left = team.private.take(words if self.transpose_a else room, a_pitch)
        right, sums = team.private.take(words, pitch), team.private.take(room, pitch)
        for task in team.share(self.stack * down * across):
            number, top = task // (down * across), task // across % down * tall
            first = task % across * wide
            rows, columns = least(tall, self.rows - top), least(wide, self.columns - first)
            own_a = a + number * (self.rows * self.depth)
            own_b = b + number * (self.depth * self.columns)
            for start in loop(self.depth, words * self.per_word):
                depth = least(words * self.per_word, self.depth - start)
                if self.transpose_a:
                    part = own_a + (start * self.rows + top)
                    self._copy_across(left, a_pitch, part, self.rows, depth, rows)
                else:
                    self._copy_along(left, a_pitch, own_a + (top * self.depth + start), rows, depth)
                if self.transpose_b:
                    part = own_b + (first * self.depth + start)
                    copy_transposed(right, pitch, part, self.depth, (columns, depth), self.per_word)
                else:
                    part = own_b + (start * self.columns + first)
                    self._copy_across(right, pitch, part, self.columns, depth, columns)
                used = (depth + (self.per_word - 1)) // self.per_word
                for at, width in blocks.each():
                    multiplier = Multiplier(
                        height, width, pitch, *strides, pitch, self.per_word > 1
                    )
                    for _ in when(at < columns):
                        multiplier(sums + at, left, right + at, rows, used, add=start > 0)
            for row in loop(rows):
                out = c + ((number * self.rows + top + row) * self.columns + first)
                for at in loop(columns, lanes):
                    (out + at + _ROWS_AHEAD * self.columns).prefetch()
                    (out + at).store(sums[row * pitch + at], columns - at)

    def _task_shape(self) -> tuple[int, int]:
        lanes = self.processor.lanes
        tall = even_size(self.rows, _MOST_ROWS)
        wide = round_up(even_size(self.columns, _MOST_COLUMNS), lanes)
        while (
            self.stack * -(-self.rows // tall) * -(-self.columns // wide) < _ENOUGH_TASKS
            and tall * wide * self.depth > 2 * _SMALLEST_TASK
            and max(tall, wide) > 2 * lanes
        ):
            tall, wide = (
                (tall, round_up(wide // 2, lanes)) if wide > tall else (-(-tall // 2), wide)
            )
        return tall, wide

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
