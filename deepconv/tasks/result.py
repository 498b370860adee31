"""What `evaluate` returns, whatever the task."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from deepconv.data import Dataset, Seen
from deepconv.table import Table
from deepconv.tasks.intervals import error_interval


class Result:
    """Base class of every task's result.

    Attributes:
        count: The number of images.
    """

    count: int
    _data: Dataset | None = None
    _trained_on: Seen | None = None

    def of(self, data: Dataset, trained_on: Seen | None = None) -> Self:
        """Notes what was scored, whose groups and copies the interval counts together."""
        if data is not self._data or trained_on is not self._trained_on:
            for derived in "seen", "_units":
                vars(self).pop(derived, None)
        vars(self).update(_data=data, _trained_on=trained_on)
        return self

    @functools.cached_property
    def seen(self) -> np.ndarray:
        """Whether the model is known to have trained on each image, a copy of it, or its group."""
        if self._data is None or self._trained_on is None:
            return np.zeros(self.count, bool)
        return self._trained_on.covers(self._data)

    @property
    def unseen_error(self) -> float | None:
        """The error on the images that are not `seen`; None if all are."""
        return None if self.seen.all() else _percent(*(x[~self.seen] for x in self.by_example))

    @functools.cached_property
    def _units(self) -> np.ndarray | None:
        return None if self._data is None else self._data.units

    def __getstate__(self) -> dict[str, Any]:
        """A pickled result must not carry the scored images along."""
        derived = {"_units": self._units, "seen": self.seen}
        return derived | vars(self) | {"_data": None, "_trained_on": None}

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Result":
        """One result for the images of all `parts` in turn. Its metrics are their means."""
        mistakes, chances = map(np.concatenate, zip(*(p.by_example for p in parts), strict=True))
        shared = [name for name in parts[0].metrics if all(name in p.metrics for p in parts)]
        counts = [part.count for part in parts]
        measures = {name: np.repeat([p.metrics[name] for p in parts], counts) for name in shared}
        return Scores(len(mistakes), mistakes, chances, measures)

    @property
    def by_example(self) -> tuple[np.ndarray, np.ndarray]:
        """Each image's mistakes, and its chances to make one.

        A chance is the image itself, each labelled pixel of a mask, or each object and each peak.
        """
        raise NotImplementedError

    @property
    def error(self) -> float:
        """The mistakes as a percentage of the chances."""
        return _percent(*self.by_example)

    @property
    def error_interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `error`. A group, or an image's copies, count as one."""
        return error_interval(*self.by_example, self._units)

    @property
    def metrics(self) -> dict[str, Any]:
        """Every figure but `error`, by name."""
        return {}

    def summary(self) -> str:
        """The error and the other figures, in one line."""
        others = ", ".join(f"{name} {value:.3f}" for name, value in self.metrics.items())
        images = "1 image" if self.count == 1 else f"{self.count:,} images"
        return f"{self.error:.2f}% in {images}" + f" ({others})" * bool(others) + self._interval()

    def _interval(self) -> str:
        return ", 95% interval {:.2f} to {:.2f}%".format(*self.error_interval)

    def table(self) -> Table:
        """The figures, for people."""
        rows = [(name, f"{value:.3f}") for name, value in self.metrics.items()]
        return Table(
            ("Measure", "Value"), [("Error", f"{self.error:.2f}%{self._interval()}"), *rows]
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'; '.join([self._headline(), *self._overlap()])})"

    def _repr_html_(self) -> str:
        return self.table()._repr_html_() + "".join(f"<p>{line}</p>" for line in self._overlap())

    def _headline(self) -> str:
        return self.summary()

    def _overlap(self) -> list[str]:
        if not (count := int(self.seen.sum())):
            return []
        if (error := self.unseen_error) is None:
            return ["all were seen in training"]
        return [f"{error:.2f}% without the {count:,} seen in training"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scores(Result):
    """The result of a task of your own whose outputs are not class probabilities, or of folds.

    Attributes:
        count: The number of images.
        mistakes: (count,): what the task's `mistakes` gave.
        chances: (count,): the most that it could have given.
        measures: What its `metrics` gave, each of shape (count,).
    """

    count: int
    mistakes: np.ndarray
    chances: np.ndarray
    measures: Mapping[str, np.ndarray]

    @property
    def by_example(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mistakes, self.chances

    @property
    def metrics(self) -> dict[str, Any]:
        return {name: float(values.mean()) for name, values in self.measures.items()}


def _percent(mistakes: np.ndarray, chances: np.ndarray) -> float:
    return 100 * float(mistakes.sum(dtype=np.float64)) / max(int(chances.sum()), 1)
