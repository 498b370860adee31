"""Steps in a row, as one function of an input and all their parameters."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from deepconv.backend.lowering import Arrays, FastPath, Shapes, shapes_of
from deepconv.backend.steps import Step, channel_sums


class Applied(NamedTuple):
    """A step with its parameters."""

    step: Step
    parameters: tuple[jax.Array, ...]


def run_plainly(x: jax.Array, applied: Sequence[Applied], *, sums: bool = False) -> Arrays:
    """The definition: the result and, with `sums`, its `channel_sums`."""
    for step, parameters in applied:
        x = step(x, *parameters)
    return [x, channel_sums(x)] if sums else [x]


@dataclasses.dataclass(frozen=True)
class Steps(FastPath):
    """Base class of the fast paths of `run_plainly`.

    Attributes:
        counts: How many parameters each step has.
    """

    steps: tuple[Step, ...]
    counts: tuple[int, ...]
    sums: bool

    @classmethod
    def run(
        cls: type[Self], x: jax.Array, applied: Sequence[Applied], sums: bool, *fields: Any
    ) -> Arrays:
        """As `run_plainly`. `fields` are those that a subclass adds."""
        arguments = [x, *(array for _, parameters in applied for array in parameters)]
        steps, counts = tuple(step for step, _ in applied), tuple(len(p) for _, p in applied)
        return cls(shapes_of(arguments), steps, counts, sums, *fields)(*arguments)

    def by_step(self, arguments: Sequence[Any]) -> list[tuple[Any, ...]]:
        """Something for each argument, as that of each step's parameters."""
        parameters = iter(arguments[1:])
        return [tuple(itertools.islice(parameters, count)) for count in self.counts]

    def plain(self, *arguments: jax.Array) -> Arrays:
        applied = list(map(Applied, self.steps, self.by_step(arguments), strict=True))
        return run_plainly(arguments[0], applied, sums=self.sums)

    def results(self) -> Shapes:
        shape, dtype = self.arguments[0].shape, self.arguments[0].dtype
        for step, parameters in zip(self.steps, self.by_step(self.arguments), strict=True):
            shape = step.output_shape(shape, *(parameter.shape for parameter in parameters))
        sums = jax.ShapeDtypeStruct((shape[0], 2, shape[-1]), jnp.float32)
        return [jax.ShapeDtypeStruct(shape, dtype), *[sums] * self.sums]
