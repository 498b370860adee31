"""One web page on how a model does."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from deepconv import files
from deepconv.data import Dataset, Seen
from deepconv.model import Evaluation, Predictor, evaluate
from deepconv.plots import errors, galleries, learning_curves, lines, page, sheets
from deepconv.plots.counts import counts
from deepconv.plots.overlays import overlays
from deepconv.tasks import Detection, Result


def report(
    path: str | os.PathLike[str],
    model: Predictor,
    data: Dataset,
    *,
    train: Dataset | Seen | np.ndarray | None = None,
    evaluation: Any = None,
    out_of_fold: tuple[Dataset, Any] | None = None,
    learning_curve: Mapping[int, float] | None = None,
    notes: Sequence[str] = (),
    title: str = "Evaluation",
    overwrite: bool = False,
) -> Any:
    """Writes a self-contained HTML report on `model`, and returns the evaluation behind it.

    Args:
        path: The file to write.
        model: A model or a committee.
        data: What to evaluate it on.
        train: The training set, a `Seen` or `picture_hashes`, to find images that are in both.
            By default, `model.seen`.
        evaluation: `evaluate(model, data)`, if you have it already.
        out_of_fold: The `held_out` and `result` of `cross_validate`. A classifier's report then
            shows the labels that are most likely wrong.
        learning_curve: The error in percent after training on each number of images, measured on
            the images of `out_of_fold` if that is given, and else on `data`.
        notes: Sentences for the top of the page.
        title: The page's heading.
        overwrite: Whether to replace another file at `path`.
    """
    if (sections := _SECTIONS.get(model.trained_for.kind)) is None:
        raise TypeError("an auto-encoder has no classes to report on; draw it with filters(model)")
    evaluation = evaluation or evaluate(model, data)
    held_out = out_of_fold[0] if out_of_fold else None
    # Each fold was scored by nets that had not seen it, though their committee has.
    own = None if data is held_out else model.seen
    seen = Seen(train, own) if isinstance(train, Dataset | np.ndarray) else train or own
    root = galleries.root_folder([data, seen.data if seen else None, held_out])
    parts = [
        *map(page.note, [notes] if isinstance(notes, str) else notes),
        _summary(data, evaluation),
        *sections(model, data, evaluation, root),
        *_wrong_labels(evaluation, out_of_fold, root),
        *_more_images(learning_curve, held_out or data),
        _model(model),
        *_filters(model),
        _duplicates(data, seen, evaluation, root),
    ]
    content = page.document(title, parts).encode(errors="backslashreplace")
    files.write_new(Path(path).expanduser(), content, overwrite=overwrite)
    return evaluation


def _scanning(model: Predictor, data: Dataset, result: Result, root: Path) -> list[str]:
    figure = page.picture(overlays(model, data), "Labels, and what was found")
    text = "The first images: their labels above, and the model's answers below."
    return [page.section("Overlays", text, figure), *_training(model, None)]


def _counting(model: Predictor, data: Dataset, result: Detection, root: Path) -> list[str]:
    figure = page.picture(counts(result), "Found against labelled counts")
    text = "A dot for each image. Above the line too many objects were found, and below it too few."
    return [page.section("Counts", text, figure), *_scanning(model, data, result, root)]


def _classifying(model: Predictor, data: Dataset, evaluation: Evaluation, root: Path) -> list[str]:
    return [
        *_training(model, evaluation),
        page.section(
            "Confusion matrix",
            "A row for each label, a column for each guess.",
            page.picture(errors.confusion(evaluation), "Confusion matrix"),
        ),
        _classes(evaluation),
        galleries.worst_errors(model, data, evaluation, root),
        _reliability(model, evaluation),
        _rejection(evaluation),
    ]


_SECTIONS: dict[str, Callable[[Predictor, Dataset, Any, Path], list[str]]] = {
    "classify": _classifying,
    "segment": _scanning,
    "detect": _counting,
    "predict values": lambda model, *_: _training(model, None),
}


def _summary(data: Dataset, result: Result) -> str:
    figures = result.table()
    source = f"{data.source}: " * bool(data.source)
    scored = f"{source}{len(data):,} image{'s' * (len(data) != 1)} in {len(data.classes):,} classes"
    return page.table(figures.header, [*figures.rows, ("Data", scored)])


def _model(model: Predictor) -> str:
    first, count = model.members[0], len(model.members)
    (notation,) = first.net.stored().values()
    facts = {
        "Window" if model.trained_for.scans else "Input": "x".join(map(str, model.input_shape)),
        "Preprocessing": ", ".join(map(repr, first.preprocess)),
        "Licence of the weights": model.licence,
        "Layers": notation,
    }
    text = f"A committee of {count:,} nets, of which this is the first." * (count > 1)
    rows = [(name, fact) for name, fact in facts.items() if fact]
    return page.section("Model", text or "One net.", page.table(("Setting", "Value"), rows))


def _training(model: Predictor, evaluation: Evaluation | None) -> list[str]:
    histories = {f"net {n}": m.history for n, m in enumerate(model.members, 1) if m.history}
    pictures = [page.picture(lines.curves(histories), "Error by epoch")] if histories else []
    if evaluation and len(evaluation.member_errors) > 1:
        pictures.append(page.picture(errors.committee(evaluation), "Error by committee size"))
    text = "The training error is that of distorted images, so it can lie above that on new ones."
    return [page.section("Training curves", text, *pictures)] if pictures else []


def _classes(evaluation: Evaluation) -> str:
    labels, guesses, count = evaluation.labels, evaluation.guesses[:, 0], len(evaluation.classes)
    present, guessed, right = (
        np.bincount(each, minlength=count) for each in (labels, guesses, labels[labels == guesses])
    )

    def share(part: int, whole: int) -> str:
        return f"{part / whole:.1%}" if whole else "none"

    order = np.argsort(np.where(present, right / np.maximum(present, 1), 2), kind="stable")
    rows = [
        (
            evaluation.classes[each],
            f"{present[each]:,}",
            share(right[each], guessed[each]),
            share(right[each], present[each]),
        )
        for each in order
    ]
    return page.section(
        "Precision and recall",
        "Precision is the share of a class's guesses that are right, and recall the share of its"
        " images that are found. The lowest recall comes first.",
        page.table(("Class", "Images", "Precision", "Recall"), rows),
    )


def _wrong_labels(result: Result, out_of_fold: tuple[Dataset, Any] | None, root: Path) -> list[str]:
    if not isinstance(result, Evaluation):
        return []
    if out_of_fold is None:
        text = (
            "The report that training writes lists the labels that are most likely wrong, if you"
            " start from a pretrained net or give --folds=5."
        )
        return [page.section("Wrong labels", text)]
    data, evaluation = out_of_fold
    if len(data) != evaluation.count:
        raise ValueError(
            f"out_of_fold has {len(data):,} images but an evaluation of {evaluation.count:,};"
            " give (folds.held_out, folds.result)"
        )
    return [galleries.suspect_labels(data, evaluation, root)]


def _more_images(curve: Mapping[int, float] | None, scored: Dataset) -> list[str]:
    return [learning_curves.section(curve, len(np.unique(scored.units)))] if curve else []


def _reliability(model: Predictor, evaluation: Evaluation) -> str:
    text = "On the diagonal, a confidence of 0.9 is right nine times in ten. " + (
        "The confidences were calibrated on held-out images; if those are the images scored here,"
        " expect a slightly larger gap on new ones."
        if model.is_calibrated
        else "The confidences were not calibrated."
    )
    figure = page.picture(errors.reliability(evaluation), "Reliability diagram")
    return page.section("Calibration", text, figure)


def _rejection(evaluation: Evaluation) -> str:
    ascending = np.sort(evaluation.confidences[:, 0])
    rows = [
        (
            f"{percent}%",
            f"{ascending[int(evaluation.count * percent / 100)]:.3f}",
            f"{evaluation.error_after_rejecting(percent):.2f}%",
        )
        for percent in (1, 5, 10, 25)
    ]
    title, has_curve = "Error against rejection", evaluation.wrong.any()
    return page.section(
        title,
        "What is left of the error when the least confident images go to a person.",
        page.picture(errors.rejection(evaluation), title) if has_curve else "",
        page.table(("Rejected", "Confidence below", "Error of the rest"), rows),
    )


def _filters(model: Predictor) -> list[str]:
    if all(leaf.ndim != 4 for leaf in jax.tree.leaves(model.members[0].variables["params"])):
        return []
    figure = page.picture(sheets.filters(model), "The first filters")
    return [page.section("Filters", "The kernels of the first trained convolution.", figure)]


def _duplicates(data: Dataset, seen: Seen | None, result: Result, root: Path) -> str:
    title = "Duplicates of training images"
    if seen is None:
        return page.section(title, "Not looked for: the training set was not given.")
    shared = result.of(data, seen).seen
    if not shared.any():
        return page.section(title, "None of these is a training image, or a copy of one.")
    text = (
        f"{shared.sum():,} of these {len(data):,} images are in the training set too, as they are,"
        " as copies or by their group."
    )
    if (error := result.unseen_error) is not None:
        text += f" Without them the error is {error:.2f}%."
    shown = np.flatnonzero(shared)[: galleries.MOST_ROWS]
    header, rows = ["Image", "Label"], [_entry(data, int(index), root) for index in shown]
    if train := seen.data:
        header += ["Training image", "Its label"]
        for row, twin in zip(rows, seen.twins(data)[shown], strict=True):
            row += _entry(train, twin, root) if 0 <= twin < len(train) else ["", ""]
    figure = sheets.sheet({"in both": data.images[shown[:12]]})
    return page.section(title, text, page.picture(figure, title), page.table(header, rows))


def _entry(data: Dataset, index: int, root: Path) -> list[str]:
    label = data.classes[data.labels[index]] if data.labels.ndim == 1 else "a mask"
    return [galleries.name(data, index, root), label]
