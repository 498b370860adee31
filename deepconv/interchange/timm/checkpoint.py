"""Turns the arrays of a PyTorch checkpoint into layers with their variables."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from deepconv import nets
from deepconv.nets import runner
from deepconv.nets.layers.residual import SHORTCUT

_SETTLED_STEPS = 1000
"""Batch normalisation forgets its statistics in the first steps, unless it has taken many."""


class Trained(NamedTuple):
    """A layer, and its share of the two collections of variables."""

    layer: nets.Layer
    params: Mapping[str, Any] = {}
    state: Mapping[str, Any] = {}


class Checkpoint:
    """A `state_dict`. Each method takes out the arrays of the PyTorch module that it is given."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.unread = {n: x for n, x in arrays.items() if not n.endswith(".num_batches_tracked")}

    def has(self, module: str) -> bool:
        return any(name.startswith(f"{module}.") for name in self.unread)

    def numbered(self, module: str) -> list[str]:
        """The modules in a `Sequential`."""
        return list(itertools.takewhile(self.has, (f"{module}.{n}" for n in itertools.count())))

    def conv(
        self, module: str, *, stride: int = 1, padded: bool = True, inputs: int | None = None
    ) -> Trained:
        """A `Conv2d`, or a `Linear` on each pixel. One with groups needs its number of `inputs`."""
        weight = self._take(f"{module}.weight")
        weight = weight if weight.ndim == 4 else weight[:, :, None, None]
        params = {"kernel": np.ascontiguousarray(weight.transpose(2, 3, 1, 0))}
        if self.has(module):
            params["bias"] = self._take(f"{module}.bias")
        outputs, read, size, _ = weight.shape
        padding, groups = size // 2 if padded else 0, (inputs or read) // read
        return Trained(
            nets.Conv(outputs, size, stride, padding, groups, bias="bias" in params), params
        )

    def channels(self, module: str) -> int:
        """The output channels of a module that is still to be taken."""
        return len(self.unread[f"{module}.weight"])

    def dense(self, module: str) -> Trained:
        kernel, bias = self._take(f"{module}.weight").T.copy(), self._take(f"{module}.bias")
        return Trained(nets.Dense(len(bias)), {"kernel": kernel, "bias": bias})

    def batch_norm(self, module: str) -> Trained:
        state = {
            "mean": self._take(f"{module}.running_mean"),
            "variance": self._take(f"{module}.running_var"),
            "steps": np.array(_SETTLED_STEPS, np.float32),
        }
        return Trained(nets.BatchNorm(), self._gain_and_bias(module), state)

    def layer_norm(self, module: str) -> Trained:
        return Trained(nets.LayerNorm(), self._gain_and_bias(module))

    def layer_scale(self, module: str) -> Trained:
        return Trained(nets.LayerScale(), {"gain": self._take(f"{module}.gamma")})

    def _gain_and_bias(self, module: str) -> dict[str, np.ndarray]:
        return {"gain": self._take(f"{module}.weight"), "bias": self._take(f"{module}.bias")}

    def _take(self, name: str) -> np.ndarray:
        return self.unread.pop(name).astype(np.float32, copy=False)


def residual(branch: Sequence[Trained], shortcut: Sequence[Trained] = ()) -> Trained:
    """The block that adds the two."""
    own, projection = (variables(path, ends_in_output=False) for path in (branch, shortcut))
    for collection, arrays in projection.items():
        own.setdefault(collection, {})[SHORTCUT] = arrays
    return Trained(nets.Residual(layers(branch), shortcut=layers(shortcut)), **own)


def layers(steps: Sequence[Trained]) -> tuple[nets.Layer, ...]:
    return tuple(step.layer for step in steps)


def variables(steps: Sequence[Trained], *, ends_in_output: bool) -> nets.Variables:
    """The variables of `steps`, under the names that a network gives its layers."""
    named = runner.with_names(layers(steps), ends_in_output=ends_in_output)
    collections: nets.Variables = {}
    for (name, _), step in zip(named, steps, strict=True):
        for collection, arrays in ("params", step.params), ("state", step.state):
            if arrays:
                collections.setdefault(collection, {})[name] = arrays
    return collections
