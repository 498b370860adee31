"""EMNIST (Cohen, Afshar, Tapson and van Schaik): NIST's characters in MNIST's format."""

import string
from pathlib import Path

import numpy as np

from deepconv.data.dataset import Dataset, Splits
from deepconv.data.sets import downloads
from deepconv.data.sets.mnist import parse_idx
from deepconv.data.sets.provenance import identified

DOWNLOAD = downloads.Download(
    "gzip.zip",
    "sha256:fb9bb67e33772a9cc0b895e4ecf36d2cf35be8b709693c3564cea2a019fcda8e",
    ("https://biometrics.nist.gov/cs_links/EMNIST/",),
)
# The other lower-case letters look like their capitals, and share a class with them.
DISTINCT_LOWER_CASE = "abdefghnqrt"
_MERGED = string.digits + string.ascii_uppercase + DISTINCT_LOWER_CASE
# The classes of each split, and its numbers of training and test images.
SPLITS = {
    "balanced": (_MERGED, (112_800, 18_800)),
    "byclass": (
        string.digits + string.ascii_uppercase + string.ascii_lowercase,
        (697_932, 116_323),
    ),
    "bymerge": (_MERGED, (697_932, 116_323)),
    "digits": (string.digits, (240_000, 40_000)),
    "letters": (string.ascii_uppercase, (124_800, 20_800)),
    "mnist": (string.digits, (60_000, 10_000)),
}


def file_names(split: str) -> list[str]:
    """Returns the names of a split's training images and labels, then its test ones."""
    kinds = ("images-idx3", "labels-idx1")
    return [f"emnist-{split}-{part}-{kind}-ubyte" for part in ("train", "test") for kind in kinds]


def read(split: str, folder: Path) -> Splits:
    """Reads one of `SPLITS`, upright: the files hold every image transposed."""
    classes, counts = SPLITS[split]
    arrays = downloads.read_or_fetch(folder, file_names(split), parse_idx, [DOWNLOAD])
    first_label = 1 if split == "letters" else 0
    train, test = (
        Dataset(
            np.ascontiguousarray(images.swapaxes(1, 2))[..., None],
            labels.astype(np.int32) - first_label,
            tuple(classes),
        )
        for images, labels in (arrays[:2], arrays[2:])
    )
    return identified(f"EMNIST {split}", train, test, counts=counts)
