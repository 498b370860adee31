"""The first step of transfer learning: features that are computed once, and a layer on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tqdm

from deepconv.data import Dataset
from deepconv.model import Model
from deepconv.training.pretrained import backbone
from deepconv.training.pretrained.logistic import Head
from deepconv.training.pretrained.probing import Probe, Split
from deepconv.training.pretrained.store import FEATURES, Arrays, Store

IMAGES_IN_A_FILE = 128


class LastLayer(NamedTuple):
    """A last layer that is fitted to all the images, and its cross-validation.

    Attributes:
        penalty: The strength of its L2 regularisation.
        head: Its weights.
        fold_heads: Those that each fold's training images give.
        probabilities: What those predict for their held-out images, fold after fold.
        learning_curve: As `Probe.learning_curve`.
    """

    penalty: float
    head: Head
    fold_heads: list[Head]
    probabilities: np.ndarray
    learning_curve: dict[int, float]


class Fitter:
    """Fits last layers for an `adapted` model. No step is repeated that the store has kept."""

    def __init__(
        self, model: Model, train: Dataset, balance: float, store: Store, *, progress: bool
    ) -> None:
        self._model, self._train, self._balance = model, train, balance
        self._store, self._progress = store, progress
        self._known: Probe | None = None

    def cross_validated(self, splits: Sequence[Split], *, calibrated: bool) -> LastLayer:
        """The layer whose penalty does best on `splits`."""

        def compute() -> Arrays:
            probe = self._probe()
            penalty = probe.best_penalty(splits, calibrated=calibrated)
            heads, probabilities, curve = [probe.fit(penalty)], np.empty(0), {}
            if splits:
                found = probe.out_of_fold(penalty, splits)
                heads, probabilities = heads + found.heads, found.probabilities
                curve = probe.learning_curve(penalty, splits, self._train.units, found)
            results = {
                "penalty": penalty,
                "probabilities": probabilities,
                "curve": [*curve.items()],
            }
            return results | dict(zip(Head._fields, zip(*heads, strict=True), strict=True))

        kept = self._store.shared("last-layer", compute)
        head, *fold_heads = map(Head, *(kept[name] for name in Head._fields), strict=True)
        curve = {int(count): float(error) for count, error in kept["curve"]}
        return LastLayer(float(kept["penalty"]), head, fold_heads, kept["probabilities"], curve)

    def bagged(self, penalty: float, seed: Sequence[int], member: int) -> Head:
        """A committee member's layer, from its own Bayesian bootstrap of the images."""
        counts = np.random.default_rng([*seed, member]).exponential(size=len(self._train))
        kept = self._store.shared(
            f"last-layer-{member}", lambda: self._probe().fit(penalty, counts)._asdict()
        )
        return Head(**kept)

    def _probe(self) -> Probe:
        if self._known is None:
            prior = backbone.head_of(self._model)
            self._known = Probe(self._features(), self._train.labels, prior, self._balance)
        return self._known

    def _features(self) -> np.ndarray:
        def part(first: int) -> np.ndarray:
            def compute() -> Arrays:
                images = self._train.images[first : first + IMAGES_IN_A_FILE]
                return {"features": backbone.features(self._model, images)}

            found = self._store.kept(f"{FEATURES}-{first}", compute)["features"]
            bar.update(len(found))
            return found

        count, hidden = len(self._train), None if self._progress else True  # None: in logs only
        with tqdm.tqdm(desc="features", total=count, unit=" images", disable=hidden) as bar:
            return np.concatenate([*map(part, range(0, count, IMAGES_IN_A_FILE))])
