"""MNIST (LeCun, Cortes and Burges), and the IDX format that it shares with EMNIST."""

from pathlib import Path
from typing import IO

import numpy as np

from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io import archives
from deepconv.data.sets import downloads
from deepconv.data.sets.provenance import identified

DIGITS = tuple("0123456789")
_MIRRORS = (
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
)
_SHA256 = {
    "train-images-idx3-ubyte": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
DOWNLOADS = [downloads.Download(f"{n}.gz", f"sha256:{h}", _MIRRORS) for n, h in _SHA256.items()]
COUNTS = (60_000, 10_000)
_SAMPLE = "MNIST (embedded sample)"
_FINGERPRINTS = ("d3a28c008b1e3ea8", "9b84f6645df193d9")


def read(folder: Path) -> Splits:
    """Reads 60,000 + 10,000 digits of 28x28."""
    arrays = downloads.read_or_fetch(folder, list(_SHA256), parse_idx, DOWNLOADS)
    train, test = (
        Dataset(images[..., None], labels, DIGITS) for images, labels in (arrays[:2], arrays[2:])
    )
    official = (train.fingerprint, test.fingerprint) == _FINGERPRINTS
    return identified("MNIST", train, test, counts=COUNTS, official=official)


def read_sample(_: Path) -> Splits:
    """Reads the 5,000 + 1,000 digits that come with the package."""
    with np.load(Path(__file__).parent / "embedded" / "mnist_sample.npz") as arrays:
        train, test = (
            Dataset(arrays[f"{split}_images"], arrays[f"{split}_labels"], source=_SAMPLE)
            for split in ("train", "test")
        )
    return Splits(train, test=test)


def parse_idx(file: IO[bytes]) -> np.ndarray:
    """Reads an IDX array of bytes."""
    *magic, rank = archives.read_array(file, [4], "u1").tolist()
    if magic != [0, 0, 8]:
        raise ValueError("it is not an IDX file of bytes")
    return archives.read_array(file, archives.read_array(file, [rank], ">u4").tolist(), "u1")
