"""Describe a model or a data set."""

import argparse
import contextlib
import dataclasses
import io
from pathlib import Path
from typing import TYPE_CHECKING

import deepconv as dc
from deepconv import files
from deepconv.cli import facts, flags, tasks
from deepconv.table import Table

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure

EXAMPLES = """
  deepconv show model
  deepconv show hf:timm/resnet18.a1_in1k
  deepconv show photos --png=sheet.png
  deepconv show slides --png=sheet.png --ignore=255    # images with their masks"""

_MOST_CLASSES_LISTED = 100
_MOST_CLASSES_DRAWN = 30
_IMAGES_OF_A_CLASS = 12
_LABELLED_IMAGES = 4
_LONGEST_LAYER = 50
_LARGEST_DRAWN_WHOLE, _PART_DRAWN = 2048, 512


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=flags.source,
        metavar="source",
        help=f"a model or hf:NAME, or {flags.DATA_HELP}",
    )
    parser.add_argument(
        "--png", type=flags.path, metavar="FILE", help="draw some labelled images, or the filters"
    )
    parser.add_argument(
        "--task", choices=tasks.NAMES, help="default: what the files seem to be for"
    )
    flags.add_reading(parser)
    flags.add_overwrite(parser)
    flags.add_data_dir(parser)


def run(options: argparse.Namespace) -> None:
    from deepconv.interchange import timm

    folder = Path(options.data)
    runs = dc.training.runs.folders
    if runs.is_finished(folder) or runs.holds_run(folder) or timm.recognizes(folder):
        model = dc.load(folder)
        _show_model(model)
        figure = options.png and dc.plots.filters(model)
    else:
        splits = _read(options)
        _show_data(splits)
        _show_classes(splits)
        figure = options.png and _samples(splits.train)
    if figure:
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
        files.write_new(options.png, picture.getvalue(), overwrite=options.overwrite)
        print(f"\nWrote {options.png}")


def _read(options: argparse.Namespace) -> "dc.data.Splits":
    """The data, as for --task or else for the task that it seems to be for."""
    handler = tasks.HANDLERS[options.task or tasks.of_files(options.data)]
    tasks.check_flags(options, handler)
    if handler.name != "segment" or options.task:
        return handler.read(options)
    with contextlib.suppress(dc.data.annotations.masks.TooManyValuesError):
        splits = handler.read(options)
        if not dc.data.annotations.objects.are_numbered(splits.train.labels):
            return splits
        del splits  # A slide's masks take gigabytes.
    facts.show({"Masks": "these seem to number objects; --task=segment reads them as classes"})
    return tasks.HANDLERS["detect"].read(options)


def _show_data(splits: "dc.data.Splits") -> None:
    import numpy as np

    lines = facts.of_data(splits)
    if splits.train.labels.ndim > 1:
        parts = {name: part for name, part in splits._asdict().items() if part}
        shares = {name: np.mean(part.labels >= 0) for name, part in parts.items()}
        labelled = ", ".join(f"{share:.1%} of {name}" for name, share in shares.items())
        lines["Pixels used"] = labelled if min(shares.values()) < 1 else ""
    elif dc.training.default_weights(splits.train)[0]:
        lines["Input size"] += " (with --init=none; a pretrained net reads them at its own size)"
    facts.show(lines)


def _show_classes(splits: "dc.data.Splits") -> None:
    import numpy as np

    train = splits.train
    counts = {name: _class_counts(part) for name, part in splits._asdict().items() if part}
    unit = "" if train.labels.ndim == 1 else " pixels" if train.instances is None else " objects"
    first = int(train.instances is not None)  # the background is no object
    rarest = first + np.argsort(counts["train"][first:], kind="stable")[:_MOST_CLASSES_LISTED]
    rows = [
        (facts.printable(train.classes[label]), *(f"{n[label]:,}" for n in counts.values()))
        for label in np.sort(rarest)
    ]
    print(f"\n{Table(('class', *(name + unit for name in counts)), rows)}")
    if first + len(rows) < len(train.classes):
        print(f"These are the {len(rows)} rarest classes.")


