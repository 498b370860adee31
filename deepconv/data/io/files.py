"""Finds image files, and reads many at once, naming each that is damaged."""

import dataclasses
import itertools
import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from deepconv.data import limits, parallel
from deepconv.data.io import decoding
from deepconv.data.names import listed

# Formats that cannot be decoded are here too, so that they are reported and not passed over.
_IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".avif"),
    *(".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".heic", ".heif", ".jxl"),
)
# What commonly lies beside images, and is never one.
_SIDECAR_ENDINGS = (
    *(".csv", ".tsv", ".txt", ".json", ".xml", ".yaml", ".yml", ".xlsx", ".xmp", ".md", ".html"),
    *(".db", ".ini", ".log", ".py", ".ipynb", "_seg.npy", "readme", "license"),
)
_MOST_FILES_A_TASK = 256
_MOST_PROBLEMS_LISTED = 20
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


def absolute(path: PathLike) -> Path:
    """Unlike `Path.resolve`, this leaves a linked image its place and name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def common_folder(paths: Iterable[PathLike]) -> Path:
    """The deepest folder that holds all of these files. It has no parts if there is none."""
    folders = {os.path.dirname(path) for path in paths}  # noqa: PTH120 (a Path each is slow)
    levels = zip(*(Path(folder).absolute().parts for folder in folders), strict=False)
    return Path(*(same[0] for same in itertools.takewhile(lambda n: len(set(n)) == 1, levels)))


def has_image_suffix(name: str) -> bool:
    """Whether a name ends like an image file's, in any case."""
    return name.lower().endswith(_IMAGE_SUFFIXES)


def images_under(folder: PathLike, beside: tuple[str, ...] = ()) -> list[str]:
    """Lists the visible image files at any depth, and warns of files that may be others.

    Args:
        folder: Where to look.
        beside: The endings of further files that are expected there.
    """
    return images_among(walk(folder), beside)


def images_among(paths: Iterable[str], beside: tuple[str, ...] = ()) -> list[str]:
    """`images_under`, for files that have been listed already."""
    images: list[str] = []
    others: list[str] = []
    for path in paths:
        if has_image_suffix(path):
            images.append(path)
        elif not path.lower().endswith(_SIDECAR_ENDINGS + beside):
            (images if _looks_like_image(path) else others).append(path)
    if others:
        warnings.warn(
            f"Left out {len(others):,} files that are not named as images of a known format:"
            f" {listed(others, 3)}",
            stacklevel=1,
        )
    return images


def is_hidden(name: str) -> bool:
    """Whether a file or folder was left by an operating system or an editor."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def walk(folder: PathLike, ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields the visible files under a folder in order of name, following links but no loops."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not is_hidden(entry.name)]
    for entry in sorted(visible, key=operator.attrgetter("name")):
        if entry.is_dir():
            yield from walk(entry.path, (*ancestors, real))
        else:
            yield entry.path


def _looks_like_image(path: str) -> bool:
    """Looks into files like `scan` and `scan.001`. Backups and raw files would open as well."""
    from PIL import Image

    if (suffix := Path(path).suffix[1:]) and not suffix.isdecimal():
        return False
    try:
        if not Path(path).is_file():  # Opening a pipe would wait for ever.
            return False
        Image.open(path, formats=decoding.FORMATS).close()
    except Image.DecompressionBombError:  # Reading it will name the limit.
        return True
    except OSError, ValueError:
        return False
    return True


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

    def each[T](
        self,
        rows: Sequence[int],
        use: Callable[[int, bytes], T],
        problems: list[str] | None = None,
        *,
        chunk: int = _MOST_FILES_A_TASK,
    ) -> Iterator[T]:
        """Yields `use(position in rows, content)` in order, computed on all cores.

        A file on which that fails yields nothing, and adds a line to `problems`; without that
        list, one error at the end names them all. A thread takes at most `chunk` files at a time.
        """

        def attempt(position: int) -> T | _Problem:
            try:
                return use(position, self.read(rows[position]))
            except ImportError:
                raise
            except Exception as error:  # Decoders raise errors of many types for damaged files.
                reason = getattr(error, "strerror", None) or error
                return _Problem(f"{self.names[rows[position]]}: {reason}")

        chunk = min(chunk, len(rows) // (4 * parallel.thread_count()) + 1)
        failures = [] if problems is None else problems
        for outcome in parallel.ordered_map(attempt, range(len(rows)), chunk=chunk):
            if isinstance(outcome, _Problem):
                failures.append(outcome)
            else:
                yield outcome
        if problems is None:
            refuse_unreadable(failures)


class _Problem(str):
    """Why a file could not be read."""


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


def refuse(heading: str, problems: Sequence[str]) -> None:
    """Raises one error that lists the first few problems, if there are any."""
    if problems:
        more = len(problems) - _MOST_PROBLEMS_LISTED
        lines = [heading, *problems[:_MOST_PROBLEMS_LISTED], *[f"and {more:,} more"] * (more > 0)]
        raise ValueError("\n  ".join(lines))


def as_list(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """Takes one path, or many."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
