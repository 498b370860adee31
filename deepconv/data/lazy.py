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

    Indexing by a slice, or by an array of increasing indices, must give those images as an array.
    An HDF5 data set does. An optional `fingerprint` string saves reading all the images in order
    to identify them; it must change whenever they do.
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


class External(OnDemand):
    """A user's own `LazyImages`. Like HDF5, they are asked only for increasing indices."""

    def __init__(self, images: LazyImages) -> None:
        super().__init__(len(images), images.shape[1:], np.dtype(images.dtype))
        self._images = images

    def gather(self, rows: np.ndarray) -> np.ndarray:
        wanted, places = np.unique(rows, return_inverse=True)
        if not len(wanted):
            return np.empty((0, *self.shape[1:]), self.dtype)
        first, last = wanted[[0, -1]].tolist()
        is_run = last - first < len(wanted)
        images = np.asarray(self._images[slice(first, last + 1) if is_run else wanted])
        if (images.shape, images.dtype) != (shape := (len(wanted), *self.shape[1:]), self.dtype):
            raise ValueError(
                f"{type(self._images).__name__} gave {images.dtype} {images.shape} for"
                f" {len(wanted)} images; its shape and dtype promise {self.dtype} {shape}."
            )
        return images[places]

    @property
    def fingerprint(self) -> str | None:
        return getattr(self._images, "fingerprint", None)


class Selection(OnDemand):
    """Some of the images of a larger collection, without a copy of them."""

    def __init__(self, images: LazyImages, indices: np.ndarray) -> None:
        if isinstance(images, Selection):
            indices = images._indices[indices]
            images = images.whole
        super().__init__(len(indices), images.shape[1:], images.dtype)
        self.whole: LazyImages = images
        self._indices: np.ndarray = indices

    def gather(self, rows: np.ndarray) -> np.ndarray:
        return self.whole[self._indices[rows]]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(digest(self.whole) + self._indices.tobytes()).hexdigest()


def remembered(images: LazyImages, name: str) -> np.ndarray | None:
    """What files that stay on disk have kept of each image under `name`; None for other images."""
    if not isinstance(images, Selection):
        return getattr(images, name, None)
    known = remembered(images.whole, name)
    return None if known is None else known[images._indices]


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
