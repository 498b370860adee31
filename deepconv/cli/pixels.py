"""What training and evaluating do for segmentation and detection alone."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import deepconv as dc
from deepconv.cli import tasks

_FEWEST_IMAGES_TO_SPLIT = 5


def reading(
    options: argparse.Namespace, task: str, model: "dc.model.Predictor | None" = None
) -> dict[str, Any]:
    """The `ignore` and `radius` to read labels with: those of the flags, else the model's."""
    known = model.members[0].reading if model else {}
    # Only mask files have a value to ignore. Arrays mark such pixels themselves.
    ignore = options.ignore or (known.get("ignore") if Path(options.data).is_dir() else None)
    radius = known.get("radius") if options.radius is None else options.radius
    chosen = {
        "ignore": None if str(ignore).lower() == "none" else ignore,
        "radius": radius if task == "detect" else None,
    }
    return {name: value for name, value in chosen.items() if value is not None}


def remember(model: "dc.model.Predictor", labels: dict[str, Any], folder: Path) -> None:
    """Saves with a trained model the `reading` of its labels, for `evaluate` and --init."""
    if model.members[0].reading != labels:
        members = [dataclasses.replace(member, reading=labels) for member in model.members]
        saved = dc.Committee(members) if isinstance(model, dc.Committee) else members[0]
        saved.save(folder, overwrite=True)


def read(options: argparse.Namespace, task: str, **how: Any) -> "dc.data.Splits":
    """The data's own splits. `how` is a `reading`, and perhaps the maps and the peak."""
    loader = dc.data.load_masks if task == "segment" else dc.data.load_objects
    return loader(options.data, data_dir=options.data_dir, **how)


def load(options: argparse.Namespace, task: str, **how: Any) -> "dc.data.Splits":
    """The data to train on. A tenth is held out if nothing else is there to be scored."""
    splits = read(options, task, **how)
    if splits.validation or splits.test or len(splits.train) < _FEWEST_IMAGES_TO_SPLIT:
        return splits
    return dc.data.Splits(*dc.training.hold_out(splits.train))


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
    task = tasks.of_model(model)
    form = {"maps": model.input_shape[2], "peak": model.peak}
    splits = read(options, task, **form, **reading(options, task, model))
    return splits.test or splits.validation or splits.train


def figures(result: "dc.tasks.Segmentation | dc.tasks.Detection") -> dict[str, Any]:
    """What --json has beside the error and the count."""
    return result.metrics


def summary(result: "dc.tasks.Segmentation | dc.tasks.Detection") -> str:
    """The error and the other figures, in words."""
    others = ", ".join(f"{name} {value:.3f}" for name, value in result.metrics.items())
    images = "1 image" if result.count == 1 else f"{result.count:,} images"
    return f"{result.error:.2f}% in {images} ({others})"
