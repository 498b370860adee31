"""A user's own Flax NNX module as a `Net`. Importing this imports NNX."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from deepconv.nets import frozen_statistics
from deepconv.nets.flax_module import Call, FlaxModule, Visitor, mode_flags
from deepconv.nets.initializers import Init
from deepconv.nets.net import Mode, Variables
from deepconv.signatures import signature_of

_COLLECTIONS: dict[str, Any] = {
    "params": nnx.Param,
    "batch_stats": nnx.BatchStat,
    "state": nnx.Not(nnx.Any(nnx.Param, nnx.BatchStat, nnx.RngState)),
}


class NnxModule(FlaxModule):
    """An NNX module from images to logits, as it was when it was given.

    Every pass runs a new copy. Random streams are not among the variables: a pass seeds them from
    its key.

    Args:
        source: A module, whose weights are the initial ones; or a function of `rngs` that builds
            one, and so samples them from the key of each run.
    """

    def __init__(self, source: nnx.Module | Callable[..., nnx.Module]) -> None:
        self._build = None if isinstance(source, nnx.Module) else source
        module = self._build(rngs=nnx.Rngs(0)) if self._build else source
        if not isinstance(module, nnx.Module):
            raise TypeError(f"{source!r} must return an NNX module, got {module!r}")
        self._class = type(module)
        self._graph, state = nnx.split(module)
        self._state = jax.tree.map(jnp.array, state)  # a copy, which no later update reaches

    def initialize(self, key: jax.Array, sample: jax.Array, initializer: Init) -> Variables:
        state = nnx.state(self._build(rngs=nnx.Rngs(key))) if self._build else self._state
        return {"params": {}} | jax.tree.map(jnp.array, _variables(state))

    def forward(
        self, variables: Variables, images: jax.Array, key: jax.Array | None, mode: Mode
    ) -> tuple[jax.Array, Variables]:
        module = self._copy(variables)
        for path, part in list(nnx.iter_modules(module)):
            if path and callable(part) and frozen_statistics.is_held(path):
                object.__setattr__(part, "__class__", _evaluating(type(part)))
        logits = _run(module, images, key, mode)
        if not mode.train:
            return logits, {}
        # What the pass added to the module, by `sow` for example, is left out.
        known = {path for path, _ in nnx.to_flat_state(self._state)}
        changed = _variables(nnx.state(module, lambda path, _: path in known))
        return logits, {name: tree for name, tree in changed.items() if name != "params"}

    def visit(
        self, visitor: Visitor, variables: Variables, images: jax.Array, key: Any, mode: Mode
    ) -> jax.Array:
        def report(path: tuple[Any, ...], inputs: tuple[Any, ...], output: Any) -> Any:
            return visitor(Call(path, inputs, output))

        module = self._copy(variables)
        for path, part in list(nnx.iter_modules(module)):
            if path and callable(part):
                object.__setattr__(part, "__class__", _reporting(type(part)))
                part._report_call = functools.partial(report, path)  # type: ignore[attr-defined]
        return _run(module, images, key, mode)

    def trained_module(self, variables: Variables) -> nnx.Module:
        module = self._copy(jax.tree.map(jnp.array, variables))
        _set_mode(module, train=False)
        return module

    def code(self) -> list[Any]:
        """The classes in the module, and the functions and other objects among its attributes."""
        found = {}
        for path, node in nnx.iter_graph(self._copy({})):
            part = type(node) if isinstance(node, nnx.Pytree | nnx.Variable) else node
            is_data = isinstance(part, jax.Array | int | float | str | tuple | list | dict | None)
            if not is_data and not (path and str(path[-1]).startswith("_pytree__")):
                found[id(part)] = part
        return list(found.values())

    def stored(self) -> dict[str, str]:
        return {"module": self._class.__name__}

    def _copy(self, variables: Variables) -> nnx.Module:
        state = jax.tree.map(lambda array: array, self._state)
        for collection in variables.values():
            nnx.replace_by_pure_dict(state, collection)
        return nnx.merge(self._graph, state)

    @functools.cached_property
    def _weights_hash(self) -> str:
        hasher = hashlib.sha256()
        for leaf in jax.tree.leaves(_variables(self._state)):
            hasher.update(np.asarray(leaf).tobytes())
        return hasher.hexdigest()[:12]

    def __repr__(self) -> str:
        """Part of a run's identity, so it tells apart the weights that a run starts from."""
        start = "new weights" if self._build else f"weights {self._weights_hash}"
        return f"{self._class.__name__}(NNX, from {start})"


def call_in_mode(
    train: bool, method: str | Callable[..., Any], module: nnx.Module, *args: Any, **kwargs: Any
) -> Any:
    """Switches `module` to training or evaluation, and calls one of its methods."""
    _set_mode(module, train)
    function = getattr(type(module), method) if isinstance(method, str) else method
    unfilled = list(signature_of(function).parameters)[1 + len(args) :]
    return function(module, *args, **mode_flags(train, unfilled) | kwargs)


def _set_mode(module: nnx.Module, train: bool) -> None:
    """As `module.train()` or `module.eval()`, which know only the attributes of Flax's layers."""
    for _, part in nnx.iter_modules(module):
        for name in ("train", "training", "is_training"):
            if isinstance(vars(part).get(name), bool):
                setattr(part, name, train)
    (type(module).train if train else type(module).eval)(module)


def _run(module: nnx.Module, images: jax.Array, key: jax.Array | None, mode: Mode) -> jax.Array:
    streams = [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.RngStream)]
    takes_rngs = "rngs" in signature_of(type(module).__call__).parameters
    if key is None:
        if mode.train and (streams or takes_rngs):
            raise ValueError(f"{type(module).__name__} has random streams; pass key= in training")
        with jax.ensure_compile_time_eval():  # so that an exported graph makes no keys
            rngs = nnx.Rngs(0)
    else:
        rngs = nnx.Rngs(key if jnp.ndim(key) == 0 else jax.random.wrap_key_data(key))
        for stream in streams:  # `nnx.reseed` needs each stream's name
            stream.key.set_value(jax.random.split(rngs(), stream.key.shape))
            stream.count.set_value(jnp.zeros(stream.key.shape, jnp.uint32))
    given = {"rngs": rngs} if takes_rngs else {}
    return call_in_mode(mode.train, "__call__", module, images, **given)


def _variables(state: nnx.State) -> Variables:
    """The collections that hold anything, as nested dictionaries."""
    states = {name: nnx.filter_state(state, kind) for name, kind in _COLLECTIONS.items()}
    return {name: nnx.to_pure_dict(part) for name, part in states.items() if part}


@functools.cache
def _evaluating(kind: Any) -> type:
    """A subclass that runs as in evaluation, whatever its parent asks for."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        _set_mode(self, train=False)
        return frozen_statistics.call_evaluating(kind.__call__.__get__(self), kind, args, kwargs)

    return type(kind)(kind.__name__, (kind,), {"__call__": call})


@functools.cache
def _reporting(kind: Any) -> type:
    """A subclass that reports its calls: NNX can record them, but not replace their outputs."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        output = kind.__call__(self, *args, **kwargs)
        return self._report_call((*args, *kwargs.values()), output)

    return type(kind)(kind.__name__, (kind,), {"__call__": call})
