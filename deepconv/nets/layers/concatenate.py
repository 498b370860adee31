"""Parallel branches whose outputs are joined."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp

from deepconv.nets import runner, sequence
from deepconv.nets.layer import Layer, Shape, spell_shape

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class Concatenate(Layer):
    """`CAT(8C1-RELU+8C3p1-RELU)`: gives its input to each branch, and joins their channels.

    Attributes:
        branches: The runs of layers between the plus signs. Their outputs must have one size.
    """

    branches: tuple[tuple[Layer, ...], ...]

    spelling = "CAT({branches})"
    name = "concatenate"

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        outputs = [
            scope.child(branch_name(number))(functools.partial(runner.run_branch, branch), x)
            for number, branch in enumerate(self.branches)
        ]
        return jnp.concatenate(outputs, -1)

    @property
    def inner(self) -> tuple[Layer, ...]:
        return sum(self.branches, ())

    def map_inner(self, change: Callable[[Sequence[Layer]], tuple[Layer, ...]]) -> Layer:
        return dataclasses.replace(self, branches=tuple(map(change, self.branches)))

    def output_shape(self, shape: Shape) -> Shape:
        shapes = [sequence.output_shape(branch, shape) for branch in self.branches]
        if len({each[:-1] for each in shapes}) > 1:
            given = " and ".join(map(spell_shape, shapes))
            raise ValueError(f"its branches must give one size, but give {given}")
        return (*shapes[0][:-1], sum(each[-1] for each in shapes))

    def parameter_count(self, shape: Shape) -> int:
        return sum(layer.parameter_count(before) for layer, before, _ in self._stages(shape))

    def multiplications(self, shape: Shape) -> int:
        return sum(layer.multiplications(before) for layer, before, _ in self._stages(shape))

    def _stages(self, shape: Shape) -> Iterator[sequence.Stage]:
        for branch in self.branches:
            yield from sequence.stages(branch, shape)

    def nonnegative(self, input_nonnegative: bool) -> bool:
        steps = (sequence.with_activations(each, ends_in_output=False) for each in self.branches)
        # A list, so that every branch is checked.
        return all([sequence.nonnegative(each, input_nonnegative) for each in steps])  # noqa: C419

    def __str__(self) -> str:
        return self.spelling.format(branches="+".join(map(sequence.spell, self.branches)))

    @classmethod
    def read(cls, token: str) -> Self | None:
        if not (token[:4].upper() == "CAT(" and token.endswith(")")):
            return None
        return cls(sequence.read_branches(token[4:-1]))


def branch_name(number: int) -> str:
    """What the variables of a branch are filed under."""
    return f"branch{number}"