def _class_counts(data: "dc.data.Dataset") -> "np.ndarray":
    """How many objects each class has; or, where none are numbered, images or pixels."""
    import numpy as np

    labels = data.labels
    if data.instances is not None:
        labels = np.concatenate([*map(_classes_of_objects, labels, data.instances, strict=True)])
    return np.bincount(labels[labels >= 0], minlength=len(data.classes))


def _classes_of_objects(labels: "np.ndarray", instances: "np.ndarray") -> "np.ndarray":
    import numpy as np

    is_object = instances > 0
    return labels[is_object][np.unique(instances[is_object], return_index=True)[1]]


def _show_model(model: "dc.model.Predictor") -> None:
    handler, first = tasks.of_model(model), model.members[0]
    facts.show(
        {
            **handler.facts(model),
            handler.input_name: facts.size(model.input_shape, model.peak),
            "Classes": f"{len(model.classes):,}: {dc.data.names.listed(model.classes, 100)}",
            **facts.of_reading(first.reading),
            "Licence": model.licence or "",
            "Committee": f"{len(model.members)} nets" * isinstance(model, dc.Committee),
        }
    )
    for member in model.members:
        last = member.history[-1] if member.history else {}
        error = last.get("validation_error")
        print()
        facts.show(
            {
                "Network": str(member.net),
                "Preprocessing": ", ".join(map(repr, member.preprocess)),
                "Epochs": str(last.get("epoch", "")),
                "Validation": "" if error is None else f"{error:.2f}% error",
            }
        )
    layers = first.net.table(first.net_input_shape)
    rows = [(_shortened(name), *figures) for name, *figures in layers.rows]
    print(f"\n{Table(layers.header, rows)}")


def _shortened(layer: str) -> str:
    """A nested block would make every row of the table wrap. The notation above has all of it."""
    return layer if len(layer) <= _LONGEST_LAYER else f"{layer[: _LONGEST_LAYER - 3]}..."


def _samples(data: "dc.data.Dataset") -> "Figure":
    import numpy as np

    if data.labels.ndim > 1:
        return dc.plots.labelled(_close_up(_varied(data)), count=_LABELLED_IMAGES)
    rows = {
        data.classes[label]: data.images[np.flatnonzero(data.labels == label)[:_IMAGES_OF_A_CLASS]]
        for label in np.unique(data.labels)[:_MOST_CLASSES_DRAWN]
    }
    return dc.plots.sheet(rows)


def _varied(data: "dc.data.Dataset") -> "dc.data.Dataset":
    """A few images: first those that show a class which no earlier one does."""
    import numpy as np

    firsts: dict[int, int] = {}
    for index, mask in enumerate(data.labels):
        firsts = dict.fromkeys(np.unique(mask[mask > 0]).tolist(), index) | firsts
    rows = dict.fromkeys([*sorted(firsts.values()), *range(len(data))])
    return data.take(list(rows)[:_LABELLED_IMAGES])


def _close_up(data: "dc.data.Dataset") -> "dc.data.Dataset":
    """Of slides whose objects would be too small to see, the square that holds most edges."""
    import numpy as np

    if data.instances is None or max(data.image_shape[:2]) <= _LARGEST_DRAWN_WHOLE:
        return data
    height, width = (min(size, _PART_DRAWN) for size in data.image_shape[:2])
    tops = range(0, data.image_shape[0] - height + 1, height)
    lefts = range(0, data.image_shape[1] - width + 1, width)
    squares = [np.s_[top : top + height, left : left + width] for top in tops for left in lefts]
    best = [max(squares, key=lambda at: np.count_nonzero(np.diff(n[at]))) for n in data.instances]
    images, labels, instances = (
        np.stack([whole[index][square] for index, square in enumerate(best)])
        for whole in (data.images, data.labels, data.instances)
    )
    print(f"\nThe picture shows {height}x{width} pixels of each image.")
    return dataclasses.replace(data, images=images, labels=labels, instances=instances)
