"""A dense layer's weight gradient and the optimiser's arithmetic on it, as one kernel.

The gradient is never stored, and the weights' trip to memory overlaps with the multiplications.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from deepconv.backend.cpu.codegen import compiler, elementwise
from deepconv.backend.cpu.codegen.runtime import Team
from deepconv.backend.cpu.codegen.tracing import Index, loop
from deepconv.backend.cpu.codegen.vectors import CACHE_LINE, Pointer
from deepconv.backend.cpu.dense.matmul import Gemm
from deepconv.backend.lowering import Arrays, FastPath, Shapes
from deepconv.backend.steps import Shape

_FIRST_OPERAND = 3


class Operation(NamedTuple):
    """An elementwise primitive, its parameters, and the numbers of the values that it reads."""

    primitive: core.Primitive
    parameters: tuple[tuple[str, Any], ...]
    reads: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Update(FastPath):
    """Takes the layer's input, its output's gradient, an array to wait for, and the operands.

    An operand is float32, and a single number or shaped like the weights. Values are numbered in
    this order: the gradient, the operands, and the result of each operation.

    Attributes:
        outputs: The values that are returned.
        replaces: For each of them, the operand whose memory it may take, or None.
    """

    gemm: Gemm
    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]
    replaces: tuple[int | None, ...]

    needs_cpu = True

    def function(self, *values: jax.Array) -> list[jax.Array]:
        """The outputs, from the gradient and the operands."""
        known = list(values)
        for primitive, parameters, reads in self.operations:
            known.append(primitive.bind(*(known[number] for number in reads), **dict(parameters)))
        return [known[number] for number in self.outputs]

    def plain(self, *arguments: jax.Array) -> Arrays:
        x, g = (array.reshape(self.gemm.depth, -1) for array in arguments[:2])
        gradient = jnp.dot(x.T, g, preferred_element_type=jnp.float32)
        return self.function(gradient, *arguments[_FIRST_OPERAND:])

    def results(self) -> Shapes:
        like = jax.ShapeDtypeStruct((self.gemm.rows, self.gemm.columns), jnp.float32)
        return [like] * len(self.outputs)

    def forward(self, arguments: Arrays, prepared: Arrays, *, save: bool) -> Arrays:
        aliases = {
            _FIRST_OPERAND + old: new for new, old in enumerate(self.replaces) if old is not None
        }
        return compiler.launch(
            _Kernel(self), self.results(), *arguments, input_output_aliases=aliases
        )


@dataclasses.dataclass(frozen=True)
class _Kernel:
    update: Update

    def __call__(self, team: Team, *arrays: Pointer) -> None:
        gemm, (down, across) = self.update.gemm, self.update.gemm.splits
        sums = team.private.take(down.block, across.block)
        for task in gemm.tasks(team):
            for chunk in gemm.chunks(team, task, *arrays[:2]):  # there is only one
                for at, width in across.each_block(task.columns):
                    for row, height in down.each_block(task.rows):
                        corner = (task.top + row) * gemm.columns + (task.left + at)
                        for line in loop(height):
                            self._prefetch(arrays, corner + line * gemm.columns, width)
                        chunk.multiply(sums, across.block, (row, at), (height, width), height)
                        for line in loop(height):
                            gradients = sums + line * across.block
                            self._apply(arrays, corner + line * gemm.columns, width, gradients)

    def _operands(self, arrays: Sequence[Pointer]) -> list[tuple[Pointer, Shape]]:
        shapes = (argument.shape for argument in self.update.arguments)
        return list(zip(arrays, shapes, strict=False))[_FIRST_OPERAND:]

    def _prefetch(self, arrays: Sequence[Pointer], first: Index, width: int) -> None:
        for operand, shape in self._operands(arrays):
            for at in (*range(0, width - 1, CACHE_LINE // 4), width - 1) if shape else ():
                (operand + (first + at)).prefetch(level=1)

    def _apply(
        self, arrays: Sequence[Pointer], first: Index, width: int, gradients: Pointer
    ) -> None:
        """Updates `width` weights. Each is read before it is written, so results may alias."""
        operands, results = self._operands(arrays), arrays[len(self.update.arguments) :]
        for at in range(0, width, self.update.gemm.processor.lanes):
            place, count = first + at, width - at
            values = [(x + place).load(count) if shape else x.broadcast() for x, shape in operands]
            outputs = elementwise.evaluate(self.update.function, gradients[at], *values)
            for result, output in zip(results, outputs, strict=True):
                (result + place).store(output, count)
