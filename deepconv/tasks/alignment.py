"""Labels that lie a fraction of a pixel off their images, as they do after a shift in registration.

A net cannot learn such an offset from flipped and turned tiles, so it is measured after training.
"""

from collections.abc import Iterable

import numpy as np

Offset = tuple[float, float]
"""Pixels down, and to the right; each from -1 to 1."""

_LEAST = 0.1  # interpolating for less would blur more than it mends


def measured(scans: Iterable[tuple[np.ndarray, np.ndarray]]) -> Offset:
    """The shift that fits probabilities to their masks: one step of Lucas and Kanade's method."""
    products, squares = np.zeros((2, 2))
    for probabilities, mask in scans:
        for label in range(probabilities.shape[2]):
            found = probabilities[..., label]
            for axis in np.flatnonzero(np.array(mask.shape) > 1):
                slope = np.gradient(found, axis=axis) * (mask >= 0)
                products[axis] += np.sum(slope * (found - (mask == label)))
                squares[axis] += np.sum(slope**2)
    steps = np.clip(products / np.maximum(squares, 1), -1, 1).round(2)
    down, right = np.where(np.abs(steps) < _LEAST, 0, steps).tolist()
    return down, right


def taps(offset: Offset) -> dict[int, np.ndarray]:
    """For each axis with a shift, the weights of the pixel before, the pixel and the one after."""
    return {
        axis: np.float32([max(step, 0), 1 - abs(step), max(-step, 0)])
        for axis, step in enumerate(offset)
        if step
    }


def shift(maps: np.ndarray, offset: Offset) -> np.ndarray:
    """Moves (height, width, channels) in place, by linear interpolation."""
    from scipy import ndimage

    for axis, weights in taps(offset).items():
        ndimage.correlate1d(maps, weights, axis, maps, "nearest")
    return maps
