"""`deepconv predict` for segmentation and detection: rows, masks and overlays."""

import argparse
import collections
import io
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import deepconv as dc
from deepconv import files
from deepconv.cli import tasks

if TYPE_CHECKING:
    import numpy as np

COLUMNS = {
    "segment": ("path", "label", "share", "pixels"),
    "detect": ("path", "label", "confidence", "x", "y", "count"),
}
_Row = tuple[str | float, ...]


def answers(
    model: "dc.model.Predictor", paths: Sequence[Path], options: argparse.Namespace
) -> Iterator[list[_Row]]:
    """Yields the rows of each image, and writes its mask and overlay if they are asked for.

    Raises:
        ValueError: At the end, naming the files that could not be read.
    """
    detects = isinstance(model.task, dc.tasks.Detect)
    problems, totals = [], collections.Counter[str]()
    names = _names(paths)
    _check_outputs(paths, names, options)
    for path, name in zip(paths, names, strict=True):
        try:
            image = dc.data.read_picture(path, maps=model.input_shape[2], **tasks.scale_of(model))
        except ValueError as error:
            problems += [line.strip() for line in str(error).splitlines()[1:]] or [
                f"{path}: {error}"
            ]
            continue
        found: np.ndarray | dc.tasks.Peaks
        if detects:
            found = model.detect(image, threshold=options.threshold, precision=options.precision)
            rows = _peak_rows(path, found, model.classes)
            totals.update(model.classes[label] for label in found.labels)
        else:
            found = labels = model.scan(image, precision=options.precision).argmax(-1)
            rows = _share_rows(path, labels, model.classes)
            if options.masks:
                mask = dc.data.annotations.masks.painted(labels, model.classes)
                _write(options.masks / name, mask, options)
        if options.overlays:
            _write(options.overlays / name, dc.plots.overlay(image, found), options)
        yield rows
    if detects and options.csv:
        print("Found:", ", ".join(f"{totals[name]:,} of {name!r}" for name in model.classes[1:]))
    if not (detects or options.masks or options.overlays):
        warnings.warn("no masks were written; give --masks=DIR", stacklevel=1)
    dc.data.io.files.refuse_unreadable(problems)


def _peak_rows(path: Path, peaks: "dc.tasks.Peaks", classes: Sequence[str]) -> list[_Row]:
    """`count` is that of the row's class in its image. An image with nothing gets a row of 0."""
    counts = collections.Counter(peaks.labels.tolist())
    columns = (each.tolist() for each in (peaks.labels, peaks.scores, peaks.x, peaks.y))
    return [
        (str(path), classes[label], round(score, 4), x, y, counts[label])
        for label, score, x, y in zip(*columns, strict=True)
    ] or [(str(path), "", "", "", "", 0)]


def _share_rows(path: Path, labels: "np.ndarray", classes: Sequence[str]) -> list[_Row]:
    import numpy as np

    counts = np.bincount(labels.ravel(), minlength=len(classes)).tolist()
    pairs = zip(classes, counts, strict=True)
    return [(str(path), name, round(count / labels.size, 6), count) for name, count in pairs]


def _names(paths: Sequence[Path]) -> list[Path]:
    """A name for each image's PNG: its place under the images' common folder, kept unique."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 - links keep their names
    root = os.path.commonpath([path.parent for path in whole])
    short = [path.relative_to(root).with_suffix(".png") for path in whole]
    if len({str(name).casefold() for name in short}) == len(short):
        return short
    return [Path(f"{path.relative_to(root)}.png") for path in whole]


def _check_outputs(paths: Sequence[Path], names: list[Path], options: argparse.Namespace) -> None:
    """Even --overwrite must not put a mask in the place of an image, or of an overlay."""
    taken = {path.resolve() for path in paths}
    for folder in filter(None, (options.masks, options.overlays)):
        written = {(folder / name).resolve() for name in names}
        if clash := written & taken:
            raise ValueError(
                f"{min(clash)} would be replaced; give masks and overlays their own folders"
            )
        taken |= written


def _write(path: Path, pixels: "np.ndarray", options: argparse.Namespace) -> None:
    from PIL import Image

    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    files.write_new(path, content.getvalue(), overwrite=options.overwrite)
