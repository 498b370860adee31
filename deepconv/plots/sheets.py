"""Sheets of images: samples, distortions, preprocessing and learned filters."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from deepconv import image
from deepconv.model import Predictor
from deepconv.plots import canvas, tiles

MOST_IN_A_ROW = 24
_EPOCHS_SHOWN = 4
_PIXELS_AN_INCH = 100  # fewer than a figure has, which leaves room for the gaps
_WIDEST_PICTURE_INCHES = 2.6


def sheet(rows: Mapping[str, Any]) -> Figure:
    """A labelled row for each batch of images, showing its first 24.

    Three channels are drawn as colours, and others side by side in grey. uint8 images, and
    floats within [0, 1], keep their brightness; others are each stretched from black to white.

    Args:
        rows: Each row's name, and its images: (count, height, width, channels).
    """
    if not rows:
        raise ValueError("rows is empty; give each row a name: {'training': images}")
    drawn = [tiles.pictures(images[:MOST_IN_A_ROW]) for images in rows.values()]
    wide = any(row.shape[2] > 1.5 * row.shape[1] for row in drawn)
    unshrunk = min(max(row.shape[2] for row in drawn) / _PIXELS_AN_INCH, _WIDEST_PICTURE_INCHES)
    figure, axes, spans = tiles.lay_out(drawn, inches=max(1.3 if wide else 0.7, unshrunk))
    middles = [(top + bottom) / 2 for top, bottom in spans]
    axes.set_yticks(middles, [canvas.legible(name) for name in rows], **canvas.plain())
    axes.tick_params(length=0)
    axes.set_anchor("E")  # spare room goes to the names
    margin = max(label.get_window_extent().width for label in axes.get_yticklabels())
    figure.set_figwidth(figure.get_figwidth() + margin / figure.dpi + 0.1)
    return figure


def distortions(key: jax.Array, distort: image.Distort, images: Any) -> Figure:
    """Images, raw or preprocessed, and how `distort` might show them in four epochs."""
    originals = _floats(images)
    rows = {"original": originals}
    apply = jax.jit(distort.__call__)
    for epoch in range(1, _EPOCHS_SHOWN + 1):
        distorted = apply(jax.random.fold_in(key, epoch), originals)
        # A few values past the originals' range would have the whole row stretched.
        in_range = originals.min() >= 0 and originals.max() <= 1
        rows[f"epoch {epoch}"] = np.clip(distorted, 0, 1) if in_range else np.asarray(distorted)
    return sheet(rows)


def preprocessed(steps: Mapping[str, Sequence[image.Step]], raw_images: Any) -> Figure:
    """The same images under each preprocessing. An entry with no steps shows the originals."""
    originals = jax.numpy.asarray(_floats(raw_images))
    return sheet({name: image.preprocess(each, originals) for name, each in steps.items()})


def filters(model: Predictor) -> Figure:
    """The kernels of the first convolution (of a committee's first member).

    Each is scaled on its own, with zero as middle grey. After a whitening layer they are shown as
    the filters on pixels that the two layers make together.
    """
    drawn = tiles.pictures(tiles.around_grey(np.moveaxis(_first_kernel(model), -1, 0)))
    columns = min(len(drawn), 2 * math.ceil(math.sqrt(len(drawn))))
    figure, _, _ = tiles.lay_out(tiles.wrap(drawn, columns), inches=max(0.5, 6 / max(columns, 6)))
    figure.set_facecolor("steelblue")  # any grey would merge with some of the weights
    return figure


def _first_kernel(predictor: Predictor) -> np.ndarray:
    model = predictor.members[0]
    leaves = jax.tree.leaves_with_path(model.variables["params"])
    kernels = [leaf for _, leaf in sorted(leaves, key=lambda item: len(item[0])) if leaf.ndim == 4]
    if not kernels:
        raise ValueError(f"{model} has no convolution, so there are no filters to draw")
    if not model.net.steps:
        # A Linen module's names have no order, but its first kernel reads the image's channels.
        kernels.sort(key=lambda kernel: kernel.shape[2] != model.net_input_shape[-1])
    kernel = np.asarray(kernels[0], np.float32)
    whitening = model.variables.get("state", {}).get("whiten0", {}).get("kernel")
    if whitening is None or whitening.shape[3] != kernel.shape[2]:
        return kernel
    return _composed(np.asarray(whitening), kernel)


def _composed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The kernel of two convolutions in a row."""
    size, side = len(first), len(first) + len(second) - 1
    both = np.zeros((side, side, first.shape[2], second.shape[3]), np.float32)
    for row, column in np.ndindex(second.shape[:2]):
        both[row : row + size, column : column + size] += first @ second[row, column]
    return both


def _floats(images: Any) -> np.ndarray:
    shown = np.asarray(images[:MOST_IN_A_ROW])
    if np.issubdtype(shown.dtype, np.floating):
        return shown
    peak = 255 if shown.dtype == np.uint8 else max(1, int(shown.max()))
    return np.asarray(image.to_float(shown, peak))
