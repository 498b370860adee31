"""Saliency and Grad-CAM, drawn over the images that they explain."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from deepconv.data.io import resize
from deepconv.model import Predictor, attribution
from deepconv.plots import canvas, tiles

MOST_IMAGES = 24
_COLUMNS = 8
_OPACITY = 0.65
_LONGEST_SIDE = 2048


def saliency(
    model: Predictor, images: Any, classes: Any = None, *, key: jax.Array | None = None
) -> Figure:
    """The first 24 images, each above its `deepconv.model.saliency`, whose arguments these are."""
    return _figure(attribution.saliency, "Saliency", model, images, classes, key)


def grad_cam(
    model: Predictor,
    images: Any,
    classes: Any = None,
    *,
    layer: int | str | None = None,
    key: jax.Array | None = None,
) -> Figure:
    """The first 24 images, each above its `deepconv.model.grad_cam`, whose arguments these are."""
    method = functools.partial(attribution.grad_cam, layer=layer)
    return _figure(method, "Grad-CAM", model, images, classes, key)


def blended(images: Any, heat: np.ndarray) -> np.ndarray:
    """RGB in [0, 1]: heat from 0 to 1, (count, height, width), in colour over the grey images."""
    grey = tiles.pictures(np.asarray(images).mean(-1, keepdims=True) / 255)
    return (1 - _OPACITY) * grey + _OPACITY * matplotlib.colormaps["inferno"](heat)[..., :3]


def on_original(image: np.ndarray, heat: np.ndarray, *, crop: bool = False) -> np.ndarray:
    """`blended`, as uint8, on an image of any size that was scaled to fit the model and its `heat`.

    An image of over 2,048 pixels a side is reduced to that. With `crop`, the picture is the middle
    of the image, which is all that the model saw.
    """
    image = resize.without_margins(image, *heat.shape) if crop else image
    heat = resize.without_margins(heat[..., None], *image.shape[:2])
    image = resize.scaled(image, min(1, _LONGEST_SIDE / max(image.shape[:2])))
    heat = resize.resized(heat, *image.shape[:2])[..., 0]
    return np.rint(255 * blended(image[None], heat[None])[0]).astype(np.uint8)


def _figure(
    method: Callable[..., np.ndarray],
    title: str,
    model: Predictor,
    images: Any,
    classes: Any,
    key: jax.Array | None,
) -> Figure:
    images = model.check_images(images)
    if not len(images):
        raise ValueError("there are no images to draw; give at least one")
    shown = np.asarray(images[:MOST_IMAGES])
    if classes is None:
        chosen = attribution.class_indices(model, shown, None, key)
    else:
        chosen = attribution.class_indices(model, images, classes, key)[:MOST_IMAGES]
    heat = method(model, shown, chosen, key=key)
    # Channels that are not colours are averaged, so that both pictures have one shape.
    plain = shown if shown.shape[-1] == 3 else shown.mean(-1, keepdims=True).astype(shown.dtype)
    pairs = np.concatenate([tiles.pictures(plain), blended(shown, heat)], 1)
    figure, axes, spans = tiles.lay_out(tiles.wrap(pairs, _COLUMNS), inches=1.2, above=0.2)
    style = {"ha": "center", "fontsize": 8, "annotation_clip": False, **canvas.plain()}
    style["textcoords"] = "offset points"
    for place, index in enumerate(chosen):
        row, x = divmod(place, _COLUMNS)
        name = canvas.legible(model.classes[index], 18)
        axes.annotate(name, (x, spans[row][0]), (0, 3), **style)
        if not heat[place].any():
            axes.annotate("no evidence", (x, spans[row][1]), (0, 4), color="white", **style)
    kind = "predicted" if classes is None else "chosen"
    axes.set_title(f"{title} of the {kind} class", fontsize=10)
    figure.set_size_inches(max(figure.get_figwidth(), 3), figure.get_figheight() + 0.3)
    return figure
