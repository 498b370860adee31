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


def read_for(
    model: "dc.model.Predictor | None", options: argparse.Namespace, task: str, **how: Any
) -> tuple["dc.data.Splits", dict[str, str]]:
    """`read`, with the values of masks named as `model` names them; and the colour of each name."""
    from deepconv.data import annotated, masks, pairs, palettes

    root, ignore = Path(options.data), how.get("ignore")
    model = model if model and tasks.of_model(model) == task else None
    known = model.members[0].reading.get("palette", {}) if model else {}
    is_folder = root.is_dir() and not dc.data.catalogue.find(options.data)
    if not is_folder or (task == "detect" and not (ignore and pairs.has_masks(root))):
        return read(options, task, **how), known
    legend, ignored = annotated.read_legend(root), masks.ignored_name(ignore)
    if task == "detect":  # Objects' numbers mean nothing, but the ignored one may have moved.
        colour = legend.colours.get(ignored, "")
        if ignored in known and (legend.indices or known[ignored] in legend.colours):
            how["ignore"] = masks.spelled_out(known[ignored])
        elif legend.indices and [*legend.colours.values()].count(colour) == 1:
            known = {ignored: colour}
        return read(options, task, **how), known
    names, palette = palettes.match(legend, model.classes if model else (), known, ignore)
    if not str(ignore).startswith("#") and ignored in {*names, *names.values(), *known}:
        how["ignore"] = next((own for own, name in names.items() if name == ignored), None)
    splits = read(options, task, **how)
    classes = tuple(names[name] for name in splits.train.classes)
    if model and classes != splits.train.classes:
        order = [name for name in dict.fromkeys([*model.classes, *classes]) if name in classes]
        parts = (p and dataclasses.replace(p, classes=classes).with_classes(order) for p in splits)
        splits = dc.data.Splits._make(parts)
    return splits, palette


def held_out(splits: "dc.data.Splits") -> "dc.data.Splits":
    """The data to train on. A tenth is held out if nothing else is there to be scored."""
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
    splits, palette = read_for(model, options, task, **form, **reading(options, task, model))
    data = splits.test or splits.validation or splits.train
    known, listed = model.members[0].reading.get("palette"), dc.data.dataset.listed
    new = [
        palette[name]
        for label, name in enumerate(data.classes)
        if known and name in palette and name not in known and label in data.labels
    ]
    if known and new:
        raise ValueError(
            f"{options.data} has masks with colours that were not trained on: {listed(new)}."
            " Classes are matched by colour, and the model's are"
            f" {listed([known.get(name, name) for name in model.classes])}"
        )
    return data


def figures(result: "dc.tasks.Segmentation | dc.tasks.Detection") -> dict[str, Any]:
    """What --json has beside the error and the count."""
    return result.metrics


def summary(result: "dc.tasks.Segmentation | dc.tasks.Detection") -> str:
    """The error and the other figures, in words."""
    others = ", ".join(f"{name} {value:.3f}" for name, value in result.metrics.items())
    images = "1 image" if result.count == 1 else f"{result.count:,} images"
    return f"{result.error:.2f}% in {images} ({others})"
