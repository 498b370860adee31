"""Calibrates a classifier's confidences on images that it was not trained on."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np

from deepconv.data import Dataset
from deepconv.data.annotations import palettes
from deepconv.model import temperature
from deepconv.model.model import Predictor

FEWEST_IMAGES, FEWEST_GROUPS = 50, 5
"""With fewer, the temperature would be mostly noise."""


def calibrate[P: Predictor](model: P, held_out: Dataset, *, key: jax.Array | None = None) -> P:
    """The same classifier, with confidences that match how often it is right on `held_out`.

    No label changes. The result's `temperature` is saved with it, and is inside its ONNX file.

    Args:
        model: A `Model` or a `Committee`.
        held_out: At least 50 labelled images that neither trained it nor will test it.
        key: Needed only where inference samples.
    """
    return model.with_temperature(best_temperature([(model, held_out)], key=key))


def obstacle(model: Predictor, held_out: Sequence[Dataset]) -> str | None:
    """Why `model` cannot be calibrated on these sets together, if it cannot."""
    if model.trained_for.kind != "classify":
        return "only a classifier of whole images has confidences to calibrate"
    images, groups = sum(map(len, held_out)), sum(len(np.unique(d.units)) for d in held_out)
    if images < FEWEST_IMAGES:
        return f"calibration needs {FEWEST_IMAGES} held-out images, and there are {images}"
    if groups < FEWEST_GROUPS:
        return f"calibration needs {FEWEST_GROUPS} held-out groups, and there are {groups}"
    return None


def best_temperature(
    pairs: Sequence[tuple[Predictor, Dataset]], *, key: jax.Array | None = None
) -> float:
    """One temperature for some models, each with images that it was not trained on."""
    if reason := obstacle(pairs[0][0], [data for _, data in pairs]):
        raise ValueError(reason)

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for model, data in pairs:
            plain, labels = model.with_temperature(1.0), palettes.matched(data, model).labels
            for batch in plain.member_predictions(data.images, key=key):
                yield plain.average(batch), labels[: batch.shape[1]]
                labels = labels[batch.shape[1] :]

    return temperature.best(batches())
