"""The inner loop of every product: a block of sums that stays in registers.

Operands are read as 32-bit words. A word is one float32, or two bfloat16 values that are neighbours
along the summed axis, which one instruction multiplies and adds.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from deepconv.backend.cpu.codegen import tracing
from deepconv.backend.cpu.codegen.processor import Processor
from deepconv.backend.cpu.codegen.tracing import Index, Test, Variable, loop, when
from deepconv.backend.cpu.codegen.vectors import Pointer, Vector, full, shuffle, to_bfloat16, zipped

_MOST_ROWS = 12
_WORDS_IN_CACHE = 320
"""How deep a block of columns can be and still stay near the first cache."""


@dataclasses.dataclass(frozen=True)
class Columns:
    """A matrix's columns, cut into nearly equal blocks that each fit the registers."""

    count: int
    processor: Processor

    @functools.cached_property
    def vectors(self) -> int:
        return -(-self.count // self.processor.lanes)

    @functools.cached_property
    def blocks(self) -> int:
        if self.processor.registers == 16:
            return 1 if self.vectors == 3 else -(-self.vectors // (2 + self.vectors % 2))
        return 1 if self.vectors == 5 else -(-self.vectors // 4)

    @functools.cached_property
    def widest(self) -> int:
        return -(-self.vectors // self.blocks)

    @property
    def padded(self) -> int:
        return self.vectors * self.processor.lanes

    def height(self, rows: int) -> int:
        """The rows of one block of sums, such that `rows` leave few of them idle."""
        spare = self.processor.registers - self.widest - 1
        most = min(_MOST_ROWS, spare // self.widest, max(6, 24 // self.widest))
        return even_size(rows, most)

    def span(self, block: Index) -> tuple[Any, Any]:
        """The first column and the width of a block. The wider blocks come first."""
        narrow, wider = divmod(self.vectors, self.blocks)
        first = block * narrow + (tracing.least(block, wider) if wider else 0)
        width = tracing.select(wider > 0 and block < wider, narrow + 1, narrow)
        return first * self.processor.lanes, width * self.processor.lanes

    def each(self, first: Index = 0, count: int | None = None) -> Iterator[tuple[Any, int]]:
        """A loop over the `span` of some blocks, by default all, with the width known in Python."""
        narrow, wider = divmod(self.vectors, self.blocks)
        for turn in loop(self.blocks if count is None else count):
            left, _ = self.span(block := first + turn)
            for _ in when(wider > 0 and block < wider):
                yield left, (narrow + 1) * self.processor.lanes
            for _ in when(wider == 0 or block >= wider):
                yield left, narrow * self.processor.lanes


@dataclasses.dataclass(frozen=True)
class Multiplier:
    """`c[i, j] = sum over k of a[i * a_row + k * a_depth] * b[k * b_depth + j]`, in words.

    Rows are taken `height` at a time, so `a` and `c` need room up to a multiple of that. `b` is
    read in whole vectors.
    """

    height: int
    width: int
    c_row: int
    a_row: int
    a_depth: int
    b_depth: int
    pairs: bool

    def __call__(
        self,
        c: Pointer,
        a: Pointer,
        b: Pointer,
        rows: Index,
        depth: Index,
        *,
        add: Test,
        ahead: Pointer | None = None,
    ) -> None:
        """With `add`, it adds to `c`. Meanwhile it fetches the memory from `ahead` on."""
        words = (pointer.view("float32") for pointer in (a, b, *([] if ahead is None else [ahead])))
        tracing.subroutine((self, ahead is None), self._trace, rows, depth, add, c, *words)

    def _trace(
        self, rows: Any, depth: Any, add: Any, c: Pointer, a: Pointer, b: Pointer, *ahead: Pointer
    ) -> None:
        lanes = tracing.target().lanes
        columns, fetches = range(0, self.width, lanes), [*map(Variable, ahead)]
        for top in loop(rows, self.height):
            left, result = a + top * self.a_row, c + top * self.c_row
            sums = {(i, j): Variable(full(0)) for i in range(self.height) for j in columns}
            for i, j in sums:
                if j % 16 == 0:
                    (result + (i * self.c_row + j)).prefetch(level=1)
            for k in loop(depth):
                row, column = b + k * self.b_depth, left + k * self.a_depth
                across = {j: row[j] for j in columns}
                for fetched in fetches:
                    fetched.value.prefetch()
                    fetched.value += lanes
                for i in range(self.height):
                    down = (column + i * self.a_row).broadcast()
                    for j in columns:
                        sums[i, j].value = self._plus_product(sums[i, j].value, across[j], down)
            for _ in when(add):
                for (i, j), total in sums.items():
                    total.value += (result + (i * self.c_row + j)).load(self.width - j)
            for (i, j), total in sums.items():
                (result + (i * self.c_row + j)).store(total.value, self.width - j)

    def _plus_product(self, total: Vector, a: Vector, b: Vector) -> Vector:
        if not self.pairs:
            return total.plus_product(a, b)
        halves = (x.convert("bitcast", "bfloat", 32) for x in (a, b))
        instruction = "@llvm.x86.avx512bf16.dpbf16ps.512"
        return total.named(tracing.call(instruction, total, *halves, returns=total.type))


def paired(first: Vector, second: Vector) -> Vector:
    """Words that hold each lane of two vectors as bfloat16."""
    return zipped(to_bfloat16(first), to_bfloat16(second), 0, first.count).convert(
        "bitcast", "float"
    )


def load_words(source: Pointer, count: Index, per_word: int) -> Vector:
    """A vector of words from at most `count` neighbouring values."""
    if per_word == 1:
        return source.load(count)
    lanes = tracing.target().lanes
    low, high = (to_bfloat16((source + at).load_raw(count - at)) for at in (0, lanes))
    return shuffle(low, high, range(2 * lanes)).convert("bitcast", "float")


def even_size(total: int, most: int) -> int:
    """The least size that cuts `total` into as few parts as `most` does."""
    return -(-total // -(-total // most))


def depth_chunks(words: int) -> Iterator[tuple[Any, Any]]:
    """A loop over the start and the length of nearly equal parts of the summed axis."""
    length = even_size(words, _WORDS_IN_CACHE)
    for start in loop(words, length):
        yield start, tracing.least(length, words - start)
