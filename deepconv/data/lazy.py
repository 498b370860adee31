"""Images that are read only when they are indexed."""

import abc
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

_CHUNK_BYTES = 1 << 24


@runtime_checkable
class LazyImages(Protocol):
    """What a `Dataset` needs of images that are not one array.

    An optional `fingerprint` string saves reading them all in order to identify them, and optional
    `spectra` in order to find copies.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """(count, height, width, channels)."""

    @property
    def dtype(self) -> np.dtype:
        """uint8 or uint16."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> np.ndarray: ...


class OnDemand(abc.ABC):
    """`LazyImages` that take any index into the first axis, as an array does."""

    def __init__(self, count: int, image_shape: Sequence[int], dtype: np.dtype) -> None:
        self.shape, self.dtype, self._rows = (count, *image_shape), dtype, np.arange(count)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = self._rows[index]
        return self.gather(rows.ravel()).reshape(*rows.shape, *self.shape[1:])

    @abc.abstractmethod
    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Reads the images with these indices."""


class Selection(OnDemand):
    """Some of the images of a larger collection, without a copy of them."""

    def __init__(self, images: LazyImages, indices: np.ndarray) -> None:
        if isinstance(images, Selection):
            images, indices = images.whole, images._indices[indices]
        super().__init__(len(indices), images.shape[1:], images.dtype)
        self.whole: LazyImages = images
        self._indices: np.ndarray = indices

    def gather(self, rows: np.ndarray) -> np.ndarray:
        return self.whole[self._indices[rows]]

    @property
    def spectra(self) -> np.ndarray | None:
        known = getattr(self.whole, "spectra", None)
        return None if known is None else known[self._indices]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(digest(self.whole) + self._indices.tobytes()).hexdigest()


def chunks(images: LazyImages) -> Iterator[np.ndarray]:
    """Yields all the images in order, a few megabytes at a time."""
    step = max(1, _CHUNK_BYTES // int(np.prod(images.shape[1:])))
    for start in range(0, len(images), step):
        yield images[start : start + step]


def digest(images: LazyImages) -> bytes:
    """Hashes the pixels, unless the images know a cheaper way to identify themselves."""
    if fingerprint := getattr(images, "fingerprint", None):
        return fingerprint.encode()
    hasher = hashlib.sha256()
    for chunk in chunks(images):
        hasher.update(np.ascontiguousarray(chunk).data)
    return hasher.digest()
