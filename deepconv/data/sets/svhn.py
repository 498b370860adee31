"""Street View House Numbers (Netzer, Wang, Coates, Bissacco, Wu and Ng), the cropped digits."""

import hashlib
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io import archives
from deepconv.data.sets import downloads
from deepconv.data.sets.mnist import DIGITS
from deepconv.data.sets.provenance import from_tfds, identified

_TRAIN, _TEST, _EXTRA = "train_32x32.mat", "test_32x32.mat", "extra_32x32.mat"
_SHA256 = {
    _TRAIN: "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
    _TEST: "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
    _EXTRA: "a133a4beb38a00fcdda90c9489e0c04f900b660ce8a316a5e854838379a71eb3",
}
_MIRRORS = ("http://ufldl.stanford.edu/housenumbers/",)
DOWNLOADS = [downloads.Download(n, f"sha256:{_SHA256[n]}", _MIRRORS) for n in (_TRAIN, _TEST)]
_COUNTS, _COUNTS_WITH_EXTRA = (73_257, 26_032), (604_388, 26_032)


class _File(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    official: bool


def read(folder: Path) -> Splits:
    """Reads 73,257 + 26,032 digits of 32x32, and the 531,131 extra ones if their file is there."""
    first, last = downloads.read_or_fetch(folder, [_TRAIN, _TEST], _parse, DOWNLOADS)
    extra = archives.read_files(folder, [_EXTRA], _parse).values()
    train, test = _joined([first, *extra]), _joined([last])
    official = all(file.official for file in (first, last, *extra))
    name, counts = (
        ("SVHN with extra", _COUNTS_WITH_EXTRA) if extra else ("SVHN without extra", _COUNTS)
    )
    # The published errors come from training with the extra digits.
    return identified(name, train, test, counts=counts, official=official, comparable=bool(extra))


def read_tfds(builder: Any) -> Splits:
    """Reads a TFDS copy."""
    return from_tfds("SVHN with extra", _COUNTS_WITH_EXTRA, builder, train="train+extra")


def _joined(files: list[_File]) -> Dataset:
    labels = np.concatenate([file.labels for file in files])
    images = np.empty((len(labels), *files[0].images.shape[1:]), np.uint8)
    return Dataset(np.concatenate([file.images for file in files], out=images), labels, DIGITS)


def _parse(file: IO[bytes]) -> _File:
    from scipy.io import matlab

    checksum = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[arg-type]
    file.seek(0)
    try:
        arrays = matlab.loadmat(file)
        images, labels = arrays["X"].transpose(3, 0, 1, 2), arrays["y"].ravel().astype(np.int32)
    except (matlab.MatReadError, OSError, KeyError, IndexError) as error:
        raise ValueError(f"it is not a whole MATLAB file of X and y ({error})") from None
    return _File(images, np.where(labels == 10, 0, labels), checksum in _SHA256.values())
