"""Depthwise convolution, in which each lane of a vector has a filter of its own."""

import collections
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from deepconv.backend.cpu.codegen.runtime import Team
from deepconv.backend.cpu.codegen.tracing import Index, Test, Variable, loop, select
from deepconv.backend.cpu.codegen.vectors import Pointer, Vector, fill, full, remaining
from deepconv.backend.cpu.core import Core, Loop, Plane, add_up
from deepconv.backend.cpu.shapes import Axis, Problem, Schedule, row_pitch
from deepconv.backend.cpu.staging import Stage

_MOST_OUTPUTS = 8


def applies(problem: Problem) -> bool:
    return 1 < problem.step.groups == problem.input[3] == problem.kernel[3]


class Depthwise(Core):
    """Traces one band at a time, a few neighbouring outputs in registers."""

    def __init__(
        self, team: Team, problem: Problem, schedule: Schedule, to_input: bool, to_kernel: bool
    ) -> None:
        self._team, self._parts = team, schedule.parts
        self._to_input, self._to_kernel = to_input, to_kernel
        self._problem, self._lanes = problem, problem.processor.lanes
        _, _, width, self._channels = problem.output
        rows, blocks = schedule.bands.rows, -(-width // _MOST_OUTPUTS)
        self._block = -(-width // blocks)
        sizes, pitch = (rows, blocks * self._block), row_pitch(self._channels, self._lanes)
        down, across = (
            Axis(1, 1, taps).extent(size, problem.step)
            for taps, size in zip(problem.kernel[:2], sizes, strict=True)
        )
        self.stage = Stage(team.private, problem, schedule.bands, (down, across), pitch)
        self._plane = Plane(team.private.take(*sizes, pitch), *sizes, pitch)
        self._taps = problem.kernel[0] * problem.kernel[1]
        self._sums = team.shared.take(schedule.parts * to_kernel, self._taps, pitch)

    def plane(self, slot: Index) -> Plane:
        return self._plane

    def multiply_gradient(
        self, each: Loop, kernel: Pointer, bands: Index, part: Index, add: Test
    ) -> None:
        if self._to_kernel:
            size = self._taps * self._plane.pitch
            fill(self._sums + part * size, select(add, 0, size))
            self._add_to_sums(self._sums + part * size, self._plane.pitch)
        if self._to_input:
            self._spread(kernel)

    def finish(self, result: Pointer) -> None:
        pitch, channels = self._plane.pitch, self._channels
        for tap in self._team.share(self._taps):
            rows = self._sums + tap * pitch
            add_up(result + tap * channels, rows, channels, self._parts, self._taps * pitch)

    def multiply(self, each: Loop, kernel: Pointer, bands: Index) -> None:
        for at, corner, outputs in self._blocks():
            sums = [Variable(full(0)) for _ in outputs]
            for i, line in self._lines(corner):
                weight = functools.cache(functools.partial(self._weight, kernel, i, at))
                for read, uses in self._readers().items():
                    value = line[read]
                    for n, j in uses:
                        sums[n].value = sums[n].value.plus_product(value, weight(j))
            for total, output in zip(sums, outputs, strict=True):
                output.store(total.value)

    def _add_to_sums(self, sums: Pointer, pitch: int) -> None:
        """Adds the kernel's gradient to `sums`, which has a row for each tap."""
        taps = self._problem.kernel[1]
        for at, corner, outputs in self._blocks():
            gradients = [output.load() for output in outputs]
            for i, line in self._lines(corner):
                places = [sums + ((i * taps + j) * pitch + at) for j in range(taps)]
                totals = [place.load() for place in places]
                for read, uses in self._readers().items():
                    value = line[read]
                    for n, j in uses:
                        totals[j] = totals[j].plus_product(value, gradients[n])
                for place, total in zip(places, totals, strict=True):
                    place.store(total)

    def _spread(self, kernel: Pointer) -> None:
        """Leaves the input's gradient in the stage."""
        self.stage.clear()
        for at, corner, outputs in self._blocks():
            gradients = [output.load() for output in outputs]
            for i, line in self._lines(corner):
                weight = functools.cache(functools.partial(self._weight, kernel, i, at))
                for read, uses in self._readers().items():
                    total = line[read]
                    for n, j in uses:
                        total = total.plus_product(gradients[n], weight(j))
                    line[read] = total

    def _blocks(self) -> Iterator[tuple[Any, Pointer, list[Pointer]]]:
        """A loop over a first channel, the first input pixel, and some outputs in a row."""
        plane, stage, stride = self._plane, self.stage, self._problem.step.stride
        for at in loop(self._channels, self._lanes):
            for row in loop(plane.rows):
                for left in loop(plane.columns, self._block):
                    first = plane.row(row) + (left * plane.pitch + at)
                    corner = stage.values + ((row * stage.line + left * stage.pitch) * stride + at)
                    yield at, corner, [first + n * plane.pitch for n in range(self._block)]

    def _lines(self, corner: Pointer) -> Iterator[tuple[Any, Pointer]]:
        for i in loop(self._problem.kernel[0]):
            yield i, corner + i * (self._problem.step.dilation * self.stage.line)

    def _readers(self) -> dict[int, list[tuple[int, int]]]:
        """For each place in a line, from the left, the outputs of a block and taps that read it."""
        step, readers = self._problem.step, collections.defaultdict(list)
        for n, j in itertools.product(range(self._block), range(self._problem.kernel[1])):
            readers[(n * step.stride + j * step.dilation) * self.stage.pitch].append((n, j))
        return dict(sorted(readers.items()))

    def _weight(self, kernel: Pointer, i: Index, at: Index, j: int) -> Vector:
        tap = (i * self._problem.kernel[1] + j) * self._channels
        return (kernel + (tap + at)).load(remaining(self._channels, at))
