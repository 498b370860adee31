"""Data sets as NumPy arrays: the published ones by name, and your own files."""

from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io.files import find_images
from deepconv.data.io.reading import read_images, read_in_parts, read_picture
from deepconv.data.lazy import LazyImages
from deepconv.data.loading import load, load_masks, load_objects, load_splits, load_test
from deepconv.data.seen import Seen, picture_hashes
from deepconv.data.sets.catalogue import CATALOGUE
from deepconv.data.streaming import stream

__all__ = [
    "CATALOGUE",
    "Dataset",
    "LazyImages",
    "Seen",
    "Splits",
    "find_images",
    "load",
    "load_masks",
    "load_objects",
    "load_splits",
    "load_test",
    "picture_hashes",
    "read_images",
    "read_in_parts",
    "read_picture",
    "stream",
]
