"""A network to train."""

import dataclasses
from pathlib import Path
from typing import Any

import jax

from deepconv.data import Dataset
from deepconv.model import Model
from deepconv.training.recipe import Recipe
from deepconv.training.runs import identity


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
        """The recipe, data, key and any start, as JSON data. A run's folder also knows its code."""
        return identity.describe(self.key_words, self.recipe, data, self.start)

    @property
    def key_words(self) -> list[int]:
        return jax.random.key_data(self.key).tolist()


def check_key(key: jax.Array) -> None:
    """Raises a TypeError unless `key` is one key, typed or raw."""
    try:
        if jax.random.key_data(key).ndim == 1:
            return
    except TypeError, ValueError:
        pass
    raise TypeError(f"the first argument must be a key such as jax.random.key(0), got {key!r}")
