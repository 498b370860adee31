"""Whether one model, or one recipe, makes fewer errors than another."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from deepconv.data import Dataset, Seen
from deepconv.model.evaluation import evaluate
from deepconv.model.model import Predictor

CONFIDENCE = 0.95


class Variance(NamedTuple):
    """One source of an error's variance, in squared percent, and its degrees of freedom."""

    value: float
    freedom: float = math.inf


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """How the error of `a` differs from that of `b`.

    Attributes:
        difference: The error of `a` minus that of `b`, in percentage points.
        interval: The 95% confidence interval of the difference.
        p_value: Two-sided, against equal errors. It is under 0.05 when the interval excludes 0.
    """

    difference: float
    interval: tuple[float, float]
    p_value: float

    @classmethod
    def from_variances(cls, difference: float, variances: Sequence[Variance]) -> Self:
        """Student's interval and test, for a difference with these independent sources of noise."""
        from scipy import stats

        variance, freedom = pooled(variances)
        if not variance:
            return cls(difference, (difference, difference), float(not difference))
        noise = stats.t(freedom, scale=math.sqrt(variance))
        margin = float(noise.interval(CONFIDENCE)[1])
        p_value = float(2 * noise.sf(abs(difference)))
        return cls(difference, (difference - margin, difference + margin), p_value)

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"Comparison({self.difference:+.2f} points of error, 95% interval {low:+.2f} to"
            f" {high:+.2f}, p = {self.p_value:.2g})"
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Outcomes:
    """What each seed of a recipe got wrong in each test example.

    Attributes:
        mistakes: (seeds, examples): the number of mistakes.
        chances: (seeds, examples): how many there could have been; 1 for a classifier.
        groups: (examples,): examples that share a number, such as views of one object, count as
            one sample. If None, each example is an independent sample.
    """

    mistakes: np.ndarray
    chances: np.ndarray
    groups: np.ndarray | None = None

    @property
    def errors(self) -> np.ndarray:
        """The error of each seed, in percent."""
        return 100 * self.mistakes.sum(1) / self._totals

    @property
    def _totals(self) -> np.ndarray:
        return np.maximum(self.chances.sum(1), 1)

    def influences(self) -> np.ndarray:
        """(seeds, samples): how far each independent test sample moves each seed's error."""
        moves = (100 * self.mistakes - self.errors[:, None] * self.chances) / self._totals[:, None]
        if self.groups is not None:
            numbers = np.unique(self.groups, return_inverse=True)[1]
            moves = np.stack([np.bincount(numbers, seed) for seed in moves])
        if moves.shape[1] < 2:
            unit = "example" if self.groups is None else "group of examples"
            raise ValueError(f"an interval needs more than one test {unit}; give a larger test set")
        return moves

    def seed_variance(self) -> Variance:
        """What seeds add to the variance of the mean error, beyond that between test examples.

        Seeds that merely err on different examples show in both spreads, and must count once.
        """
        seeds = len(self.mistakes)
        if seeds == 1:
            return Variance(0)
        moves = self.influences()
        between_seeds = float(self.errors.var(ddof=1))
        counted = float(moves.var(0, ddof=1).sum()) * moves.shape[1] / (moves.shape[1] - 1)
        if between_seeds <= counted:
            return Variance(0)
        # The rest is as uncertain as the whole that it was taken from.
        share = 1 - counted / between_seeds
        return Variance(share * between_seeds / seeds, share**2 * (seeds - 1))

    def variances(self, other: "Outcomes | None" = None) -> list[Variance]:
        """The variances of the mean error, or of its difference from that of `other`."""
        moves, sides = self.influences().mean(0), [self]
        if other is not None:
            moves, sides = moves - other.influences().mean(0), [self, other]
        # One imagined disagreement each way (Bonett and Price, 2012) keeps the interval honest
        # where the real ones are few.
        imagined = sum(float(100 / side._totals.mean()) ** 2 for side in sides)
        freedom = len(moves) - 1.0
        if self.groups is not None and (unevenness := float(np.var(moves**2))):
            # Where a few groups hold most mistakes, the variance rests on those few.
            freedom = min(freedom, 2 * len(moves) * float(np.mean(moves**2)) ** 2 / unevenness)
        examples = Variance(len(moves) * float(moves.var(ddof=1)) + imagined, freedom)
        return [examples, *(side.seed_variance() for side in sides)]


def pooled(variances: Sequence[Variance]) -> Variance:
    """Their sum, with Satterthwaite's degrees of freedom."""
    total = sum(value for value, _ in variances)
    uncertainty = sum(value**2 / freedom for value, freedom in variances)
    return Variance(total, total**2 / uncertainty if uncertainty else math.inf)


def compare(
    a: Predictor | Sequence[Predictor],
    b: Predictor | Sequence[Predictor],
    test: Dataset,
    *,
    key: jax.Array | None = None,
    precision: str = "float32",
) -> Comparison:
    """The error of `a` minus that of `b`, with a 95% interval and a p-value.

    The comparison is paired: only examples on which the two differ add to its uncertainty. Where
    `test` has `groups`, each group counts as one sample, as do an image's copies.
    A list of models adds the spread between them, so that the result speaks of their recipe. Two
    single models are compared as they are, and other seeds of their recipes may rank the other way.

    Args:
        a: A model or committee, or a list with one for each seed. It may classify, segment or
            detect.
        b: The same. The two lists may differ in length.
        test: Labelled raw images.
        key: Needed only where inference samples.
        precision: As for `predict`.
    """
    sides = _as_seeds("a", a), _as_seeds("b", b)
    if not isinstance(test, Dataset):
        raise TypeError(f"test must be a deepconv.data.Dataset(images, labels), got {type(test)}")
    if len({model.trained_for.kind for side in sides for model in side}) > 1:
        raise ValueError("the models were trained for different tasks; compare those of one")

    units = test.units if len(np.unique(test.units)) < len(test) else None

    def outcomes(models: Sequence[Predictor]) -> Outcomes:
        pairs = [evaluate(model, test, key=key, precision=precision).by_example for model in models]
        mistakes, chances = map(np.stack, zip(*pairs, strict=True))
        return Outcomes(mistakes, chances, units)

    first, second = map(outcomes, sides)
    record = Seen.joined(model.seen for side in sides for model in side)
    if record and (seen := record.covers(test)).any():
        warnings.warn(
            f"a model was trained on {seen.sum():,} of these {len(test):,} images, or on their"
            " copies or groups, which flatters it; compare on images that none has seen",
            stacklevel=2,
        )
    difference = float(first.errors.mean() - second.errors.mean())
    return Comparison.from_variances(difference, first.variances(second))


def _as_seeds(name: str, side: Predictor | Sequence[Predictor]) -> Sequence[Predictor]:
    models = side if isinstance(side, Sequence) else [side]
    if not all(isinstance(model, Predictor) for model in models):
        raise TypeError(f"{name} must be a model, or a list with one for each seed, got {side!r}")
    if not models:
        raise ValueError(f"{name} is empty; give a model, or a list with one for each seed")
    return models
