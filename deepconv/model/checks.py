"""Checks the images that a model is given, and says how to mend them."""

import math
from typing import Any

import numpy as np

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


def checked_picture(picture: Any, model: Inference, classes: int) -> np.ndarray:
    """Returns one image of any size with three axes, unless it cannot be scanned."""
    picture, channels = np.asarray(picture), model.input_shape[2]
    picture = picture[..., None] if picture.ndim == 2 else picture
    checked_images(np.empty((0, *model.input_shape), picture.dtype), model)
    if picture.ndim != 3 or picture.shape[2] != channels or not picture.size:
        raise ValueError(
            f"scan takes one image of shape (height, width, {channels}), not {picture.shape};"
            " deepconv.data.read_picture reads a file in that form"
        )
    if (size := 4 * math.prod(picture.shape[:2]) * classes) > MAX_SCAN_BYTES:
        raise ValueError(
            f"the probabilities would take {size:,} bytes, and the limit is {MAX_SCAN_BYTES:,};"
            " scan the image in parts"
        )
    return picture
