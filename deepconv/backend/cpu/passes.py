"""The forward and the backward kernel of a block: the loops over its bands."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from deepconv.backend.cpu import depthwise, planning
from deepconv.backend.cpu.codegen.runtime import Team
from deepconv.backend.cpu.codegen.tracing import Index, least, loop, when
from deepconv.backend.cpu.codegen.vectors import Pointer, fill, round_up
from deepconv.backend.cpu.convolution import Convolver, Pointwise
from deepconv.backend.cpu.core import Core, Loop, Plane, add_up
from deepconv.backend.cpu.epilogue import Array, Operands
from deepconv.backend.cpu.outline import Outline
from deepconv.backend.cpu.shapes import Algorithm, Schedule
from deepconv.backend.steps import Shape


@dataclasses.dataclass(frozen=True)
class _Kernel:
    block: Outline
    algorithm: Algorithm | None
    schedule: Schedule

    def _core(self, team: Team, to_input: bool = False, to_kernel: bool = False) -> Core:
        problem, schedule = self.block.problem, self.schedule
        team.cycles = planning.least_cycles(problem, convolves=self.block.convolves)
        if self.algorithm:
            kind = Pointwise if Pointwise.applies(problem) else Convolver
            return kind(team, self.algorithm, schedule, to_input, to_kernel)
        if self.block.convolves:
            return depthwise.Depthwise(team, problem, schedule, to_input, to_kernel)
        return Core(team, problem, schedule)

    def _loops(self, team: Team) -> tuple[Loop, Loop]:
        """Those over groups and within a group. Threads share the turns of one of them."""
        return (loop, team.share) if self.schedule.together else (team.share, loop)

    def _array(self, values: Pointer, shape: Shape, *, own: bool = False) -> Array:
        return Array(values, shape, round_up(shape[3], self.block.processor.lanes if own else 1))

    def _saved(self, pointers: Sequence[Pointer]) -> dict[str, Array]:
        pairs = zip(self.block.savings.items(), pointers, strict=False)
        return {name: self._array(values, shape, own=True) for (name, (shape, _)), values in pairs}

    def _by_chain(self, per_argument: Sequence[Any], of_sums: Sequence[Any]) -> list[list[Any]]:
        """One entry for each argument, as those of the front's steps, the pool, and the back's."""
        block = self.block
        steps = [*block.by_step(per_argument)[block.convolves :], *[of_sums] * block.sums]
        front = len(block.epilogue.front.steps)
        back = front + bool(block.epilogue.pool)
        return [steps[:front], [*itertools.chain(*steps[front:back]), None], steps[back:]]


@dataclasses.dataclass(frozen=True)
class Forward(_Kernel):
    """Takes the arguments, then fills the result, any sums, and with `save` what is saved."""

    save: bool

    def __call__(self, team: Team, *pointers: Pointer) -> None:
        block, (bands, group, *_), count = self.block, self.schedule, len(self.block.arguments)
        arguments, (y, *others) = pointers[:count], pointers[count:]
        saved, core = self._saved(others[block.sums :]), self._core(team)
        output = self._array(y, block.epilogue.back.shapes[-1])
        total, (outer, inner) = block.problem.input[0] * bands.count, self._loops(team)
        pitch = round_up(output.shape[3], block.processor.lanes)

        def slots(first: Index) -> Iterator[tuple[Any, Any, Any]]:
            for slot in inner(group):
                for _ in when(total % group == 0 or first + slot < total):
                    yield slot, (first + slot) // bands.count, (first + slot) % bands.count

        for turn in outer(-(-total // group)):
            for slot, image, band in slots(turn * group):
                core.gather(slot, arguments[0], image, band)
            if block.convolves:
                core.multiply(inner, arguments[1], least(group, total - turn * group))
            for slot, image, band in slots(turn * group):
                core.scatter(slot)
                sums = []
                if block.sums:
                    fill(row := others[0] + (image * bands.count + band) * (2 * pitch), 2 * pitch)
                    sums = [row, row + pitch]
                front, (seeds, *_), back = self._by_chain(arguments, sums)
                operands = [
                    Operands(p, p, saved.get(n)) for p, n in ((front, "front"), (back, "back"))
                ]
                where = bands, image, band
                block.epilogue.forward(
                    team.private,
                    core.plane(slot),
                    where,
                    operands,
                    output,
                    saved.get("places"),
                    seeds,
                )


@dataclasses.dataclass(frozen=True)
class Backward(_Kernel):
    """Takes the arguments, the result, what was saved and the results' gradients."""

    wanted: tuple[bool, ...]

    def __call__(self, team: Team, *pointers: Pointer) -> None:
        block, (bands, group, together, parts) = self.block, self.schedule
        given, batch = iter(pointers), block.problem.input[0]
        arguments, (y,), saved, gradients = (
            list(itertools.islice(given, count))
            for count in (len(block.arguments), 1, len(block.savings), 1 + block.sums)
        )
        results: list[Any] = [next(given) if wanted else None for wanted in self.wanted]
        to_input, to_kernel = self.wanted[0], block.convolves and self.wanted[1]
        core, (outer, inner) = self._core(team, to_input, to_kernel), self._loops(team)
        # Each part, or each slot, has sums of its own for the channels' parameters.
        pitch = round_up(block.problem.output[3], block.processor.lanes)
        owners, own = group if together else parts, len(arguments) * pitch
        sums, images = team.shared.take(owners, own), -(-batch // parts)

        for part in outer(parts):
            count = least(images, batch - part * images)
            for first in loop(total := count * bands.count, group):
                slots = functools.partial(self._slots, inner, part * images, first, total)
                for slot, image, band in slots():
                    mine = sums + (slot if together else part) * own
                    for _ in when((first if together else first + slot) < 1):
                        fill(mine, own)
                    totals = [mine + n * pitch if w else None for n, w in enumerate(self.wanted)]
                    operands = arguments, totals, y, self._saved(saved), gradients
                    self._epilogue(team, core.plane(slot), image, band, *operands)
                    if to_kernel:
                        core.gather(slot, arguments[0], image, band)
                    core.gather_gradient(slot)
                if block.convolves:
                    used = least(group, total - first)
                    core.multiply_gradient(inner, arguments[1], used, part, first > 0)
                for slot, image, band in slots() if to_input else ():
                    core.scatter_gradient(slot, results[0], image, band)
        if to_kernel:
            core.finish(results[1])
        numbers = [n for n in range(1 + block.convolves, len(results)) if self.wanted[n]]
        for _ in team.share(1) if numbers else ():
            for n in numbers:
                add_up(results[n], sums + n * pitch, block.arguments[n].shape[0], owners, own)

    def _slots(self, each: Loop, image: Index, first: Index, total: Index) -> Iterator[Any]:
        """A loop over the slot, image and band of a group that is `first` bands after `image`."""
        bands, batch = self.schedule.bands.count, self.block.problem.input[0]
        for slot in each(self.schedule.group):
            for _ in when((number := first + slot) < total):
                if self.schedule.together:  # no two threads may add to one image's gradient
                    yield slot, number % batch, number // batch
                else:
                    yield slot, image + number // bands, number % bands

    def _epilogue(
        self,
        team: Team,
        plane: Plane,
        image: Index,
        band: Index,
        arguments: Sequence[Pointer],
        totals: Sequence[Pointer | None],
        y: Pointer,
        saved: dict[str, Array],
        gradients: Sequence[Pointer],
    ) -> None:
        epilogue, shape = self.block.epilogue, self.block.epilogue.back.shapes[-1]
        of_sums = [gradients[-1] + (image * 2 + n) * shape[3] for n in range(2 * self.block.sums)]
        sources = {
            "input": self._array(arguments[0], self.block.problem.input),
            "output": self._array(y, shape),
        }
        chains = ("front", epilogue.front), ("back", epilogue.back)
        operands = [
            Operands(parameters, added, sources.get(chain.source or "", saved.get(name)))
            for (name, chain), parameters, added in zip(
                chains,
                self._by_chain(arguments, of_sums)[::2],
                self._by_chain(totals, [])[::2],
                strict=True,
            )
        ]
        where, gradient = (self.schedule.bands, image, band), self._array(gradients[0], shape)
        epilogue.backward(team.private, plane, where, operands, gradient, saved.get("places"))
