"""What a run of an experiment is asked for, by its flags or in Python."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deepconv import Recipe, overrides, settings
from experiments.harness.rows import Data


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
    sweep: Sequence[str] = ()
    again: bool = False
    data: Data | None = None
    data_dir: str | None = None
    devices: int | None = None
    per_device: int = 1
    minutes: float | None = None
    shared: bool = False
    began: float = dataclasses.field(default_factory=time.time)
    loaded: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.budget not in ("fast", "paper"):
            raise ValueError(f"budget must be 'fast' or 'paper', got {self.budget!r}")
        for name in ("seeds", "epochs", "limit"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise ValueError(f"{name} must be at least 1, got {count}")
        given = [(f"--{flag}=", text) for flag in ("set", "sweep") for text in getattr(self, flag)]
        given += [("--", f"epochs={self.epochs}")] if self.epochs else []
        for first, later in itertools.combinations(given, 2):
            if f"{overrides.name_of(first[1])}.".startswith(f"{overrides.name_of(later[1])}."):
                raise ValueError(f"{''.join(later)} would undo {''.join(first)}; give one of them")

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
        changes = {
            "trial": self.trial,
            "data": str(getattr(self.data, "__name__", self.data or "")),
        }
        return "-paper" * (self.budget == "paper") + "".join(
            f"-{name}-{settings.digest(change)[:6]}" for name, change in changes.items() if change
        )

    def recipe(self, recipe: Recipe) -> Recipe:
        """A row's recipe, as this run trains it."""
        recipe = functools.reduce(overrides.apply, self.set, recipe)
        return recipe.replace(epochs=self.epochs or recipe.epochs)
