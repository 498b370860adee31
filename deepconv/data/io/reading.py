"""Image files to arrays of one form, in the one way that training and prediction share."""

import functools
import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from deepconv.data import limits
from deepconv.data.io.files import Encoded, PathLike, Traits, as_list, on_disk, refuse_unreadable
from deepconv.data.io.resize import Form

_BYTES_IN_A_PART = 1 << 26


def read_images(
    paths: PathLike | Iterable[PathLike], shape: Sequence[int], *, peak: int = 255
) -> np.ndarray:
    """Reads image files into the very array that training on them would get.

    Each is turned upright, scaled to fit with its proportions kept, and given margins of its
    border's colour.

    Args:
        paths: The files.
        shape: The model's (height, width, maps).
        peak: The model's `Dataset.peak`.

    Returns:
        (count, height, width, maps): uint8, or uint16 if `peak` is over 255.

    Raises:
        ValueError: Naming every file that cannot be read.
    """
    return ImageFiles(on_disk(as_list(paths)), _form(shape, peak))[:]


def read_in_parts(
    paths: Sequence[PathLike], shape: Sequence[int], *, peak: int = 255
) -> Iterator[tuple[Sequence[PathLike], np.ndarray]]:
    """Like `read_images`, in bounded memory: yields some of the paths with their images.

    Raises:
        ValueError: After all that can be read has been yielded, naming every other file.
    """
    form, encoded = _form(shape, peak), on_disk(paths)
    size = 1 << max(0, (_BYTES_IN_A_PART // math.prod(shape)).bit_length() - 1)
    images = np.empty(0)
    problems: list[str] = []
    read: list[int] = []

    def use(position: int, pixels: np.ndarray) -> None:
        images[position] = form.fit(pixels)
        read.append(position)

    for start in range(0, len(paths), size):
        rows = range(start, min(start + size, len(paths)))
        images = np.empty((len(rows), *form.shape), form.dtype)
        problems += encoded.scan(rows, max(shape[:2]), use)[1]
        read.sort()
        yield [paths[start + position] for position in read], images[read]
        read.clear()
    refuse_unreadable(problems)


class ImageFiles:
    """`LazyImages` that are decoded each time they are indexed."""

    def __init__(self, encoded: Encoded, form: Form) -> None:
        self._encoded, self._form = encoded, form
        self._rows = np.arange(len(encoded.names))
        self.shape = (len(encoded.names), *form.shape)
        self.dtype = form.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = self._rows[index]
        images = np.empty((rows.size, *self._form.shape), self.dtype)
        refuse_unreadable(self.read(rows.ravel().tolist(), images)[1])
        return images.reshape(*rows.shape, *self._form.shape)

    def read(
        self, rows: Sequence[int], out: np.ndarray | None
    ) -> tuple[Counter[Traits], list[str]]:
        """Like `Encoded.scan`, filling `out`; with None, only finds out whether that would work."""

        def use(position: int, pixels: np.ndarray) -> None:
            fitted = self._form.fit(pixels)
            if out is not None:
                out[position] = fitted

        return self._encoded.scan(rows, max(self._form.shape[:2]), use)

    @functools.cached_property
    def fingerprint(self) -> str:
        hasher = hashlib.sha256(repr(self._form).encode())
        for index in range(len(self)):
            hasher.update(os.fsencode(self._encoded.stamp(index)) + b"\0")
        return hasher.hexdigest()


def _form(shape: Sequence[int], peak: int) -> Form:
    limits.check_input_shape(shape)
    height, width, maps = shape
    return Form((height, width, maps), peak)
