"""Scanned characters to the MNIST convention: bright ink, centred on black."""

import numpy as np

from deepconv.data.io import resize

# Scans that have been through lossy compression have paper that is not quite white.
_PALEST_INK = 240


def glyph(scan: np.ndarray, *, box: int, size: int) -> bytes:
    """Scales the dark ink of a (height, width) scan to fit `box`, in a square of `size` pixels."""
    rows = np.flatnonzero(scan.min(axis=1) <= _PALEST_INK)
    columns = np.flatnonzero(scan.min(axis=0) <= _PALEST_INK)
    if not len(rows):
        return bytes(size * size)
    ink = ~scan[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1, None]
    return resize.centred(resize.scaled(ink, box / max(ink.shape)), size, size, 0).tobytes()


def as_images(glyphs: bytearray, size: int) -> np.ndarray:
    """Views glyphs that were appended to one another, so that they are never in memory twice."""
    return np.frombuffer(glyphs, np.uint8).reshape(-1, size, size, 1)
