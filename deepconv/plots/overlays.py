"""Masks, objects and what a scan found, drawn on the image."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from deepconv.data import Dataset
from deepconv.data.annotations import palettes
from deepconv.data.annotations.objects import objects_of
from deepconv.model import Predictor
from deepconv.plots import canvas, tiles
from deepconv.tasks import Objects, Peaks
from deepconv.tasks.matching import match

_LONGEST_SIDE = 2048
_LONGEST_IN_A_FIGURE = 512  # with more pixels, crosses and outlines would be too fine to see
_TINT = 0.4
_DIMMED = 0.25
# Red is kept for mistakes, and grey would not show.
_PALETTE = matplotlib.colormaps["tab10"](np.array([9, 8, 2, 4, 0, 1, 6, 5]))[:, :3]
_PALETTE = (_PALETTE / _PALETTE.max(1, keepdims=True)).astype(np.float32)
_WRONG = (1.0, 0.15, 0.15)
_CROSS = np.array([(0, 0), *((s * r, 0) for s in (1, -1) for r in (1, 2))])
_CROSS = np.concatenate([_CROSS, _CROSS[:, ::-1]])


def overlay(picture: Any, found: np.ndarray | Peaks | Objects) -> np.ndarray:
    """An image with its classes tinted, peaks marked or objects outlined, as uint8 RGB.

    Args:
        picture: (height, width, channels). Over 2,048 pixels a side, only every nth pixel is shown.
        found: A class for each pixel, such as `model.scan(picture).argmax(-1)`, of which class 0
            stays bare; or peaks; or objects.
    """
    step = _step(picture, _LONGEST_SIDE)
    rgb = _grey_or_colour(np.atleast_3d(picture)[::step, ::step])
    if isinstance(found, Peaks):
        _mark(rgb, found.y // step, found.x // step, _colours(found.labels))
    elif isinstance(found, Objects):
        _outline(rgb, found, step)
    else:
        rgb = _tinted(rgb, found[::step, ::step])
    return np.rint(255 * rgb).astype(np.uint8)


def labelled(data: Dataset, *, count: int = 4) -> Figure:
    """The first images of `data`, above their masks or objects. Ignored pixels are dark."""
    if data.labels.ndim != 3:
        raise ValueError(f"{data} has no masks; draw its images with sheet")
    data = data.take(slice(count))
    step = _step(data.labels[0], _LONGEST_IN_A_FIGURE)
    images = [_grey_or_colour(picture[::step, ::step]) for picture in data.images[:]]
    return _figure({"Image": images, "Labelled": _truths(data, step)}, data.classes, {})


def overlays(model: Predictor, data: Dataset, *, count: int = 3) -> Figure:
    """The first images of `data` with their labels, above what `model` finds; mistakes are red."""
    data = palettes.matched(data.take(slice(count)), model)
    model.check_data(data)
    step, answers = _step(data.labels[0], _LONGEST_IN_A_FIGURE), []
    draw = {"detect": _draw_peaks}.get(model.trained_for.kind, _draw_classes)
    for index, (mask, instances) in enumerate(objects_of(data)):
        picture = model.trained_for.scanned_image(data, index)
        answers.append(_dimmed(draw(model, picture, mask, instances, step), mask[::step, ::step]))
    rows = {"Labelled": _truths(data, step), "Found": answers}
    return _figure(rows, model.classes, {"mistake": _WRONG})


def _draw_classes(
    model: Predictor, picture: np.ndarray, mask: np.ndarray, instances: np.ndarray, step: int
) -> np.ndarray:
    guess, shown = model.scan(picture)[::step, ::step].argmax(-1), mask[::step, ::step]
    rgb = _tinted(_backdrop(picture[::step, ::step]), guess)
    rgb[(guess != shown) & (shown >= 0)] = _WRONG
    return rgb


def _draw_peaks(
    model: Predictor, picture: np.ndarray, mask: np.ndarray, instances: np.ndarray, step: int
) -> np.ndarray:
    rgb, objects = _backdrop(picture[::step, ::step]), instances[::step, ::step]
    task, maps = model.trained_for, model.scan(picture)
    peaks = task.peaks(maps, model.threshold)
    if getattr(task, "outlines", False):
        _outline(rgb, task.objects(maps, model.threshold, peaks), step)
    hits = match(peaks, mask, instances)
    missed = ~np.isin(objects, instances[peaks.y, peaks.x][hits])
    rgb[missed & _rims(objects)] = _WRONG
    false = ~hits & (mask[peaks.y, peaks.x] >= 0)
    colours = np.where(false[:, None], _WRONG, _colours(peaks.labels))
    _mark(rgb, peaks.y // step, peaks.x // step, colours)
    return rgb


def _step(picture: np.ndarray, longest: int) -> int:
    return -(-max(picture.shape[:2]) // longest)


def _truths(data: Dataset, step: int) -> list[np.ndarray]:
    """Each image with its labels tinted, and a bare line between objects that touch."""
    masks, drawn = data.labels[:, ::step, ::step], []
    for index, mask in enumerate(masks):
        if data.instances is not None:
            objects = data.instances[index, ::step, ::step]
            mask = np.where((objects > 0) & (_neighbours(objects) > objects).any(0), 0, mask)
        rgb = _tinted(_backdrop(data.images[index][::step, ::step]), mask)
        drawn.append(_dimmed(rgb, mask))
    return drawn


def _figure(
    rows: Mapping[str, list[np.ndarray]], classes: Sequence[str], other_colours: Mapping[str, Any]
) -> Figure:
    """Named rows of RGB pictures, over a legend of as many classes as there are colours."""
    figure, axes, spans = tiles.lay_out([np.stack(row) for row in rows.values()], inches=2.6)
    axes.set_yticks(np.mean(spans, axis=1), list(rows), rotation=90, va="center")
    axes.tick_params(length=0)
    entries = [*zip(classes[1:], _PALETTE, strict=False), *other_colours.items()]
    patches = [Patch(color=tuple(colour)) for _, colour in entries]
    names = [canvas.legible(name, 20) for name, _ in entries]
    entry_inches = 0.7 + 0.09 * max(map(len, names), default=0)
    columns = max(1, int(figure.get_figwidth() / entry_inches))
    box = figure.legend(patches, names, loc="outside lower center", ncols=columns, frameon=False)
    for text in box.get_texts():
        text.set(**canvas.plain())
    figure.set_figheight(figure.get_figheight() + 0.3 * math.ceil(len(entries) / columns))
    return figure


def _tinted(rgb: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Tints go on grey: on the image's own colours they would not match the legend."""
    grey = rgb.mean(2, keepdims=True)
    return np.where(labels[..., None] > 0, grey + _TINT * (_colours(labels) - grey), rgb)


