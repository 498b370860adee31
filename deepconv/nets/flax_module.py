"""What a user's Linen and NNX modules have in common as a `Net`."""

import functools
import math
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from deepconv.nets.layer import Shape
from deepconv.nets.net import Cut, LayerName, Mode, Net, Variables

Path = tuple[Any, ...]
"""Where a submodule lies in its module, and its parameters in "params"."""


class Call(NamedTuple):
    """One call of a submodule. `inputs` holds its arguments in order."""

    path: Path
    inputs: tuple[Any, ...]
    output: Any

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))


Visitor = Callable[[Call], Any]
"""Sees each call of a submodule as it ends, and returns the output to go on with."""


def mode_flags(train: bool, among: Container[Any] | None = None) -> dict[str, bool]:
    """The names under which modules take their mode, with their values."""
    flags = dict.fromkeys(("train", "training", "is_training"), train)
    flags |= dict.fromkeys(("deterministic", "use_running_average"), not train)
    return {name: value for name, value in flags.items() if among is None or name in among}


class FlaxModule(Net):
    """Base class of the wrappers. Its layers are the submodules that return one array."""

    def visit(
        self, visitor: Visitor, variables: Variables, images: jax.Array, key: Any, mode: Mode
    ) -> jax.Array:
        """The logits of a pass that `visitor` follows."""
        raise NotImplementedError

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

    def layer_shapes(self, shape: Shape) -> Iterator[tuple[LayerName, Shape]]:
        calls: list[Call] = []
        try:
            jax.eval_shape(
                functools.partial(self._record, calls, key=None, mode=Mode(train=False)),
                self.variable_shapes(shape),
                jax.ShapeDtypeStruct((1, *shape), jnp.float32),
            )
        except Exception:
            yield from ((call.name, call.output.shape[1:]) for call in calls)
            raise
        yield from ((call.name, call.output.shape[1:]) for call in calls)

    def cut(
        self, layer: LayerName, variables: Variables, images: jax.Array, key: Any, mode: Mode
    ) -> Cut:
        calls: list[Call] = []
        self._record(calls, variables, images, key, mode)
        outputs = [call.output for call in calls if call.name == layer]
        if not outputs:
            names = ", ".join(dict.fromkeys(repr(call.name) for call in calls)) or "it calls none"
            raise ValueError(f"layer must be the path of a submodule ({names}), got {layer!r}")

        def rest(x: jax.Array) -> jax.Array:
            # A submodule that is called several times is cut at its last call.
            replacements = [*outputs[:-1], x]

            def replace(call: Call) -> Any:
                return replacements.pop(0) if call.name == layer else call.output

            return self.visit(replace, variables, images, key, mode)

        return outputs[-1], rest

    def last_input(
        self, variables: Variables, images: jax.Array, key: Any, mode: Mode
    ) -> jax.Array:
        from flax import traverse_util

        calls: list[Call] = []
        self._record(calls, variables, images, key, mode)
        owners = {path[:-1] for path in traverse_util.flatten_dict(variables["params"])}
        for call in reversed(calls):
            if call.path in owners and call.inputs:
                return call.inputs[0]
        raise ValueError(f"{self} calls no submodule with weights, so it has no last layer")

    def _record(
        self, calls: list[Call], variables: Variables, images: jax.Array, key: Any, mode: Mode
    ) -> None:
        def record(call: Call) -> Any:
            if isinstance(call.output, jax.Array):
                calls.append(call)
            return call.output

        self.visit(record, variables, images, key, mode)
