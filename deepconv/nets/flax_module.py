"""A user's own Flax module as a `Net`."""

import dataclasses
import inspect
import math
import re
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from deepconv.nets.layer import Shape
from deepconv.nets.net import Linen, Mode, Net

if TYPE_CHECKING:
    import flax.linen as nn


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LinenModule(Net):
    """A Linen module from images to logits. Its own attributes show through, such as `apply`."""

    module: "nn.Module"

    def as_linen(self, mode: Mode) -> Linen:
        accepted = inspect.signature(type(self.module).__call__).parameters
        flags = dict.fromkeys(("train", "training", "is_training"), mode.train)
        flags |= dict.fromkeys(("deterministic", "use_running_average"), not mode.train)
        given = {name: value for name, value in flags.items() if name in accepted}
        return self.module, lambda module, images: module(images, **given)

    def output_shape(self, shape: Shape) -> Shape:
        logits, _ = jax.eval_shape(
            lambda variables, images: self.forward(variables, images, None, Mode(train=False)),
            self.variable_shapes(shape),
            jax.ShapeDtypeStruct((1, *shape), jnp.float32),
        )
        return logits.shape[1:]

    def parameter_count(self, shape: Shape) -> int:
        leaves = jax.tree.leaves(self.variable_shapes(shape)["params"])
        return sum(math.prod(leaf.shape) for leaf in leaves)

    def code(self) -> list[Any]:
        return [self.module]

    def stored(self) -> dict[str, str]:
        return {"module": type(self.module).__name__}

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "module"), name)

    def __eq__(self, other: object) -> bool:
        return self.module == (other.module if isinstance(other, LinenModule) else other)

    def __hash__(self) -> int:
        return hash(type(self.module))  # a module that holds a list has no hash

    def __repr__(self) -> str:
        # A module prints its attributes, some of them with an address that differs between runs.
        return " ".join(re.sub(r" at 0x\w+", "", str(self.module)).split())
