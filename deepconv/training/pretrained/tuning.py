"""The second step of transfer learning: fine-tuning, kept only where held-out images gain by it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from deepconv.data import Dataset
from deepconv.model import Model
from deepconv.training.distributed.devices import Devices
from deepconv.training.fit import fit_committee
from deepconv.training.presets import fine_tuning
from deepconv.training.pretrained import backbone
from deepconv.training.pretrained.last_layer import LastLayer
from deepconv.training.pretrained.probing import Split
from deepconv.training.pretrained.store import Store
from deepconv.training.recipe import Recipe

FEWEST_MISTAKES = 8
"""With fewer in a fold, a gain could hardly be told from luck."""


class Tuned(NamedTuple):
    """What came of fine-tuning.

    Attributes:
        account: In words.
        nets: Those that are kept, if any are.
        splits: The folds that they were trained for.
        probabilities: What they predict for those folds' held-out images.
    """

    account: str
    nets: Sequence[Model] = ()
    splits: Sequence[Split] = ()
    probabilities: np.ndarray = np.empty(0)


def is_gain(wrong_before: np.ndarray, wrong_after: np.ndarray) -> bool:
    """Whether the mistakes fell by more than the standard error of that paired difference."""
    mended, broken = np.sum(wrong_before & ~wrong_after), np.sum(wrong_after & ~wrong_before)
    return bool(mended - broken > math.sqrt(mended + broken))


@dataclasses.dataclass(frozen=True, eq=False)
class Tuner:
    """Fine-tunes an `adapted` model, with one of `recipes` for each member of a committee."""

    key: jax.Array
    recipes: Sequence[Recipe]
    model: Model
    train: Dataset
    store: Store
    devices: Devices
    progress: bool

    def where_it_helps(
        self, layer: LastLayer, splits: Sequence[Split], *, wanted: bool | None, every_fold: bool
    ) -> Tuned:
        """Tries the first fold, if that is `wanted`; or, for None, if it is worth the time."""
        if wanted is False:
            return Tuned("not tried, as asked")
        if not splits:
            return Tuned("not tried, since no images can be held out to judge it")
        rest, held = splits[0]
        labels = self.train.labels[held]
        before = layer.probabilities[: len(held)].argmax(1) != labels
        mistakes = f"{before.sum():,} of {len(held):,} held-out images"
        if not wanted and before.sum() < FEWEST_MISTAKES:
            return Tuned(f"not tried, since the last layer gets {mistakes} wrong")
        if not wanted and not fine_tuning.is_affordable(self.model, len(rest)):
            return Tuned("not tried, since it would take long; give the epochs to try it")
        # A net that was dropped leaves only its predictions, which spare a second trial.
        nets: tuple[Model, ...] = ()
        probabilities = self.store.earlier(self._predictions(0)).get("probabilities")
        if probabilities is None or is_gain(before, probabilities.argmax(1) != labels):
            nets, probabilities = self._fold(0, layer, splits)
        after = probabilities.argmax(1) != labels
        figures = f"the last layer alone gets {mistakes} wrong, and fine-tuning {after.sum():,}"
        if not is_gain(before, after):
            self.store.discard("fold-0")
            return Tuned(f"dropped for want of a clear gain: {figures}")
        splits = splits if every_fold else splits[:1]
        for number in range(1, len(splits)):
            more, theirs = self._fold(number, layer, splits)
            nets, probabilities = nets + more, np.concatenate([probabilities, theirs])
        return Tuned(f"kept: {figures}", nets, splits, probabilities)

    def _fold(
        self, number: int, layer: LastLayer, splits: Sequence[Split]
    ) -> tuple[tuple[Model, ...], np.ndarray]:
        """A fold's nets, which start from its own last layer, and their held-out predictions."""
        rest, held = map(self.train.take, splits[number])
        key = jax.random.fold_in(self.key, number)
        nets = fit_committee(
            key,
            self.recipes,
            rest,
            start=backbone.with_head(self.model, layer.fold_heads[number]),
            workdir=self.store.path(f"fold-{number}"),
            devices=self.devices,
            progress=self.progress,
        )
        kept = self.store.shared(
            self._predictions(number),
            lambda: {"probabilities": nets.predict(held.images, key=key)},
        )
        return nets.members, kept["probabilities"]

    def _predictions(self, number: int) -> str:
        return f"fold-{number}-of-{len(self.recipes)}-nets"
