"""A data set's features, projected to two dimensions."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.offsetbox import AnnotationBbox, OffsetImage

from deepconv.data import Dataset
from deepconv.model import Predictor
from deepconv.plots import canvas, lines, tiles

_MOST_CLASSES_NAMED = 36
_THUMBNAIL_POINTS = 24
_THUMBNAIL_SPACING = 0.08
"""The least distance between two thumbnails, as a share of the chart."""


def embedding(
    model: Predictor,
    data: Dataset,
    *,
    layer: int | str | None = None,
    project: Callable[[np.ndarray], Any] | None = None,
    thumbnails: bool = False,
    most: int = 2000,
    key: jax.Array | None = None,
) -> Figure:
    """A point for each image, placed by its features and coloured by its label.

    Args:
        model: A model or a committee.
        data: Images with one class each.
        layer: As for `model.features`.
        project: From (count, features) to (count, 2), such as scikit-learn's
            `TSNE().fit_transform`. By default, the first two principal components.
        thumbnails: Whether to draw as many of the images as fit without overlapping.
        most: Of a larger set, a fixed random sample of this size is drawn.
        key: As for `model.features`.
    """
    if not isinstance(data, Dataset) or data.labels.ndim != 1 or data.labels.dtype.kind == "f":
        raise ValueError(f"data must be a Dataset with one class for each image, got {data!r}")
    if min(len(data), most) < 2:
        raise ValueError(f"a map needs at least 2 images, got {min(len(data), most)}")
    chosen = np.sort(np.random.default_rng(0).permutation(len(data))[:most])
    images, labels = np.asarray(data.images[chosen]), data.labels[chosen]
    features = model.features(images, layer=layer, key=key).reshape(len(images), -1)
    points = np.asarray((project or principal_components)(features))
    if points.shape != (len(images), 2):
        raise ValueError(f"project must return the shape {(len(images), 2)}, got {points.shape}")

    axis = "dimension" if project else "principal component"
    figure, axes = canvas.chart(f"{axis} 1", f"{axis} 2")
    figure.set_figheight(5.2)
    present, ranks = np.unique(labels, return_inverse=True)
    colours = lines.colours(len(present))
    axes.scatter(points[:, 0], points[:, 1], c=colours[ranks], s=10, linewidths=0, alpha=0.8)
    if thumbnails:
        _add_thumbnails(axes, points, images, colours[ranks])
    if len(present) <= _MOST_CLASSES_NAMED:
        entries: list[tuple[Artist, str]] = [
            (Line2D([], [], color=colour, marker="o", linestyle=""), data.classes[label])
            for label, colour in zip(present, colours, strict=True)
        ]
        canvas.legend(figure, entries)
    return figure


def principal_components(features: np.ndarray) -> np.ndarray:
    """Each row's coordinates along the two directions of most variance."""
    centred = features - features.mean(0, keepdims=True)
    # The Gram matrix is (count, count), however many features an early layer has.
    variances, vectors = np.linalg.eigh((centred @ centred.T).astype(np.float64))
    points = vectors[:, [-1, -2]] * np.sqrt(variances[None, [-1, -2]].clip(0))
    farthest = points[np.abs(points).argmax(0), [0, 1]]
    return points * np.sign(farthest)[None]  # an eigenvector's sign is arbitrary


def _add_thumbnails(
    axes: Axes, points: np.ndarray, images: np.ndarray, colours: np.ndarray
) -> None:
    places = points / np.maximum(np.ptp(points, axis=0), 1e-12)[None]
    drawn: list[int] = []
    for index, place in enumerate(places):
        if (np.abs(places[drawn] - place[None]).max(1) > _THUMBNAIL_SPACING).all():
            drawn.append(index)
    for index, picture in zip(drawn, tiles.pictures(images[drawn]), strict=True):
        box = OffsetImage(picture, zoom=_THUMBNAIL_POINTS / max(picture.shape[:2]))
        frame = {"edgecolor": colours[index], "linewidth": 1.5}
        axes.add_artist(AnnotationBbox(box, tuple(points[index]), pad=0.05, bboxprops=frame))