def _backdrop(picture: np.ndarray) -> np.ndarray:
    """The image in grey, so that every colour in a figure is one of its legend's."""
    return _grey_or_colour(picture.mean(2, keepdims=True))


def _dimmed(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask[..., None] < 0, _DIMMED * rgb, rgb)


def _grey_or_colour(picture: np.ndarray) -> np.ndarray:
    """RGB in [0, 1], stretched: microscopes use little of their range."""
    values = picture if picture.shape[2] == 3 else picture.mean(2, keepdims=True).repeat(3, 2)
    low, high = np.percentile(values, [0, 99.9])
    return ((values - low) / max(high - low, 1)).clip(0, 1).astype(np.float32)


def _colours(labels: np.ndarray) -> np.ndarray:
    return _PALETTE[(labels - 1) % len(_PALETTE)]


def _neighbours(values: np.ndarray) -> np.ndarray:
    """(4, height, width): the value above, below, left and right of each pixel."""
    around = np.pad(values, 1, "edge")
    return np.stack([around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]])


def _rims(numbers: np.ndarray) -> np.ndarray:
    return (numbers > 0) & (_neighbours(numbers) != numbers).any(0)


def _outline(rgb: np.ndarray, objects: Objects, step: int) -> None:
    numbers = objects.numbers[::step, ::step]
    rims = _rims(numbers)
    rgb[rims] = _colours(objects.labels[numbers[rims] - 1])


def _mark(rgb: np.ndarray, rows: np.ndarray, columns: np.ndarray, colours: np.ndarray) -> None:
    """Draws crosses on a dark rim, so that they show on bright objects too."""
    rim = np.concatenate([_CROSS + shift for shift in _CROSS[np.abs(_CROSS).sum(1) == 1]])
    for offsets, paint in (rim, 0), (_CROSS, colours):
        for down, right in offsets:
            y, x = (rows + down).clip(0, len(rgb) - 1), (columns + right).clip(0, rgb.shape[1] - 1)
            rgb[y, x] = paint
