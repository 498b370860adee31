"""A convolution and the steps after it, as one kernel forward and one backward."""

import dataclasses
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from deepconv.backend.cpu import depthwise, planning, weights
from deepconv.backend.cpu.codegen import compiler
from deepconv.backend.cpu.epilogue import padded
from deepconv.backend.cpu.outline import Outline
from deepconv.backend.cpu.passes import Backward, Forward
from deepconv.backend.cpu.shapes import Algorithm, Schedule
from deepconv.backend.lowering import Arrays, Shapes

_FLOAT = jnp.dtype("float32")


@dataclasses.dataclass(frozen=True)
class Block(Outline):
    """Plans the kernels and calls them.

    Attributes:
        prepared: Whether the weights are transformed once for many calls.
    """

    prepared: bool = False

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
            Forward(self, algorithm, schedule, save),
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
            Backward(self, algorithm, schedule, tuple(wanted)),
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
