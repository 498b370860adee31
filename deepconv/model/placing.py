"""Carries a heat map over a layer's positions back to the pixels of the raw image."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import image, nets
from deepconv.model.inference import Inference
from deepconv.nets.net import LayerName

_GROWTH = 7680
"""Pixels added to measure a stride. Every usual stride divides it."""


def to_image(heat: jax.Array, layer: LayerName, model: Inference, pixels: jax.Array) -> jax.Array:
    """Interpolates `heat`, (count, rows, columns), at each of `pixels`. What was cut off gets 0."""
    shape = model.net_input_shape
    strides = _strides(model.net, layer, shape, heat.shape[1:])
    down, across = map(_interpolation, shape[:2], heat.shape[1:], strides, strict=False)
    heat = jnp.einsum("yr,nrc,xc->nyx", down, heat, across, precision="highest")
    moves = []
    crop = image.Views(crop=model.views.crop)
    steps: list[Callable[[jax.Array], jax.Array]] = [*model.preprocess, lambda x: crop(x)[0]]
    for step in steps:
        result = step(pixels)
        if result.shape[:3] != pixels.shape[:3] or isinstance(step, image.NormalizeWidth):
            moves.append((jax.vjp(step, pixels)[1], result))
        pixels = result
    # Each pixel gets the mean of the places that it went to, weighted as it counted there.
    for pull_back, result in reversed(moves):
        (total,) = pull_back(jnp.broadcast_to(heat[..., None], result.shape))
        (weight,) = pull_back(jnp.ones_like(result))
        total, weight = total.sum(-1), weight.sum(-1)
        heat = jnp.where(abs(weight) > 1e-6, total / weight, 0)
    return heat


def _strides(
    net: nets.Net, layer: LayerName, shape: nets.Shape, cells: nets.Shape
) -> tuple[float, float]:
    """The pixels between two of the layer's positions, from how its output grows with the input.

    Valid convolutions leave a border, so the positions need not span the image. They are taken to
    span it where the layers take only one size.
    """
    larger = shape[0] + _GROWTH, shape[1] + _GROWTH, shape[2]
    grown = cells
    with contextlib.suppress(Exception):  # a user's code may refuse that size in any way
        for name, output in net.layer_shapes(larger):
            grown = output if name == layer else grown
    down, across = (
        _GROWTH / (now - was) if now > was else size / was
        for size, was, now in zip(shape, cells, grown, strict=False)
    )
    return down, across


def _interpolation(size: int, cells: int, stride: float) -> np.ndarray:
    """(size, cells) linear weights for evenly spaced cells about the middle of an axis."""
    centres = (size - 1) / 2 + stride * (np.arange(cells) - (cells - 1) / 2)
    columns = [np.interp(np.arange(size), centres, one) for one in np.eye(cells)]
    return np.stack(columns, 1).astype(np.float32)
