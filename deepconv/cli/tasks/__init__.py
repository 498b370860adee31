"""What the subcommands do differently for each kind of task. Nothing else in them asks which."""

import argparse
import warnings
from pathlib import Path

import deepconv as dc
from deepconv.cli.tasks.images import Classify, Handler, PredictValues
from deepconv.cli.tasks.pixels import Detect, Segment

NAMES = ("classify", "segment", "detect")
"""The values of --task."""
HANDLERS: dict[str, Handler] = {
    "classify": Classify(),
    "segment": Segment(),
    "detect": Detect(),
    "predict values": PredictValues(),
    "reconstruct": Classify(),  # an auto-encoder is the start of a classifier
}


def of_model(model: "dc.model.Predictor") -> Handler:
    """The handler of the task that `model` was trained for."""
    return HANDLERS[model.trained_for.kind]


def of_files(source: str) -> str:
    """The task that a user's files seem to be labelled for; "classify" for any other source."""
    path = Path(source)
    is_table = path.suffix.lower() in dc.data.sources.tables.SUFFIXES
    annotations = dc.data.annotations
    if dc.data.sets.catalogue.find(source) or not path.exists():
        return "classify"
    has_shapes = annotations.tools.holds_labels(path)
    kind = annotations.pairs.kind_of_masks(path) if path.is_dir() else None
    if kind == "masks" and (not has_shapes or annotations.pairs.has_masks(path)):
        return "segment"
    if kind or (has_shapes and not (path.is_dir() and _has_classes(path))):
        return "detect"
    if not (is_table or path.is_dir()):
        return "classify"
    points = annotations.points
    table = points.table_of(path)
    if not (table and points.holds_points(table)):
        return "classify"
    # Sets of classes often come with a box round each image's subject.
    is_extra = path.is_dir() and points.holds_only_corners(table) and _has_classes(path)
    return "classify" if is_extra else "detect"


def check_flags(options: argparse.Namespace, handler: Handler) -> None:
    """Refuses a flag that the task would pass over."""
    for flag in sorted({flag for each in HANDLERS.values() for flag in each.flags}):
        if getattr(options, flag, None) is not None and flag not in handler.flags:
            takers = [name for name in NAMES if flag in HANDLERS[name].flags]
            raise ValueError(
                f"--{flag} is for --task={' or '.join(takers)}, and this is {handler.name}"
            )


def _has_classes(folder: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):  # Reading the folder will give them.
            listings = dc.data.sources.folders.list_folder(folder)
    except ValueError:
        return False
    names = [set(listing.labels) for listing in listings.values()]
    names_images = dc.data.annotations.pairs.names_images
    return any(len(own) > 1 and not any(map(names_images, own)) for own in names)
