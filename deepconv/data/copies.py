"""Finds pictures that stand in two data sets."""

import hashlib

import numpy as np

from deepconv.data import lazy
from deepconv.data.dataset import Dataset


def picture_hashes(data: Dataset) -> np.ndarray:
    """A uint64 for each image. Images with the same pixels, as the net sees them, get the same."""
    digests = (
        hashlib.sha256(picture.tobytes()).digest()[:8]
        for chunk in lazy.chunks(data.images)
        for picture in chunk
    )
    return np.frombuffer(b"".join(digests), "<u8")
