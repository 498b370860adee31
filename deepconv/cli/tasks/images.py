"""The subcommands' part for tasks that give one answer for each image."""

import argparse
import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import deepconv as dc
from deepconv.cli.tables import Row

if TYPE_CHECKING:
    import numpy as np


def load_model(folder: str | Path, options: argparse.Namespace) -> "dc.Model | dc.Committee":
    """The model in `folder`, with any --dimmest in place of its own."""
    model = dc.load(folder)
    if not options.dimmest or model.peak <= 255:
        return model
    reading = {**model.reading, "dimmest": options.dimmest}
    members = [dataclasses.replace(member, reading=reading) for member in model.members]
    is_alone = isinstance(model, dc.Model)
    return members[0] if is_alone else dc.Committee(members, temperature=model.temperature)


def scale_of(model: "dc.model.Predictor") -> dict[str, Any]:
    """The arguments by which files are read as those that `model` was trained on were."""
    scale: dict[str, Any] = {"peak": model.peak, "dimmest": model.dimmest}
    scale["value_range"] = model.reading.get("value_range")
    return scale | ({"crop": True} if model.reading.get("crop") else {})


class Handler:
    """Reads a task's data, chooses its recipe and writes its answers. By default, image by image.

    Attributes:
        name: What messages call the task.
        flags: Those that not every task takes.
        input_name: What the model's `input_shape` is the size of.
    """

    name: str
    flags: tuple[str, ...] = ("size", "preprocess")
    input_name = "Input size"

    def read(
        self, options: argparse.Namespace, like: "dc.model.Predictor | None" = None, **form: Any
    ) -> "dc.data.Splits":
        """The data's own splits. `form` is a size, channels and scale; `like` a model to suit."""
        return dc.data.load_splits(options.data, data_dir=options.data_dir, **form)

    def read_test(
        self, options: argparse.Namespace, model: "dc.model.Predictor"
    ) -> "dc.data.Dataset":
        """The data to evaluate `model` on."""
        scale = scale_of(model)
        return dc.data.load_test(
            options.data, model.input_shape, data_dir=options.data_dir, **scale
        )

    def needs_held_out(self, splits: "dc.data.Splits") -> bool:
        """Whether to take a validation set from the training images."""
        return splits.validation is None

    def recipe(
        self, train: "dc.data.Dataset", start: "dc.Model | None", given: dict[str, Any]
    ) -> "dc.Recipe":
        """The default recipe around the fields that flags have `given`."""
        if len(train.classes) < 2:
            raise ValueError(
                f"{train.source} has only the class {train.classes[0]!r}. Give the folder that"
                " holds a folder for each class"
            )
        return dc.default_recipe(train, start=start, **given)

    def chosen(self, train: "dc.data.Dataset", recipe: "dc.Recipe") -> dict[str, str]:
        """What `deepconv train` says of the labels, and of what followed from them."""
        return {}

    def figures(self, result: Any) -> dict[str, Any]:
        """What --json has beside the error and the count."""
        return result.metrics

    def facts(self, model: "dc.model.Predictor") -> dict[str, str]:
        """What `deepconv show` says of the task."""
        return {"Task": type(model.task).__name__ if model.task else ""}

    def columns(self, model: "dc.model.Predictor") -> Row:
        """The header of `deepconv predict`."""
        raise NotImplementedError

    def answers(
        self, model: "dc.model.Predictor", paths: Sequence[Path], options: argparse.Namespace
    ) -> Iterator[list[Row]]:
        """Yields the rows of each image.

        Raises:
            ValueError: At the end, naming the files that could not be read.
        """
        import jax

        key = jax.random.key(0) if any(m.samples_at_test for m in model.members) else None
        for read, images in dc.data.read_in_parts(paths, model.input_shape, **scale_of(model)):
            names = map(str, read)
            for batch in model.member_predictions(images, key=key, precision=options.precision):
                yield from (
                    [(next(names), *row)] for row in self.cells(model, model.average(batch))
                )

    def cells(self, model: "dc.model.Predictor", predictions: "np.ndarray") -> Iterator[Row]:
        """What follows the path in each image's row."""
        raise NotImplementedError


class Classify(Handler):
    name = "classify"
    flags = (*Handler.flags, "heatmaps")

    def figures(self, result: "dc.Evaluation") -> dict[str, Any]:
        return {
            "mistakes": int(result.wrong.sum()),
            "top_2_error": result.top_error(2),
            "member_errors": result.member_errors,
            "calibration_error": result.calibration_error,
        } | result.metrics

    def columns(self, model: "dc.model.Predictor") -> Row:
        return "path", "label", "confidence", "second_label", "second_confidence"

    def cells(self, model: "dc.model.Predictor", predictions: "np.ndarray") -> Iterator[Row]:
        import numpy as np

        best = np.argsort(-predictions, axis=1, kind="stable")[:, :2]
        confidences = np.take_along_axis(predictions, best, 1).tolist()
        for guesses, shares in zip(best.tolist(), confidences, strict=True):
            first, second = model.classes[guesses[0]], model.classes[guesses[-1]]
            yield first, round(shares[0], 6), second, round(shares[-1], 6)


class PredictValues(Handler):
    """A user's task whose outputs are not class probabilities."""

    name = "a task of your own"

    def columns(self, model: "dc.model.Predictor") -> Row:
        first = model.members[0]
        outputs = math.prod(first.net.output_shape(first.net_input_shape))
        return "path", *(f"output_{number}" for number in range(outputs))

    def cells(self, model: "dc.model.Predictor", predictions: "np.ndarray") -> Iterator[Row]:
        return (tuple(float(f"{value:.6g}") for value in row.ravel()) for row in predictions)
