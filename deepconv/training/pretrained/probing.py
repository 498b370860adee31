"""Cross-validates a last layer on stored features: its penalty, its error and a learning curve."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from deepconv.training.pretrained import logistic
from deepconv.training.pretrained.logistic import Head

Split = tuple[np.ndarray, np.ndarray]
"""The indices to train on, and those held out."""

PENALTIES = (1000, 300, 100, 30, 10, 3, 1)
USUAL_PENALTY = 10
"""For data of which nothing can be held out."""
SHARES = (0.25, 0.5)
_ENOUGH_TO_CHOOSE = 1000
_TEMPERATURES = np.geomspace(0.1, 10, 21)


class OutOfFold(NamedTuple):
    """The head of each fold, and what those predict for their held-out images, fold after fold."""

    heads: list[Head]
    probabilities: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Probe:
    """A linear probe: the problem of fitting a last layer.

    Attributes:
        features: (count, features).
        labels: (count,).
        prior: What the penalty pulls the layer towards.
        balance: As in `tasks.Classify`: how far rare classes weigh more.
    """

    features: np.ndarray
    labels: np.ndarray
    prior: Head
    balance: float = 0.0

    def best_penalty(self, splits: Sequence[Split], *, calibrated: bool) -> float:
        """The one with the least held-out cross-entropy, at its best temperature if `calibrated`.

        Of a large set, the first folds are enough to tell.
        """
        from scipy import special

        if not splits:
            return USUAL_PENALTY
        temperatures = _TEMPERATURES if calibrated else [1]
        losses, scored = np.zeros((len(PENALTIES), len(temperatures))), 0
        for rest, held in splits:
            truth, weights = (np.arange(len(held)), self.labels[held]), self._weights(held)
            for row, head in zip(losses, self._heads(rest, PENALTIES), strict=True):
                logits = head.logits(self.features[held])
                row -= [weights @ special.log_softmax(logits / t, 1)[truth] for t in temperatures]
            if (scored := scored + len(held)) >= _ENOUGH_TO_CHOOSE:
                break
        return PENALTIES[losses.min(1).argmin()]

    def fit(self, penalty: float, resampling: np.ndarray | float = 1.0) -> Head:
        """The head for all the examples, each of which counts `resampling` times."""
        return next(self._heads(np.arange(len(self.labels)), [penalty], resampling))

    def out_of_fold(self, penalty: float, splits: Sequence[Split]) -> OutOfFold:
        from scipy import special

        heads = [next(self._heads(rest, [penalty])) for rest, _ in splits]
        pairs = zip(heads, splits, strict=True)
        logits = np.concatenate([head.logits(self.features[held]) for head, (_, held) in pairs])
        return OutOfFold(heads, special.softmax(logits, 1).astype(np.float32))

    def learning_curve(
        self, penalty: float, splits: Sequence[Split], units: np.ndarray, whole: OutOfFold
    ) -> dict[int, float]:
        """The out-of-fold error in percent with a quarter, half and all of the training folds.

        Its keys are the mean numbers of images that were trained on. Each class is thinned alike,
        in the order of its `units`, so that a smaller set also has fewer groups.
        """
        rank = np.random.default_rng(0).permutation(units.max() + 1)[units]
        labels = self.labels[np.concatenate([held for _, held in splits])]
        curve = {}
        for share in (*SHARES, 1):
            parts = [(self._thinned(rest, rank, share), held) for rest, held in splits]
            found = whole if share == 1 else self.out_of_fold(penalty, parts)
            count = round(float(np.mean([len(rest) for rest, _ in parts])))
            curve[count] = 100 * float(np.mean(found.probabilities.argmax(1) != labels))
        return curve

    def _thinned(self, rows: np.ndarray, rank: np.ndarray, share: float) -> np.ndarray:
        rows = rows[np.argsort(rank[rows], kind="stable")]
        classes = (rows[self.labels[rows] == label] for label in np.unique(self.labels[rows]))
        return np.concatenate([own[: max(1, round(share * len(own)))] for own in classes])

    def _heads(
        self, rows: np.ndarray, penalties: Sequence[float], resampling: np.ndarray | float = 1.0
    ) -> Iterator[Head]:
        weights = self._weights(rows) * resampling
        return logistic.fit(self.features[rows], self.labels[rows], weights, penalties, self.prior)

    def _weights(self, rows: np.ndarray) -> np.ndarray:
        weights = np.bincount(self.labels)[self.labels] ** -float(self.balance)
        return weights[rows] / weights.mean()
