"""What training and evaluating do for segmentation and detection alone."""

import argparse
from typing import Any

import deepconv as dc
from deepconv.cli import tasks

_FEWEST_IMAGES_TO_SPLIT = 5


def read(
    options: argparse.Namespace, task: str, model: "dc.model.Predictor | None" = None, **form: Any
) -> dict[str, "dc.data.Dataset"]:
    """The data's own splits, read as the flags say, and else as the labels of `model` were."""
    reader = dc.data.annotations.reader.Reader(
        task == "detect",
        options.ignore or None,
        options.radius,
        form.get("maps"),
        form.get("peak"),
        model if model and tasks.of_model(model) != "classify" else None,
        options.background,
        options.units,
        form.get("value_range"),
    )
    return dc.data.loading.read_annotated(options.data, options.data_dir, reader)


def held_out(splits: "dc.data.Splits", seen: "dc.data.Seen | None") -> "dc.data.Splits":
    """The data to train on. A tenth is held out if nothing else is there to be scored."""
    if splits.validation or splits.test or len(splits.train) < _FEWEST_IMAGES_TO_SPLIT:
        return splits
    return dc.data.Splits(*dc.training.hold_out(splits.train, seen=seen))


def recipe(
    task: str, train: "dc.data.Dataset", start: "dc.Model | None", given: dict[str, Any]
) -> "dc.Recipe":
    """The default recipe around the fields that flags have `given`."""
    kind = dc.tasks.Segment if task == "segment" else dc.tasks.Detect
    if "distort" in given:
        symmetric = given["distort"].flip and given["distort"].quarter_turns
    else:
        symmetric = start is not None and getattr(start.task, "symmetric", False)
    made = dc.training.pixel_recipe(kind(symmetric=symmetric), train)
    if start:
        made = dc.training.transfer.continued(made, start, len(train.classes))
    return made.replace(**given)


def load_test(options: argparse.Namespace, model: "dc.model.Predictor") -> "dc.data.Dataset":
    """The data to evaluate `model` on."""
    splits = read(options, tasks.of_model(model), model, maps=model.input_shape[2], peak=model.peak)
    return [*splits.values()][-1]


def figures(result: "dc.tasks.Segmentation | dc.tasks.Detection") -> dict[str, Any]:
    """What --json has beside the error and the count."""
    return result.metrics


def summary(result: "dc.tasks.Segmentation | dc.tasks.Detection") -> str:
    """The error and the other figures, in words."""
    others = ", ".join(f"{name} {value:.3f}" for name, value in result.metrics.items())
    images = "1 image" if result.count == 1 else f"{result.count:,} images"
    return f"{result.error:.2f}% in {images} ({others})"
