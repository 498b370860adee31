"""Checks what a model is made of and the images that it is given, and says how to mend them."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from deepconv import nets
from deepconv.model import weights
from deepconv.model.inference import Inference

MAX_SCAN_BYTES = 8 << 30


def checked_images(images: Any, model: Inference) -> Any:
    """Returns `images` as an array, unless they are not a batch of the model's raw inputs."""
    images = images if hasattr(images, "shape") else np.asarray(images)
    dtype = model.pixel_type
    if images.dtype != model.pixel_type:
        raise TypeError(
            f"images must be raw {dtype}, as in training, not {images.dtype}. For values from"
            f" 0 to 1, use (images * {model.peak}).round().astype('{dtype}')"
        )
    if tuple(images.shape[1:]) != model.input_shape:
        height, width, channels = model.input_shape
        remedy = {
            (channels, height, width): "put the channels last with images.transpose(0, 2, 3, 1)",
            (height, width): "add the channel axis with images[..., None]",
            (width, channels): "make a batch of one with image[None]",
        }.get(tuple(images.shape[1:]), "deepconv.data.read_images resizes files to fit")
        raise ValueError(
            f"images must have shape (count, {height}, {width}, {channels}), not"
            f" {tuple(images.shape)}; {remedy}"
        )
    return images


def checked_whole_image(pixels: Any, model: Inference, classes: int) -> np.ndarray:
    """Returns one image of any size with three axes, unless it cannot be scanned."""
    pixels, channels = np.asarray(pixels), model.input_shape[2]
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    checked_images(np.empty((0, *model.input_shape), pixels.dtype), model)
    if pixels.ndim != 3 or pixels.shape[2] != channels or not pixels.size:
        raise ValueError(
            f"scan takes one image of shape (height, width, {channels}), not {pixels.shape};"
            " deepconv.data.read_picture reads a file in that form"
        )
    if (size := 4 * math.prod(pixels.shape[:2]) * classes) > MAX_SCAN_BYTES:
        raise ValueError(
            f"the probabilities would take {size:,} bytes, and the limit is {MAX_SCAN_BYTES:,};"
            " scan the image in parts"
        )
    return pixels


def checked_temperature(temperature: float) -> float:
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be a positive number, got {temperature}")
    return float(temperature)


def converted(variables: nets.Variables, model: Inference) -> nets.Variables:
    """`variables` in the types that the net keeps, and without the leading axis of `pmap`."""
    leaves = jax.tree.leaves(variables)
    fronts = {np.shape(leaf)[:1] for leaf in leaves}
    # Tracing the net takes a while, and variables from training need none of this.
    if len(fronts) != 1 and all(getattr(leaf, "dtype", None) == np.float32 for leaf in leaves):
        return variables
    wanted = weights.named(model.net.variable_shapes(model.net_input_shape))

    def convert(name: str, leaf: Any) -> Any:
        like, leaf = wanted.get(name), leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
        if like is not None and leaf.ndim > like.ndim and leaf.shape[1:] == like.shape:
            leaf, *others = np.asarray(leaf)
            if not all(np.array_equal(leaf, other, equal_nan=True) for other in others):
                raise ValueError(
                    f"{name} has a leading axis, as under pmap, and differs along it. Choose one"
                    " device's variables with jax.tree.map(lambda x: x[0], variables)"
                )
        return leaf if like is None or leaf.dtype == like.dtype else leaf.astype(like.dtype)

    changed = [convert(name, leaf) for name, leaf in weights.named(variables).items()]
    if all(map(operator.is_, changed, leaves, strict=True)):
        return variables
    return jax.tree.unflatten(jax.tree.structure(variables), changed)


def variable_shapes(models: Sequence[Inference], classes: int) -> list[nets.Variables]:
    """What each member's stored variables must be like. Those of one design are traced once."""
    traced = {}
    for model in models:
        if (design := (model.net, model.net_input_shape)) not in traced:
            traced[design] = model.net.variable_shapes(model.net_input_shape)
            outputs = model.net.output_shape(model.net_input_shape)
            wanted = len(model.task.output_names([""] * classes))
            if len(outputs) == 1 and model.task.activation == "softmax" and outputs != (wanted,):
                raise ValueError(f"its net has {outputs[0]} outputs for {classes} classes")
    return [traced[model.net, model.net_input_shape] for model in models]
