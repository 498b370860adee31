"""Small NORB (LeCun, Huang and Bottou): stereo pairs of 50 toys."""

import dataclasses
from pathlib import Path
from typing import IO, Any

import numpy as np

from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io import archives
from deepconv.data.io.depth import Wishes
from deepconv.data.sets import downloads
from deepconv.data.sets.provenance import identified
from deepconv.data.sources import tfds
from deepconv.data.sources.listing import read_listings

_CLASSES = ("animal", "human", "airplane", "truck", "car")
_COUNTS = (24_300, 24_300)
_TRAIN = "smallnorb-5x46789x9x18x6x2x96x96-training"
_TEST = "smallnorb-5x01235x9x18x6x2x96x96-testing"
_SHA256 = {
    f"{_TRAIN}-dat.mat": "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
    f"{_TRAIN}-cat.mat": "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
    f"{_TRAIN}-info.mat": "de7eb932ebe7a4ee16217fead60660d0eb3d23632c2f4d1c51f88c501c17bf32",
    f"{_TEST}-dat.mat": "cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474",
    f"{_TEST}-cat.mat": "ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff",
    f"{_TEST}-info.mat": "16adf314226327ee006d1a44db8cfef52773c06c829951d5653a9f6f310248a2",
}
_MIRRORS = ("https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/",)
DOWNLOADS = [downloads.Download(f"{n}.gz", f"sha256:{h}", _MIRRORS) for n, h in _SHA256.items()]
_JPEG_COPY_FINGERPRINT = "5f26a594c642a21c"
_DTYPES = {0x1E3D4C55: "u1", 0x1E3D4C54: "<i4"}
_PAIRS_AT_ONCE = 32


def read(folder: Path) -> Splits:
    """Reads 24,300 + 24,300 pairs of 96x96, with a channel a camera and a group a toy."""
    arrays = downloads.read_or_fetch(folder, list(_SHA256), _parse, DOWNLOADS)
    parts = (arrays[:3], arrays[3:])
    train, test = (
        Dataset(images, labels, _CLASSES, 10 * labels + info[:, 0])
        for images, labels, info in parts
    )
    # The originals have each toy once under every elevation, azimuth and light.
    official = train.image_shape == (96, 96, 2) and all(
        len(np.unique(np.column_stack([labels, info]), axis=0)) == len(labels)
        for _, labels, info in parts
    )
    copies = {"JPEG copy": not official and train.fingerprint == _JPEG_COPY_FINGERPRINT}
    return identified("small NORB", train, test, counts=_COUNTS, official=official, copies=copies)


def read_tfds(builder: Any) -> Splits:
    """Reads a TFDS copy, which keeps the second camera in a feature of its own."""
    cameras = [
        read_listings(tfds.require(builder, image=image, group="instance"), "", Wishes())
        for image in ("image", "image2")
    ]
    train, test = (
        dataclasses.replace(
            cameras[0][split],
            images=np.concatenate([camera[split].images[:] for camera in cameras], axis=-1),
            classes=_CLASSES,
        )
        for split in ("train", "test")
    )
    return identified("small NORB", train, test, counts=_COUNTS, via="TFDS")


def _parse(file: IO[bytes]) -> np.ndarray:
    """Reads a NORB matrix (despite ".mat", not MATLAB's), with the cameras on the last axis."""
    magic, rank = archives.read_array(file, [2], "<i4").tolist()
    if magic not in _DTYPES or not 0 < rank <= 4:
        raise ValueError("it is not a NORB matrix")
    shape = archives.read_array(file, [max(3, rank)], "<i4").tolist()[:rank]
    array = archives.read_array(file, shape, _DTYPES[magic])
    if rank < 4:
        return array
    count, cameras, height, width = shape
    images = array.reshape(count, height, width, cameras)  # The same memory, rearranged in place.
    for start in range(0, count, _PAIRS_AT_ONCE):
        pairs = slice(start, start + _PAIRS_AT_ONCE)
        images[pairs] = np.stack(list(array[pairs].swapaxes(0, 1)), axis=-1)
    return images
