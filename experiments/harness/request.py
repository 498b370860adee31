"""What a run of an experiment is asked for, by its flags or in Python."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deepconv import Recipe, overrides, settings


@dataclasses.dataclass(frozen=True)
class Request:
    """Each field is the flag of that name; `flags.py` describes them.

    The last two are the time at which the run began, and the data sets that its rows share.
    """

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
    began: float = dataclasses.field(default_factory=time.time)
    loaded: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        given = [f"--set={override}" for override in self.set]
        given += [f"--epochs={self.epochs}"] if self.epochs else []
        for first, later in itertools.combinations(given, 2):
            inner, outer = (overrides.name_of(f[2:].removeprefix("set=")) for f in (first, later))
            if f"{inner}.".startswith(f"{outer}."):
                raise ValueError(f"{later} would undo {first}; give one of them")

    @property
    def results(self) -> Path:
        return self.workdir / "results.json"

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
