"""Frozen layers: variables that neither the gradient nor the optimiser sees."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any

import jax

from deepconv import nets
from deepconv.model import weights
from deepconv.nets import frozen_statistics

Choice = int | tuple[int | str, ...]
"""A count of steps from the start; or indices of steps, and names of variables."""


@dataclasses.dataclass(frozen=True)
class Frozen:
    """Some variables of a net.

    Attributes:
        names: Each one's collection and path, as in "params/conv0/kernel".
    """

    names: frozenset[str]

    def trainable(self, params: Any) -> Any:
        """`params`, with None in place of each frozen one."""
        return jax.tree.map_with_path(
            lambda path, leaf: None if self._holds(path) else leaf, {"params": params}
        )["params"]

    def restored(self, variables: nets.Variables, new: nets.Variables) -> nets.Variables:
        """The collections of `new`, with all that is frozen taken from `variables`."""
        return jax.tree.map_with_path(
            lambda path, old, leaf: old if self._holds(path) else leaf,
            {collection: variables[collection] for collection in new},
            new,
        )

    def using_stored_statistics(self) -> contextlib.AbstractContextManager[None]:
        """A context in which the frozen layers that keep statistics run as in evaluation."""
        kept = (name.split("/") for name in self.names if not name.startswith("params/"))
        return frozen_statistics.evaluating({"/".join(path[1:-1]) for path in kept})

    def _holds(self, path: Any) -> bool:
        return jax.tree_util.keystr(path, simple=True, separator="/") in self.names


def resolve(choice: Choice, net: nets.Net, shape: nets.Shape) -> Frozen:
    """The variables that `Recipe.frozen` stands for, in a net for images of `shape`.

    Raises:
        ValueError: If the net lacks something that `choice` names, or nothing is left to train.
    """
    every = list(weights.named(net.variable_shapes(shape)))
    if isinstance(choice, int):
        choice = tuple(range(len(_step_names(net)))[:choice])
    names: set[str] = set()
    for item in choice:
        if isinstance(item, int):
            names |= _under(_step_name(net, item), every)
        elif found := _under(item, every):
            names |= found
        else:
            known = ", ".join(dict.fromkeys(name.split("/")[1] for name in every))
            raise ValueError(f"frozen names {item!r}, but the net's variables lie under: {known}")
    if all(name in names for name in every if name.startswith("params/")):
        raise ValueError("frozen leaves no weights to train; freeze fewer layers")
    return Frozen(frozenset(names))


def _under(prefix: str, names: Iterable[str]) -> set[str]:
    return {name for name in names if f"{name.partition('/')[2]}/".startswith(f"{prefix}/")}


def _step_names(net: nets.Net) -> list[str]:
    if not isinstance(net, nets.Network):
        raise ValueError(
            "frozen has a number, but a Flax module has no steps to count; name its variables, as"
            ' in frozen=["Conv_0", "backbone/stem"]'
        )
    return [name for name, _ in net.part().named_steps]


def _step_name(net: nets.Net, index: int) -> str:
    try:
        return _step_names(net)[index]
    except IndexError:
        listing = ", ".join(f"{number}: {step}" for number, step in enumerate(net.steps))
        raise ValueError(
            f"frozen has the index {index}, but the net's steps are {listing}"
        ) from None
