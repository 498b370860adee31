"""What a record shows about its recipe's error, and how two records compare."""

import dataclasses
import math
from typing import Self

import numpy as np

from deepconv.model.comparison import Comparison, Outcomes, Variance
from experiments.harness import examples
from experiments.harness.records import Record


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """The measured errors of one recipe, in percent.

    Attributes:
        errors: Of each seed.
        test_size: The number of test examples.
        outcomes: Each example's result, where the record kept it.
        test_hash: The fingerprint of those examples.
        published_spread: The standard deviation over the publication's runs, or 0.
        averaged: How many nets' errors each of `errors` is the mean of.
    """

    errors: np.ndarray
    test_size: int
    outcomes: Outcomes | None = None
    test_hash: str | None = None
    published_spread: float = 0
    averaged: int = 1

    @classmethod
    def of(cls, record: Record, published_spread: float | None = None) -> Self:
        packed, count = record.get("examples"), record["data"]["test_size"]
        return cls(
            np.array(record["test_errors"]),
            count,
            outcomes=examples.outcomes(packed, count) if packed else None,
            test_hash=packed["test_hash"] if packed else None,
            published_spread=published_spread or 0,
        )

    @classmethod
    def of_member(cls, record: Record, which: str) -> Self:
        """Of the "mean" member of a committee, or of each seed's "best" on the test set."""
        whole, errors = cls.of(record), np.array(record["metrics"]["member_errors"])
        seeds, members = errors.shape
        weights = np.eye(members)[errors.argmin(1)]
        if which == "mean":
            weights = np.full((seeds, members), 1 / members)
        outcomes = whole.outcomes
        if outcomes:
            wrong = examples.member_wrong(record["examples"], whole.test_size)
            outcomes = dataclasses.replace(outcomes, mistakes=(weights[..., None] * wrong).sum(1))
        averaged = members if which == "mean" else 1
        return dataclasses.replace(
            whole, errors=(weights * errors).sum(1), outcomes=outcomes, averaged=averaged
        )

    @property
    def error(self) -> float:
        """The mean over the seeds."""
        return float(self.errors.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Where the recipe's mean error lies, with 95% confidence."""
        variances = [*self._variances(), self._unseen_seeds()]
        low, high = Comparison.from_variances(self.error, variances).interval
        return max(0, low), min(100, high)

    def pairs_with(self, other: "Evidence") -> bool:
        """Whether both kept their results on the same examples."""
        return self.test_hash is not None and self.test_hash == other.test_hash

    def compare(self, other: "Evidence") -> Comparison:
        """As `deepconv.compare`, but a lone seed stands for its recipe, and pairing is optional."""
        if self.outcomes and self.pairs_with(other):
            variances = self.outcomes.variances(other.outcomes)
        else:
            variances = self._variances() + other._variances()
        variances += [self._unseen_seeds(), other._unseen_seeds()]
        return Comparison.from_variances(self.error - other.error, variances)

    def _variances(self) -> list[Variance]:
        if self.outcomes:
            return self.outcomes.variances()
        seeds = len(self.errors)
        spread = [Variance(float(self.errors.var(ddof=1)) / seeds, seeds - 1)] if seeds > 1 else []
        return [Variance(self._binomial_error() ** 2), *spread]

    def _unseen_seeds(self) -> Variance:
        """One seed shows no spread, so it is given the one that seeds commonly have."""
        if len(self.errors) > 1:
            return Variance(0)
        return Variance(max(self._binomial_error(), self.published_spread) ** 2 / self.averaged)

    def _binomial_error(self) -> float:
        # With one more mistake and one more success, so that no mistakes is no certainty.
        share = (self.error / 100 * self.test_size + 1) / (self.test_size + 2)
        return 100 * math.sqrt(share * (1 - share) / self.test_size)


def cells(comparison: Comparison) -> tuple[str, str, str]:
    """The difference, its interval and its p-value, for a table."""
    low, high = comparison.interval
    p_value = f"{comparison.p_value:.3f}" if comparison.p_value >= 0.001 else "< 0.001"
    return f"{comparison.difference:+.2f}", f"{low:+.2f} to {high:+.2f}", p_value
