"""A network to train, and what makes two runs the same run."""

import contextlib
import dataclasses
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from deepconv import nets, ops
from deepconv.data import Dataset
from deepconv.model import Model
from deepconv.training import transfer
from deepconv.training.optim import own_optimizer
from deepconv.training.optim.optimizers import Optimizer
from deepconv.training.recipe import Recipe


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """A network to train: its key, its recipe, the folder that lets it resume, and any `start`."""

    key: jax.Array
    recipe: Recipe
    workdir: Path | None = None
    start: Model | None = None

    def __post_init__(self) -> None:
        check_key(self.key)
        if not isinstance(self.recipe, Recipe):
            raise TypeError(f"recipe must be a deepconv.Recipe(net=...), got {self.recipe!r}")
        if not isinstance(self.start, Model | None):
            raise TypeError(f"start must be one model, such as dc.load(...), got {self.start!r}")
        vars(self)["workdir"] = Path(self.workdir).expanduser() if self.workdir else None

    def identity(self, data: Dataset) -> dict[str, Any]:
        """What makes two runs the same run."""
        recipe = self.recipe
        identity = {"recipe": recipe.describe(), "data": data.fingerprint, "key": self.key_words}
        if not (isinstance(recipe.net, nets.Network) and isinstance(recipe.optimizer, Optimizer)):
            identity["code of the module and optax transformation"] = _code_hash(recipe, data)
        if self.start is not None:
            identity["weights to start from"] = transfer.fingerprint(self.start)
        return identity

    @property
    def key_words(self) -> list[int]:
        return jax.random.key_data(self.key).tolist()


def check_key(key: jax.Array) -> None:
    """Raises a TypeError unless `key` is one key, typed or raw."""
    try:
        if jax.random.key_data(key).ndim == 1:
            return
    except (TypeError, ValueError):
        pass
    raise TypeError(f"the first argument must be a key such as jax.random.key(0), got {key!r}")


def _code_hash(recipe: Recipe, data: Dataset) -> str:
    """A hash of what the net and the optimiser compute, for those whose settings hide in code."""

    def compute(key: jax.Array, images: jax.Array, variables: nets.Variables) -> list[Any]:
        results: list[Any] = []
        if not isinstance(recipe.net, nets.Network):
            results += nets.forward(recipe.net, variables, images, train=True, key=key)
        if not isinstance(recipe.optimizer, Optimizer):
            results += own_optimizer.first_step(recipe.optimizer, variables["params"])
        return results

    shape = recipe.net_input_shape(data)
    images = jax.ShapeDtypeStruct((2, *shape), np.float32)
    variables = recipe.net.variable_shapes(shape)
    with _constants_embedded():
        with ops.plain_definitions():  # the same hash on every machine
            traced = jax.jit(compute).trace(jax.random.key(0), images, variables)
        text = traced.lower(lowering_platforms=("cpu",)).as_text()
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@contextlib.contextmanager
def _constants_embedded() -> Iterator[None]:
    """Keeps JAX from making arguments of large constants, which would hide them from the hash."""
    option = "jax_embedded_constants_max_bytes"
    before = jax.config.values[option]
    jax.config.update(option, sys.maxsize)
    try:
        yield
    finally:
        jax.config.update(option, before)
