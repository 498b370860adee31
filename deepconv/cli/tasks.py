"""Which --task a model, a data set or a flag is for."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import deepconv as dc

_TASKS_OF_FLAGS = {
    **dict.fromkeys(("size", "preprocess"), ("classify",)),
    **dict.fromkeys(("ignore", "overlays"), ("segment", "detect")),
    **dict.fromkeys(("radius", "threshold", "background", "units"), ("detect",)),
    "masks": ("segment",),
}


def of_model(model: "dc.model.Predictor") -> str:
    """The task that `model` was trained for. An auto-encoder is the start of a classifier."""
    if isinstance(model.task, dc.tasks.Detect):
        return "detect"
    return "segment" if isinstance(model.task, dc.tasks.Segment) else "classify"


def scale_of(model: "dc.model.Predictor") -> dict[str, Any]:
    """The arguments by which files are read on the scale that `model` was trained on."""
    return {"peak": model.peak} | {n: model.reading.get(n) for n in ("value_range", "dimmest")}


def of_files(source: str) -> str:
    """The task that a user's files seem to be labelled for; "classify" for any other source."""
    path = Path(source)
    is_table = path.suffix.lower() in dc.data.loading.TABLE_SUFFIXES
    if dc.data.sets.catalogue.find(source) or not (is_table or path.is_dir()):
        return "classify"
    if path.is_dir() and dc.data.annotations.pairs.are_images_and_masks(path):
        return "segment"
    points = dc.data.annotations.points
    table = points.table_of(path)
    if not (table and points.holds_points(table)):
        return "classify"
    # Sets of classes often come with a box round each image's subject.
    is_extra = path.is_dir() and points.holds_only_corners(table) and _has_classes(path)
    return "classify" if is_extra else "detect"


def check_flags(options: argparse.Namespace, task: str) -> None:
    """Refuses a flag that `task` would pass over."""
    for name, tasks in _TASKS_OF_FLAGS.items():
        if getattr(options, name, None) is not None and task not in tasks:
            raise ValueError(f"--{name} is for --task={' or '.join(tasks)}, and this is {task}")


def _has_classes(folder: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):  # Reading the folder will give them.
            listings = dc.data.sources.folders.list_folder(folder)
    except ValueError:
        return False
    return any(len(set(listing.labels)) > 1 for listing in listings.values())
