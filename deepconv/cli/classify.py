"""All that the subcommands do for classification alone. `pixels.py` has the other tasks."""

import argparse
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import deepconv as dc
from deepconv.cli import tasks

if TYPE_CHECKING:
    import numpy as np

COLUMNS = ("path", "label", "confidence", "second_label", "second_confidence")


def load(
    options: argparse.Namespace, form: dict[str, Any], seen: "dc.data.Seen | None"
) -> "dc.data.Splits":
    """The data to train on, with a validation set held out if it has none."""
    splits = dc.data.load_splits(options.data, data_dir=options.data_dir, **form)
    if len(splits.train.classes) < 2:
        raise ValueError(
            f"{options.data} has only the class {splits.train.classes[0]!r}. Give the folder that"
            " holds a folder for each class"
        )
    if splits.validation is not None:
        return splits
    return dc.data.Splits(*dc.training.hold_out(splits.train, seen=seen), splits.test)


def recipe(
    train: "dc.data.Dataset", start: "dc.Model | None", given: dict[str, Any]
) -> "dc.Recipe":
    """The default recipe around the fields that flags have `given`."""
    return dc.default_recipe(train, start=start, **given)


def load_test(options: argparse.Namespace, model: "dc.model.Predictor") -> "dc.data.Dataset":
    """The data to evaluate `model` on."""
    return dc.data.load_test(
        options.data, model.input_shape, data_dir=options.data_dir, **tasks.scale_of(model)
    )


def figures(evaluation: "dc.Evaluation") -> dict[str, Any]:
    """What --json has beside the error and the count."""
    return {
        "mistakes": int(evaluation.wrong.sum()),
        "top_2_error": evaluation.top_error(2),
        "member_errors": evaluation.member_errors,
    }


def answers(
    model: "dc.model.Predictor", paths: Sequence[Any], images: "np.ndarray", precision: str
) -> Iterator[tuple[str | float, ...]]:
    """A row of `COLUMNS` for each image."""
    import jax
    import numpy as np

    samples = any(getattr(member.net, "samples_at_test", False) for member in model.members)
    key, names = jax.random.key(0) if samples else None, iter(paths)
    for batch in model.member_predictions(images, key=key, precision=precision):
        probabilities = batch.mean(0)
        best = np.argsort(-probabilities, axis=1, kind="stable")[:, :2]
        confidences = np.take_along_axis(probabilities, best, 1).tolist()
        for guesses, shares in zip(best.tolist(), confidences, strict=True):
            first, second = model.classes[guesses[0]], model.classes[guesses[-1]]
            yield str(next(names)), first, round(shares[0], 6), second, round(shares[-1], 6)


def summary(evaluation: "dc.Evaluation") -> str:
    """The error in words."""
    return f"{evaluation.error:.2f}% ({evaluation.wrong.sum():,} of {evaluation.count:,} images)"
