"""Describe a model or a data set."""

import argparse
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
  deepconv show photos --png=sheet.png
  deepconv show slides --png=sheet.png --ignore=255    # images with their masks"""

_MOST_CLASSES_LISTED = 100
_MOST_CLASSES_DRAWN = 30
_IMAGES_OF_A_CLASS = 12


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", type=flags.source, metavar="source", help=f"a model's folder, or {flags.DATA_HELP}"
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
    folder = Path(options.data)
    if dc.training.runs.folders.is_finished(folder) or dc.training.runs.folders.holds_run(folder):
        model = dc.load(folder)
        _show_model(model)
        figure = options.png and dc.plots.filters(model)
    else:
        handler = tasks.HANDLERS[options.task or tasks.of_files(options.data)]
        tasks.check_flags(options, handler)
        splits = handler.read(options)
        facts.show(facts.of_data(splits))
        _show_classes(splits)
        figure = options.png and _samples(splits.train)
    if figure:
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
        files.write_new(options.png, picture.getvalue(), overwrite=options.overwrite)
        print(f"\nWrote {options.png}")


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
        one_pixel_each = (np.unique(own, return_index=True)[1] for own in data.instances)
        labels = np.concatenate([*map(np.take, labels, one_pixel_each)])
    return np.bincount(labels[labels >= 0], minlength=len(data.classes))


def _show_model(model: "dc.model.Predictor") -> None:
    handler, first = tasks.of_model(model), model.members[0]
    facts.show(
        {
            **handler.facts(model),
            handler.input_name: facts.size(model.input_shape, model.peak),
            "Classes": f"{len(model.classes):,}: {dc.data.names.listed(model.classes, 100)}",
            **facts.of_reading(first.reading),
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
    print(f"\n{first.net.table(first.net_input_shape)}")


def _samples(data: "dc.data.Dataset") -> "Figure":
    import numpy as np

    if data.labels.ndim > 1:
        return dc.plots.labelled(data)
    rows = {
        data.classes[label]: data.images[np.flatnonzero(data.labels == label)[:_IMAGES_OF_A_CLASS]]
        for label in np.unique(data.labels)[:_MOST_CLASSES_DRAWN]
    }
    return dc.plots.sheet(rows)
