"""What a run of an experiment is asked for, by its flags or in Python."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from pathlib import Path

from deepconv import Recipe, overrides, settings


@dataclasses.dataclass(frozen=True)
class Request:
    """Each field is the flag of that name; `flags.py` describes them."""

    workdir: Path
    budget: str = "fast"
    seeds: int = 1
    epochs: int | None = None
    limit: int | None = None
    validate: bool = False
    set: Sequence[str] = ()
    data: str | None = None
    data_dir: str | None = None
    devices: int | None = None
    per_device: int = 1
    minutes: float | None = None
    shared: bool = False
    command: str = ""
    began: float = dataclasses.field(default_factory=time.time)

    @property
    def deadline(self) -> float | None:
        return None if self.minutes is None else self.began + 60 * self.minutes

    @property
    def trial(self) -> str:
        """The flags that change what a row measures. A run with any is kept apart from the row."""
        flags = [f"--{name}={n}" for name in ("epochs", "limit") if (n := getattr(self, name))]
        return " ".join(flags + ["--validate"] * self.validate + [f"--set={s}" for s in self.set])

    @property
    def suffix(self) -> str:
        """Keeps the figures of a trial, of other data or another budget from replacing a row's."""
        changes = {"trial": self.trial, "data": self.data}
        return "-paper" * (self.budget == "paper") + "".join(
            f"-{name}-{settings.digest(change)[:6]}" for name, change in changes.items() if change
        )

    def recipe(self, recipe: Recipe) -> Recipe:
        """A row's recipe, as this run trains it."""
        recipe = functools.reduce(overrides.apply, self.set, recipe)
        return recipe.replace(epochs=self.epochs or recipe.epochs)
