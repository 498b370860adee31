"""Finds image files, and decodes many at once, naming each that is damaged."""

import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepconv.data import limits, parallel
from deepconv.data.io import archives
from deepconv.data.io.decoding import decode

# Formats that cannot be decoded are here too, so that they are reported and not passed over.
_IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".avif"),
    *(".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif", ".jxl"),
)
_MOST_FILES_A_TASK = 256
_SMALL_FILE_BYTES = 1 << 16
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
PathLike = str | os.PathLike[str]


def find_images(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Expands folders into the image files under them, in order of name; files stay as given.

    Hidden files, such as `._a.jpg`, are left out of folders, and no path is listed twice.
    """
    found: list[Path] = []
    for path in map(Path, as_list(paths)):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        inside = [*map(Path, images_under(path))] if path.is_dir() else [path]
        if not inside:
            raise FileNotFoundError(f"{path} holds no image files, such as PNG, JPEG or TIFF.")
        found += inside
    return list(dict.fromkeys(found))


def has_image_suffix(name: str) -> bool:
    """Whether a name ends like an image file's, in any case."""
    return name.lower().endswith(_IMAGE_SUFFIXES)


def images_under(folder: PathLike) -> list[str]:
    """Lists the visible image files at any depth."""
    return [path for path in archives.walk(folder) if has_image_suffix(path)]


class Traits(NamedTuple):
    """What a file held before it was fitted; `brightest` is None for an 8-bit file."""

    shape: tuple[int, ...]
    brightest: int | None


@dataclasses.dataclass(frozen=True)
class Encoded:
    """Images that are still in their file formats.

    Attributes:
        names: What to call each in a message.
        read: Returns the bytes of the image with an index.
        stamp: Returns text that changes whenever the image with an index does.
    """

    names: Sequence[str]
    read: Callable[[int], bytes]
    stamp: Callable[[int], str]

    def scan(
        self,
        rows: Sequence[int],
        side: int,
        use: Callable[[int, np.ndarray], None] = lambda position, pixels: None,
    ) -> tuple[Counter[Traits], list[str]]:
        """Decodes some of the images in parallel and hands each to `use`.

        Returns:
            How many of those that could be read have which traits, and a line on each other one.
        """

        def visit(position: int) -> Traits | str:
            try:
                pixels = decode(self.read(rows[position]), side=side)
                use(position, pixels)
            except ImportError:
                raise
            except Exception as error:  # Decoders raise errors of many types for damaged files.
                reason = getattr(error, "strerror", None) or error
                return f"{self.names[rows[position]]}: {reason}"
            return Traits(pixels.shape, int(pixels.max()) if pixels.itemsize > 1 else None)

        chunk = min(_MOST_FILES_A_TASK, len(rows) // (4 * parallel.thread_count()) + 1)
        traits: Counter[Traits] = Counter()
        problems = []
        for outcome in parallel.ordered_map(visit, range(len(rows)), chunk=chunk):
            if isinstance(outcome, str):
                problems.append(outcome)
            else:
                traits[outcome] += 1
        return traits, problems


def on_disk(paths: Sequence[PathLike]) -> Encoded:
    """Refers to files without opening them."""
    names = [os.fspath(path) for path in paths]
    # Strings and bare system calls: Path and file objects would take as long as the decoding.
    start = str(Path.cwd())
    absolute = [name if name.startswith(os.sep) else os.path.join(start, name) for name in names]  # noqa: PTH118

    def read(index: int) -> bytes:
        file = os.open(absolute[index], _READ_ONLY)
        try:
            content = os.read(file, _SMALL_FILE_BYTES)
            if len(content) < _SMALL_FILE_BYTES:
                return content
            limits.check_file_bytes(size := os.fstat(file).st_size)
            return content + os.read(file, size)
        finally:
            os.close(file)

    def stamp(index: int) -> str:
        path = Path(absolute[index])
        status = path.stat()
        return f"{path.name} {status.st_size} {status.st_mtime_ns}"

    return Encoded(names, read, stamp)


def refuse_unreadable(problems: Sequence[str]) -> None:
    """Raises one error for all the files that could not be read, if there are any."""
    if problems:
        count = "1 image" if len(problems) == 1 else f"{len(problems):,} images"
        raise ValueError("\n  ".join([f"{count} cannot be read. Replace or remove:", *problems]))


def as_list(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """Takes one path, or many."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
