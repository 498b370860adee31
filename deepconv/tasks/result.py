"""What `evaluate` returns, whatever the task."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from deepconv.table import Table


class Result:
    """Base class of every task's result.

    Attributes:
        count: The number of images.
    """

    count: int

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
    def metrics(self) -> dict[str, Any]:
        """Every figure but `error`, by name."""
        return {}

    def error_without(self, left_out: np.ndarray) -> float | None:
        """The error once the marked images are left out; None if all are."""
        return None if left_out.all() else _percent(*(each[~left_out] for each in self.by_example))

    def summary(self) -> str:
        """The error and the other figures, in one line."""
        others = ", ".join(f"{name} {value:.3f}" for name, value in self.metrics.items())
        images = "1 image" if self.count == 1 else f"{self.count:,} images"
        return f"{self.error:.2f}% in {images}" + f" ({others})" * bool(others)

    def table(self) -> Table:
        """The figures, for people."""
        rows = [(name, f"{value:.3f}") for name, value in self.metrics.items()]
        return Table(("Measure", "Value"), [("Error", f"{self.error:.2f}%"), *rows])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.summary()})"

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scores(Result):
    """The result of a task of your own whose outputs are not class probabilities.

    Attributes:
        count: The number of images.
        mistakes: (count,): what the task's `mistakes` gave.
        measures: What its `metrics` gave, each of shape (count,).
    """

    count: int
    mistakes: np.ndarray
    measures: Mapping[str, np.ndarray]

    @property
    def by_example(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mistakes, np.ones(self.count, np.int64)

    @property
    def metrics(self) -> dict[str, Any]:
        return {name: float(values.mean()) for name, values in self.measures.items()}


def _percent(mistakes: np.ndarray, chances: np.ndarray) -> float:
    return 100 * float(mistakes.sum(dtype=np.float64)) / max(int(chances.sum()), 1)
