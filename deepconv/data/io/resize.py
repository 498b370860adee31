"""Brings images of any size to the form that a network takes."""

import dataclasses

import numpy as np

from deepconv.data import limits
from deepconv.data.io.depth import Depth


@dataclasses.dataclass(frozen=True)
class Form:
    """What every image of a data set is made into.

    Attributes:
        size: (height, width).
        depth: The channels and the scale.
        crop: Whether an image of other proportions loses its ends, instead of getting margins.
    """

    size: tuple[int, ...]
    depth: Depth
    crop: bool = False

    def __post_init__(self) -> None:
        limits.check_input_shape(self.shape)
        if not 0 < self.depth.peak <= 65535:
            raise ValueError(f"peak={self.depth.peak} must lie from 1 to 65535.")

    def __repr__(self) -> str:
        """Part of fingerprints, so it must not change."""
        return f"Form(shape={self.shape}, peak={self.depth.peak}, crop={self.crop})"

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, self.depth.channels)

    def fit(self, pixels: np.ndarray) -> np.ndarray:
        """Converts one image, (height, width, channels), keeping its proportions."""
        pixels = self.depth.checked(pixels)
        if pixels.shape[:2] != self.size:
            pixels = (_cropped if self.crop else _with_margins)(pixels, *self.size)
        return self.depth.convert(pixels)


def method(height: int, width: int) -> str:
    """How a file is brought to this size, in words, for those who have only an exported model."""
    return (
        f"Decode a JPEG after Pillow's Image.draft(None, ({max(height, width)},) * 2). Turn the"
        " image upright as EXIF says, and lay it on white if it is transparent. Multiply its height"
        f" and width by min({height} / height, {width} / width), round them (halves to even), and"
        " resize it with Pillow's antialiased Image.BILINEAR. Put it in the middle of"
        f" {height} rows and {width} columns, with the odd pixel below and to the right. Fill the"
        " margins with each channel's upper median over the resized image's first and last row and"
        " column, with the corners counted twice."
    )


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resizes (height, width, channels) bilinearly, averaging over the pixels that it merges."""
    from PIL import Image

    def resize(plane: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR))

    if pixels.shape[:2] == (height, width):
        return pixels
    if pixels.shape[2] == 3 and pixels.dtype == np.uint8:
        return resize(pixels)
    return np.stack([resize(plane) for plane in pixels.transpose(2, 0, 1)], axis=-1)


def centred(pixels: np.ndarray, height: int, width: int, fill: np.ndarray | int) -> np.ndarray:
    """Puts an image in the middle of a larger one of a plain colour."""
    canvas = np.full((height, width, pixels.shape[2]), fill, pixels.dtype)
    top, left = (height - pixels.shape[0]) // 2, (width - pixels.shape[1]) // 2
    canvas[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    return canvas


def scaled(pixels: np.ndarray, factor: float) -> np.ndarray:
    """Resizes height and width by one factor."""
    height, width = (max(1, round(size * factor)) for size in pixels.shape[:2])
    return resized(pixels, height, width)


def _with_margins(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    pixels = scaled(pixels, min(height / pixels.shape[0], width / pixels.shape[1]))
    if pixels.shape[:2] == (height, width):
        return pixels
    # The median of the border is the background; repeating the edge would smear strokes.
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return centred(pixels, height, width, np.sort(border, axis=0)[len(border) // 2])


def without_margins(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """The part of `pixels` that an image of that size fills once it has been fitted to theirs."""
    factor = min(pixels.shape[0] / height, pixels.shape[1] / width)
    rows, columns = (max(1, round(size * factor)) for size in (height, width))
    top, left = (pixels.shape[0] - rows) // 2, (pixels.shape[1] - columns) // 2
    return pixels[top : top + rows, left : left + columns]


def _cropped(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    factor = min(pixels.shape[0] / height, pixels.shape[1] / width)
    rows, columns = max(1, round(height * factor)), max(1, round(width * factor))
    top, left = (pixels.shape[0] - rows) // 2, (pixels.shape[1] - columns) // 2
    return resized(pixels[top : top + rows, left : left + columns], height, width)
