"""Image files to arrays of one form, in the one way that training and prediction share."""

import functools
import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from deepconv.data import lazy
from deepconv.data.io.decoding import decode
from deepconv.data.io.depth import Depth, Traits, traits_of
from deepconv.data.io.files import Encoded, PathLike, as_list, on_disk, refuse_unreadable
from deepconv.data.io.resize import Form

_BYTES_IN_A_PART = 1 << 26


def read_images(
    paths: PathLike | Iterable[PathLike],
    shape: Sequence[int],
    *,
    peak: int = 255,
    value_range: Sequence[float] | None = None,
    dimmest: float | None = None,
    crop: bool = False,
) -> np.ndarray:
    """Reads image files into the very array that training on them would get.

    Each is turned upright, scaled to fit with its proportions kept, and given margins of its
    border's colour.

    Args:
        paths: The files.
        shape: The model's (height, width, channels).
        peak: The model's `peak`.
        value_range: `model.reading.get("value_range")`, for floating-point files.
        dimmest: `model.dimmest`, by which 12-bit files are refused for 16 bits.
        crop: `model.reading.get("crop", False)`: whether an image fills the shape and loses its
            ends, instead of getting margins.

    Returns:
        (count, height, width, channels): uint8, or uint16 if `peak` is over 255.

    Raises:
        ValueError: Naming every file that cannot be read.
    """
    form = Form(tuple(shape[:-1]), Depth(shape[-1], peak, value_range, dimmest), crop)
    files, traits = _ForModel(on_disk(as_list(paths)), form), Counter[Traits]()
    _, images = files.read(range(len(files)), traits)
    form.depth.check_brightness(traits)
    return images


def read_in_parts(
    paths: Sequence[PathLike],
    shape: Sequence[int],
    *,
    peak: int = 255,
    value_range: Sequence[float] | None = None,
    dimmest: float | None = None,
    crop: bool = False,
) -> Iterator[tuple[Sequence[PathLike], np.ndarray]]:
    """Like `read_images`, in bounded memory: yields some of the paths with their images.

    Raises:
        ValueError: After all that can be read has been yielded, naming every other file.
    """
    form = Form(tuple(shape[:-1]), Depth(shape[-1], peak, value_range, dimmest), crop)
    files = _ForModel(on_disk(paths), form)
    traits: Counter[Traits] = Counter()
    problems: list[str] = []
    for rows, images in files.parts(traits, problems):
        if rows:
            yield [paths[row] for row in rows], images
    refuse_unreadable(problems)
    form.depth.check_brightness(traits)


def read_picture(
    path: PathLike,
    *,
    maps: int | None = None,
    peak: int = 255,
    value_range: Sequence[float] | None = None,
    dimmest: float | None = None,
) -> np.ndarray:
    """Reads one image file at its own size, upright, for `Model.scan`.

    Args:
        path: The file.
        maps: The model's number of channels; by default, the file's.
        peak: As for `read_images`.
        value_range: Likewise.
        dimmest: Likewise.
    """

    def convert(_: int, content: bytes) -> np.ndarray:
        pixels = decode(content).as_image()
        traits = traits_of(pixels)
        channels = maps or (3 if traits.is_opaque else pixels.shape[2])
        depth = Depth(channels, peak, value_range, dimmest)
        depth.check_brightness([traits])
        return depth.convert(depth.checked(pixels))

    (image,) = on_disk([path]).each([0], convert)
    return image


class ImageFiles(lazy.OnDemand):
    """Images that are decoded each time they are indexed."""

    def __init__(self, encoded: Encoded, form: Form) -> None:
        super().__init__(len(encoded.names), form.shape, form.depth.dtype)
        self._encoded, self._form = encoded, form
        # A first pass over the files leaves these, so that looking for copies decodes nothing.
        self.spectra: np.ndarray | None = None
        self.hashes: np.ndarray | None = None

    def gather(self, rows: np.ndarray) -> np.ndarray:
        return self.read(rows.tolist(), Counter())[1]

    def read(
        self, rows: Sequence[int], traits: Counter[Traits], problems: list[str] | None = None
    ) -> tuple[list[int], np.ndarray]:
        """Those of the rows that can be read, and their images.

        The traits of every file that decodes are added to `traits`. `problems` is `Encoded.each`'s.
        """
        images = np.empty((len(rows), *self._form.shape), self.dtype)
        found, min_size = [], max(self._form.size)

        def place(position: int, content: bytes) -> int:
            pixels = decode(content, min_size=min_size).as_image()
            found.append(self._traits_of(pixels))
            images[position] = self._form.fit(pixels)
            return position

        done = list(self._encoded.each(rows, place, problems))
        traits.update(found)
        return [rows[at] for at in done], images if len(done) == len(rows) else images[done]

    def _traits_of(self, pixels: np.ndarray) -> Traits:
        return traits_of(pixels)

    def parts(
        self, traits: Counter[Traits], problems: list[str]
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        """`read` for all the files, in bounded memory."""
        count = 1 << max(0, (_BYTES_IN_A_PART // math.prod(self._form.shape)).bit_length() - 1)
        for start in range(0, len(self), count):
            yield self.read(range(start, min(start + count, len(self))), traits, problems)

    @functools.cached_property
    def fingerprint(self) -> str:
        hasher = hashlib.sha256(f"{self._form}{self._form.depth.value_range or ''}".encode())
        for index in range(len(self)):
            hasher.update(os.fsencode(self._encoded.stamp(index)) + b"\0")
        return hasher.hexdigest()


class _ForModel(ImageFiles):
    """Files to predict on. One that is too dim for the model is refused by name."""

    def _traits_of(self, pixels: np.ndarray) -> Traits:
        traits = traits_of(pixels)
        if self._form.depth.dimmest:
            self._form.depth.check_brightness([traits])
        return traits
