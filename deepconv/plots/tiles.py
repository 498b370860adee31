"""Images of any type and number of channels, laid out in rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deepconv.plots import canvas

_GAP = 0.08
"""Between pictures, as a share of their width."""
_WIDEST_INCHES = 14


def pictures(images: Any) -> np.ndarray:
    """RGB in [0, 1] for NHWC images. Three channels are colours; others lie side by side in grey.

    uint8, and floats within [0, 1], keep their brightness. Other images are each stretched.
    """
    images = np.asarray(images)
    if images.ndim != 4 or not images.size:
        raise ValueError(
            f"images must have shape (count, height, width, channels), none of them 0, got"
            f" {images.shape}; add a missing axis with images[..., None] or image[None]"
        )
    values = images.astype(np.float32) / (255 if images.dtype == np.uint8 else 1)
    if values.min() < -1e-3 or values.max() > 1 + 1e-3:
        values -= values.min(axis=(1, 2, 3), keepdims=True)
        values /= np.maximum(values.max(axis=(1, 2, 3), keepdims=True), 1e-12)
    values = values.clip(0, 1)
    return values if values.shape[-1] == 3 else _side_by_side(values)[..., None].repeat(3, -1)


def around_grey(images: np.ndarray, *, percentile: float = 100) -> np.ndarray:
    """Signed images in [0, 1]: zero is grey, and that percentile of each one's sizes is white."""
    full = np.percentile(np.abs(images), percentile, axis=(1, 2, 3), keepdims=True)
    return (0.5 + 0.5 * images / np.maximum(full, 1e-12)).clip(0, 1)


def _side_by_side(values: np.ndarray) -> np.ndarray:
    # Enlarged, or the line between two 5x5 kernels would be a fifth as wide as they are.
    zoom = max(1, 24 // values.shape[2]) if values.shape[3] > 1 else 1
    values = values.repeat(zoom, 1).repeat(zoom, 2)
    count, height, width, channels = values.shape
    across = min(channels, 2) if channels <= 8 else math.ceil(math.sqrt(channels))
    down = math.ceil(channels / across)
    spare = down * across - channels
    framed = np.pad(values, [(0, 0), (0, 1), (0, 1), (0, spare)], constant_values=1)
    blocks = framed.reshape(count, height + 1, width + 1, down, across).transpose(0, 3, 1, 4, 2)
    return blocks.reshape(count, down * (height + 1), across * (width + 1))[:, :-1, :-1]


def lay_out(
    rows: Sequence[np.ndarray], *, inches: float, above: float = 0, below: float = 0
) -> tuple[Figure, Axes, list[tuple[float, float]]]:
    """Draws rows of `pictures`. Picture `i` of a row is centred on x = `i`.

    Args:
        rows: Each (count, height, width, 3).
        inches: The width of a picture, where the figure has room.
        above: Inches left free above each row.
        below: Inches left free below each row.

    Returns:
        The figure, its axes, and the y of each row's top and bottom.
    """
    columns = max(map(len, rows))
    inches = min(inches, _WIDEST_INCHES / columns)
    half, y, spans = (1 - _GAP) / 2, 0.0, []
    for row in rows:
        top = y + above / inches
        bottom = top + 2 * half * row.shape[1] / row.shape[2]
        spans.append((top, bottom))
        y = bottom + below / inches + _GAP
    figure, axes = canvas.blank(columns * inches + 0.1, y * inches + 0.1)
    for row, (top, bottom) in zip(rows, spans, strict=True):
        for x, picture in enumerate(row):
            axes.imshow(picture, extent=(x - half, x + half, bottom, top), interpolation="nearest")
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(y - _GAP / 2, -_GAP / 2), xticks=[], yticks=[])
    axes.set_frame_on(False)
    return figure, axes, spans


def wrap(tiles: np.ndarray, columns: int) -> list[np.ndarray]:
    """`tiles` in rows of `columns`."""
    return [tiles[start : start + columns] for start in range(0, len(tiles), columns)]
