"""Brings pixels of any size, depth and number of maps to the form that a network takes."""

import dataclasses
import functools

import numpy as np

from deepconv.data import limits

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclasses.dataclass(frozen=True)
class Form:
    """What every image of a data set is made into.

    Attributes:
        shape: (height, width, maps).
        peak: The value of full brightness. Images are uint16 if it is over 255.
        crop: Whether an image of other proportions loses its ends, instead of getting margins.
    """

    shape: tuple[int, int, int]
    peak: int = 255
    crop: bool = False

    def __post_init__(self) -> None:
        limits.check_input_shape(self.shape)
        if not 0 < self.peak <= 65535:
            raise ValueError(f"peak={self.peak} must lie from 1 to 65535.")

    @functools.cached_property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.peak <= 255 else np.uint16)

    def fit(self, pixels: np.ndarray) -> np.ndarray:
        """Converts one image, (height, width, maps), keeping its proportions."""
        if pixels.shape == self.shape and pixels.dtype == self.dtype:
            return pixels
        if pixels.shape[:2] != self.shape[:2]:
            pixels = (_cropped if self.crop else _with_margins)(pixels, *self.shape[:2])
        return with_depth(pixels, self.shape[2], self.peak)


def with_depth(pixels: np.ndarray, maps: int, peak: int) -> np.ndarray:
    """Converts (height, width, any maps) to `maps`, and to the type that holds `peak`."""
    if pixels.dtype != (dtype := np.uint8 if peak <= 255 else np.uint16):
        pixels = np.rint(pixels * np.float32(peak / np.iinfo(pixels.dtype).max)).astype(dtype)
    return _with_maps(pixels, maps)


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resizes (height, width, maps) bilinearly, averaging over the pixels that it merges."""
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
    """Resizes both sides by one factor."""
    height, width = (max(1, round(side * factor)) for side in pixels.shape[:2])
    return resized(pixels, height, width)


def _with_margins(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    pixels = scaled(pixels, min(height / pixels.shape[0], width / pixels.shape[1]))
    if pixels.shape[:2] == (height, width):
        return pixels
    # The median of the border is the background; repeating the edge would smear strokes.
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return centred(pixels, height, width, np.sort(border, axis=0)[len(border) // 2])


def _cropped(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    factor = min(pixels.shape[0] / height, pixels.shape[1] / width)
    rows, columns = max(1, round(height * factor)), max(1, round(width * factor))
    top, left = (pixels.shape[0] - rows) // 2, (pixels.shape[1] - columns) // 2
    return resized(pixels[top : top + rows, left : left + columns], height, width)


def _with_maps(pixels: np.ndarray, maps: int) -> np.ndarray:
    found = pixels.shape[2]
    if found == maps:
        return pixels
    if (found, maps) == (1, 3):
        return pixels.repeat(3, axis=2)
    if (found, maps) == (3, 1):
        return np.rint((pixels * _LUMA).sum(axis=2, keepdims=True)).astype(pixels.dtype)
    raise ValueError(f"it has {found} planes or pages where {maps} are needed")
