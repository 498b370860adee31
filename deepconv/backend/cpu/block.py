"""A convolution and the steps after it, as one kernel forward and one backward."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from deepconv.backend.cpu import compiler, depthwise, planning, weights
from deepconv.backend.cpu.convolution import Convolver
from deepconv.backend.cpu.core import Core, Loop, Plane, add_up
from deepconv.backend.cpu.epilogue import Array, Chain, Epilogue, Operands, padded
from deepconv.backend.cpu.pixels import Sums
from deepconv.backend.cpu.processor import Processor
from deepconv.backend.cpu.runtime import Team
from deepconv.backend.cpu.shapes import Algorithm, Problem, Schedule
from deepconv.backend.cpu.tracing import Index, least, loop, when
from deepconv.backend.cpu.vectors import Pointer, fill, round_up
from deepconv.backend.lowering import Arrays, Shapes
from deepconv.backend.sequence import Steps
from deepconv.backend.steps import Convolution, Pooling, Product, Shape

_FLOAT = jnp.dtype("float32")


@dataclasses.dataclass(frozen=True)
class Block(Steps):
    """Perhaps a convolution or a dense layer, then pixel steps with at most one pool among them.

    Attributes:
        prepared: Whether the weights are transformed once for many calls.
    """

    processor: Processor
    prepared: bool = False

    @functools.cached_property
    def convolves(self) -> bool:
        return bool(self.steps) and isinstance(self.steps[0], Convolution | Product)

    @functools.cached_property
    def problem(self) -> Problem:
        """Without a convolution, that which changes nothing."""
        x, shape = self.arguments[0], self.arguments[0].shape
        shape = shape if len(shape) == 4 else (math.prod(shape[:-1]), 1, 1, shape[-1])
        kernel = self.arguments[1].shape if self.convolves else (shape[3], shape[3])
        step = next((s for s in self.steps if isinstance(s, Convolution)), Convolution())
        pool = next(((s.window, s.stride) for s in self.steps if isinstance(s, Pooling)), ())
        return Problem(shape, (1, 1, *kernel)[-4:], step, str(x.dtype), self.processor, *pool)

    @functools.cached_property
    def epilogue(self) -> Epilogue:
        steps = (*self.steps[self.convolves :], *[Sums()] * self.sums)
        shape, first = self.problem.output, not self.convolves
        for at, pool in enumerate(steps):
            if isinstance(pool, Pooling):
                front = Chain(steps[:at], shape, first, needed=not (pool.picks or pool.affine))
                pooled = pool.output_shape(front.shapes[-1])
                return Epilogue(front, pool, Chain(steps[at + 1 :], pooled, last=True))
        return Epilogue(Chain((), shape), None, Chain(steps, shape, first, last=True))

    @functools.cached_property
    def savings(self) -> dict[str, tuple[Shape, Any]]:
        """The shape and type of what is saved, by name: "front", "back" and "places"."""
        e, saved = self.epilogue, {}
        for name, chain in ("front", e.front), ("back", e.back):
            if chain.source == "saved":
                saved[name] = chain.shapes[chain.kept or 0], self.arguments[0].dtype
        return saved | ({"places": (e.back.shape, jnp.uint8)} if e.pool and e.pool.picks else {})

    def plan(self, passes: int) -> tuple[Algorithm | None, Schedule]:
        if self.convolves and not depthwise.applies(self.problem):
            return planning.choose(
                self.problem, passes=passes, prepared=self.prepared and not passes
            )
        return None, planning.without_products(self.problem)

    def saved(self) -> Shapes:
        lanes = self.processor.lanes
        return [jax.ShapeDtypeStruct(padded(s, lanes), dtype) for s, dtype in self.savings.values()]

    def prepare(self, *arguments: jax.Array) -> Arrays:
        algorithm, _ = self.plan(0)
        return (
            [weights.packed(arguments[1].reshape(self.problem.kernel), algorithm)]
            if algorithm
            else []
        )

    def forward(self, arguments: Arrays, prepared: Arrays, *, save: bool) -> Arrays:
        algorithm, schedule = self.plan(0)
        y, *_ = self.results()
        rows = (y.shape[0], schedule.bands.count, 2, y.shape[-1])
        sums = [jax.ShapeDtypeStruct(padded(rows, self.processor.lanes), _FLOAT)] * self.sums
        results = compiler.launch(
            _Forward(self, algorithm, schedule, save),
            [y, *sums, *(self.saved() if save else [])],
            arguments[0],
            *prepared,
            *arguments[1 + len(prepared) :],
        )
        if self.sums:
            results[1] = results[1].sum(1)[..., : y.shape[-1]]
        return results

    def backward(
        self, wanted: Sequence[bool], arguments: Arrays, kept: Arrays, gradients: Arrays
    ) -> Arrays:
        to_kernel = self.convolves and wanted[1]
        algorithm, schedule = self.plan(max(1, wanted[0] + to_kernel))
        arguments, shapes = list(arguments), list(self.arguments)
        if algorithm:

            def arranged(kernel: jax.Array) -> jax.Array:
                return weights.arranged(kernel.reshape(self.problem.kernel), algorithm)

            shapes[1] = jax.eval_shape(arranged, shapes[1])
            if wanted[0]:
                kernel = arguments[1].reshape(self.problem.kernel)
                arguments[1] = weights.packed(kernel, algorithm, transpose=True)
        # An array that the kernel is not given can be freed earlier.
        y = kept[0] if self.epilogue.back.source == "output" else gradients[0]
        found = compiler.launch(
            _Backward(self, algorithm, schedule, tuple(wanted)),
            list(itertools.compress(shapes, wanted)),
            *arguments,
            y,
            *kept[len(gradients) :],
            *gradients,
        )
        if algorithm and to_kernel:
            (found[wanted[0]],) = jax.linear_transpose(arranged, self.arguments[1])(
                found[wanted[0]]
            )
        return found


@dataclasses.dataclass(frozen=True)
class _Kernel:
    block: Block
    algorithm: Algorithm | None
    schedule: Schedule

    def _core(self, team: Team, to_input: bool = False, to_kernel: bool = False) -> Core:
        problem, schedule = self.block.problem, self.schedule
        team.cycles = planning.least_cycles(problem, convolves=self.block.convolves)
        if self.algorithm:
            return Convolver(team, self.algorithm, schedule, to_input, to_kernel)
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
class _Forward(_Kernel):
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
                core.stage.load(arguments[0], image, band)
                core.gather(slot)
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
class _Backward(_Kernel):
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

                def slots(
                    part: Any = part, first: Any = first, total: Any = total
                ) -> Iterator[Any]:
                    for slot in inner(group):
                        for _ in when((number := first + slot) < total):
                            if together:
                                yield slot, number % batch, number // batch
                            else:
                                yield (
                                    slot,
                                    part * images + number // bands.count,
                                    number % bands.count,
                                )

                for slot, image, band in slots():
                    mine = sums + (slot if together else part) * own
                    for _ in when((first if together else first + slot) < 1):
                        fill(mine, own)
                    totals = [mine + n * pitch if w else None for n, w in enumerate(self.wanted)]
                    operands = arguments, totals, y, self._saved(saved), gradients
                    self._epilogue(team, core.plane(slot), image, band, *operands)
                    if to_kernel:
                        core.stage.load(arguments[0], image, band)
                        core.gather(slot)
                    core.gather_gradient(slot)
                if block.convolves:
                    used = least(group, total - first)
                    core.multiply_gradient(inner, arguments[1], used, part, first > 0)
                for slot, image, band in slots() if to_input else ():
                    core.scatter_gradient(slot)
                    core.stage.unload(results[0], image, band)
        if to_kernel:
            core.finish(results[1])
        numbers = [n for n in range(1 + block.convolves, len(results)) if self.wanted[n]]
        for _ in team.share(1) if numbers else ():
            for n in numbers:
                add_up(results[n], sums + n * pitch, block.arguments[n].shape[0], owners, own)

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
