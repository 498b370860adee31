"""Products in which every example has a mask of its own on the weights. No mask is ever stored."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from deepconv.backend.cpu.codegen import compiler, elementwise
from deepconv.backend.cpu.codegen.runtime import Team
from deepconv.backend.cpu.codegen.tracing import Variable, least, loop, select, target
from deepconv.backend.cpu.codegen.vectors import Pointer, Vector, full, lane_numbers, remaining
from deepconv.backend.lowering import Arrays
from deepconv.backend.sequence import Steps
from deepconv.backend.steps import MaskedProduct, Shape

_GROUP = MaskedProduct.group
_ROWS = 256
"""The weights of so many inputs stay in the first cache, with their masks."""


@dataclasses.dataclass(frozen=True)
class Masked(Steps):
    """One `MaskedProduct`."""

    needs_cpu = True

    def forward(self, arguments: Arrays, prepared: Arrays, *, save: bool) -> Arrays:
        x, kernel, seeds = arguments
        contraction = _Contraction(self.steps[0], seeds.shape, kernel.shape, (kernel.shape[1], 1))
        return compiler.launch(contraction, self.results(), x, kernel, seeds)

    def backward(
        self, wanted: Sequence[bool], arguments: Arrays, kept: Arrays, gradients: Arrays
    ) -> Arrays:
        (x, kernel, seeds), (g,), (inputs, outputs) = arguments, gradients, arguments[1].shape
        found: list[jax.Array] = []
        if wanted[0]:
            back = _Contraction(self.steps[0], seeds.shape, (outputs, inputs), (1, outputs))
            found += compiler.launch(back, self.arguments[:1], g, kernel.T, seeds)
        if wanted[1]:
            outer = _Outer(self.steps[0], seeds.shape, (inputs, outputs), (outputs, 1))
            found += compiler.launch(outer, self.arguments[1:2], x, g, seeds)
        return found


@dataclasses.dataclass(frozen=True)
class _Kernel:
    """`strides` give each entry of a matrix of `shape` its position in the layer's kernel."""

    step: Any
    seeds: Shape
    shape: Shape
    strides: Shape

    def _words(self, seeds: Pointer, group: Any, row: Any, column: Any) -> Vector:
        own = [(seeds + (group * self.seeds[1] + n)).broadcast() for n in range(self.seeds[1])]
        first = row * self.strides[0] + column * self.strides[1]
        position = lane_numbers().apply("mul", self.strides[1]).apply("add", first)
        return elementwise.evaluate(self.step.words, position, own)

    def _examples(self) -> tuple[Any, range]:
        """A loop over as many of a group's examples as have registers, and their numbers."""
        count = target().registers // 2
        return loop(_GROUP, count), range(count)


def _where_kept(words: Vector, bit: int, total: Vector, a: Vector, b: Vector) -> Vector:
    return select(words.apply("and", 1 << bit).apply("icmp ne", 0), total.plus_product(a, b), total)


class _Contraction(_Kernel):
    def __call__(self, team: Team, x: Pointer, matrix: Pointer, seeds: Pointer, y: Pointer) -> None:
        (depth, width), lanes = self.shape, target().lanes
        vectors, sums = -(-width // lanes), team.private.take(_GROUP, lanes)
        weights, masks = (team.private.take(_ROWS, lanes, dtype=d) for d in ("float32", "uint32"))
        for task in team.share(self.seeds[0] * vectors):
            group, column = task // vectors, task % vectors * lanes
            for top in loop(depth, _ROWS):
                for row in loop(rows := least(_ROWS, depth - top)):
                    at = matrix + ((top + row) * width + column)
                    weights[row * lanes] = at.load(remaining(width, column))
                    masks[row * lanes] = self._words(seeds, group, top + row, column)
                turns, examples = self._examples()
                for first in turns:
                    own, left = sums + first * lanes, x + ((group * _GROUP + first) * depth + top)
                    totals = [Variable(select(top > 0, own[e * lanes], full(0))) for e in examples]
                    for row in loop(rows):
                        words, weight = (
                            masks[row * lanes].apply("lshr", first),
                            weights[row * lanes],
                        )
                        for e, total in enumerate(totals):
                            value = (left + row + e * depth).broadcast()
                            total.value = _where_kept(words, e, total.value, weight, value)
                    for e, total in enumerate(totals):
                        own[e * lanes] = total.value
            for e in loop(_GROUP):
                at = y + ((group * _GROUP + e) * width + column)
                at.store(sums[e * lanes], remaining(width, column))


class _Outer(_Kernel):
    def __call__(self, team: Team, x: Pointer, g: Pointer, seeds: Pointer, result: Pointer) -> None:
        (depth, width), lanes = self.shape, target().lanes
        vectors, chunks = -(-width // lanes), -(-depth // _ROWS)
        sums, masks = (team.private.take(_ROWS, lanes, dtype=d) for d in ("float32", "uint32"))
        for task in team.share(chunks * vectors):
            top, column = task // vectors * _ROWS, task % vectors * lanes
            rows, count = least(_ROWS, depth - top), remaining(width, column)
            for group in loop(self.seeds[0]):
                for row in loop(rows):
                    masks[row * lanes] = self._words(seeds, group, top + row, column)
                turns, examples = self._examples()
                for first in turns:
                    example = group * _GROUP + first
                    pulls = [(g + ((example + e) * width + column)).load(count) for e in examples]
                    for row in loop(rows):
                        words, left = (
                            masks[row * lanes].apply("lshr", first),
                            x + (example * depth + top + row),
                        )
                        # Two chains of sums hide more of their latency than one.
                        totals = [select(example > 0, sums[row * lanes], full(0)), full(0)]
                        for e, pull in enumerate(pulls):
                            value = (left + e * depth).broadcast()
                            totals[e % 2] = _where_kept(words, e, totals[e % 2], pull, value)
                        sums[row * lanes] = totals[0] + totals[1]
            for row in loop(rows):
                (result + ((top + row) * width + column)).store(sums[row * lanes], count)
