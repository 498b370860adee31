"""How well a model or committee does on labelled images."""

from typing import Any

import jax

from deepconv.data import Dataset
from deepconv.model.model import Predictor


def evaluate(
    model: Predictor, data: Dataset, *, key: jax.Array | None = None, precision: str = "float32"
) -> Any:
    """Scores every image of `data` once. Classes are matched by name, and in masks by colour.

    Args:
        model: A `Model` or a `Committee`.
        data: Labelled raw images.
        key: Needed only where inference samples.
        precision: As for `predict`.

    Returns:
        A `tasks.Result`, with `error` in percent, its `error_interval`, `count` and `metrics`. That
        of a classifier is an `Evaluation`, that of a segmenter a `tasks.Segmentation`, and so on.
        `unseen_error` leaves out what the model was trained on.
    """
    model.check_data(data)
    result = model.trained_for.evaluate(model, data, key=key, precision=precision)
    return result.of(data, model.seen)
