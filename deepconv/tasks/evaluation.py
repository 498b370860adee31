"""How well a classifier did: each example's label and best guesses."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from deepconv.table import Table
from deepconv.tasks.result import Result

GUESSES_KEPT = 10
CONFIDENCE_BINS = 15


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result):
    """Every example's label and best guesses. All errors are in percent.

    Attributes:
        classes: The names that labels and guesses index.
        labels: (count,).
        guesses: (count, up to 10): the likeliest classes, best first.
        confidences: Their probabilities.
        member_errors: Each member's own error.
        errors_by_size: The error of the first member, of the first two together, and so on.
        member_wrong: (members, count): whether each member's own first guess is wrong.
        measures: For a task of your own, each example's `metrics`, and its "mistakes".
    """

    classes: tuple[str, ...]
    labels: np.ndarray
    guesses: np.ndarray
    confidences: np.ndarray
    member_errors: tuple[float, ...]
    errors_by_size: tuple[float, ...]
    member_wrong: np.ndarray | None = None
    measures: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        def whole(name: str, axis: int = 0) -> np.ndarray:
            return np.concatenate([getattr(part, name) for part in parts], axis)

        def mean(name: str) -> tuple[float, ...]:
            each = [getattr(part, name) for part in parts]
            return tuple(np.average(each, 0, [part.count for part in parts]).tolist())

        return cls(
            parts[0].classes,
            whole("labels"),
            whole("guesses"),
            whole("confidences"),
            member_errors=mean("member_errors"),
            errors_by_size=mean("errors_by_size"),
            member_wrong=whole("member_wrong", 1),
            measures={n: np.concatenate([p.measures[n] for p in parts]) for n in parts[0].measures},
        )

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of examples."""
        return len(self.labels)

    @property
    def wrong(self) -> np.ndarray:
        """Whether each first guess is wrong."""
        return self.guesses[:, 0] != self.labels

    @property
    def by_example(self) -> tuple[np.ndarray, np.ndarray]:
        return self.measures.get("mistakes", self.wrong), np.ones(self.count, np.int64)

    @property
    def metrics(self) -> dict[str, Any]:
        return {name: float(x.mean()) for name, x in self.measures.items() if name != "mistakes"}

    def top_error(self, guesses: int) -> float:
        """The share of examples whose label is not among the first `guesses`, at most 10."""
        if not 1 <= guesses <= GUESSES_KEPT:
            raise ValueError(f"guesses must lie from 1 to {GUESSES_KEPT}, got {guesses}")
        missed = (self.guesses[:, :guesses] != self.labels[:, None]).all(1)
        return 100 * int(missed.sum()) / self.count

    def mistakes(self) -> np.ndarray:
        """The indices of the wrong examples, most confident first."""
        indices = np.flatnonzero(self.wrong)
        return indices[np.argsort(-self.confidences[indices, 0], kind="stable")]

    def confusion(self) -> np.ndarray:
        """Counts, with a row for each label and a column for each guess."""
        counts = np.zeros((len(self.classes),) * 2, np.int32)
        np.add.at(counts, (self.labels, self.guesses[:, 0]), 1)
        return counts

    def rejection(self) -> tuple[np.ndarray, np.ndarray]:
        """The share of examples rejected, least confident first, and the error of the rest."""
        kept = np.arange(self.count, 0, -1)
        wrong = self.wrong[np.argsort(-self.confidences[:, 0], kind="stable")]
        return 100 * (1 - kept / self.count), 100 * wrong.cumsum()[::-1] / kept

    def error_after_rejecting(self, percent: float) -> float:
        """The error once the least confident `percent` of the examples are set aside."""
        if not 0 <= percent < 100:
            raise ValueError(f"percent must be at least 0 and under 100, got {percent}")
        return float(self.rejection()[1][int(self.count * percent / 100)])

    def reliability(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sorts the first guesses into 15 equal ranges of confidence, and leaves out empty ones.

        Returns:
            The number of examples in each, their mean confidence, and the share that is right.
        """
        confidence = self.confidences[:, 0]
        bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
        counts, sure, right = (np.bincount(bins, x) for x in (None, confidence, ~self.wrong))
        filled = counts > 0
        return counts[filled], sure[filled] / counts[filled], right[filled] / counts[filled]

    @property
    def calibration_error(self) -> float:
        """The expected calibration error (ECE), from 0 to 1: the mean gap in `reliability`."""
        counts, confidence, right = self.reliability()
        return float(counts @ np.abs(confidence - right) / self.count)

    def summary(self) -> str:
        if self.measures:
            return super().summary()
        counts = f"{self.wrong.sum():,} of {self.count:,} images"
        return f"{self.error:.2f}% ({counts}){self._interval()}"

    def table(self) -> Table:
        rows = [
            ("Error", self.summary()),
            ("Error after rejecting 1%", f"{self.error_after_rejecting(1):.2f}%"),
            ("Expected calibration error", f"{self.calibration_error:.3f}"),
        ]
        if len(self.classes) > 2:
            rows.insert(1, ("Error with a second guess", f"{self.top_error(2):.2f}%"))
        if len(self.member_errors) > 1:
            rows.append(("Members' errors", ", ".join(f"{e:.2f}%" for e in self.member_errors)))
        return Table(("Measure", "Value"), rows)

    def _headline(self) -> str:
        return f"{self.error:.2f}% error: {self.wrong.sum():,} of {self.count:,}"
