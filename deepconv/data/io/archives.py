"""Finds a publisher's files in a folder, however they were packed or unpacked."""

import contextlib
import functools
import gzip
import io
import itertools
import os
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, cast

import numpy as np

from deepconv.data.io.files import is_hidden, walk

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_READ_BYTES = 1 << 22
_DAMAGE = (
    *(ValueError, EOFError, struct.error),
    *(gzip.BadGzipFile, zlib.error, zipfile.BadZipFile, tarfile.TarError),
)
# The path and an opener of each file. An opener works until the next pair is asked for.
_Members = Iterator[tuple[str, Callable[[], IO[bytes]]]]


def data_folder(data_dir: str | os.PathLike[str] | None = None, *, is_needed: bool = True) -> Path:
    """Returns `data_dir`, else `$DEEPCONV_DATA`, else the user's cache folder."""
    if chosen := data_dir or os.environ.get("DEEPCONV_DATA"):
        return Path(chosen).expanduser()
    import platformdirs

    try:
        return platformdirs.user_cache_path("deepconv")
    except RuntimeError:
        if not is_needed:
            return Path(os.devnull)
        raise FileNotFoundError(
            "This user has no home folder to keep data sets in. Name another with --data_dir, "
            "data_dir or $DEEPCONV_DATA."
        ) from None


def _packages(folder: Path) -> list[_Members]:
    """Returns the loose files, and then the files inside each archive. Nothing is opened yet."""
    paths = list(walk(folder)) if folder.is_dir() else []
    archives = [path for path in paths if path.lower().endswith((".zip", *_TAR_SUFFIXES))]
    loose = ((path, functools.partial(io.FileIO, path)) for path in paths if path not in archives)

    def inside(path: str) -> _Members:
        with blaming(path):
            for name, opener in _archive_members(path):
                if not any(map(is_hidden, PurePosixPath(name).parts)):
                    yield f"{path}/{name}", opener

    return [loose, *map(inside, archives)]


def matching(folder: Path, pattern: str) -> Iterator[tuple[re.Match[str], bytes]]:
    """Yields the match and the content of each member whose path ends in a pattern.

    A file that is there twice, in an archive and unpacked, is yielded once. It is known by the
    pattern's group "key", or else by the whole match.
    """
    ending, seen = re.compile(f"/(?:{pattern})$", re.IGNORECASE), set()
    key = ending.groupindex.get("key", 0)
    for path, opener in itertools.chain(*_packages(folder)):
        match = ending.search(path.replace(os.sep, "/"))
        if match and match[key] not in seen:
            seen.add(match[key])
            with blaming(path), opener() as file:
                content = file.read()
            yield match, content


def present(folder: Path, names: Sequence[str]) -> list[str]:
    """Returns those of the named files that are under a folder, in the order given."""
    found = {_plain_name(path) for path, _ in itertools.chain(*_packages(folder))}
    return [name for name in names if _plain_name(name) in found]


def read_files[T](
    folder: Path, names: Sequence[str], parse: Callable[[IO[bytes]], T]
) -> dict[str, T]:
    """Parses those of the named files that are under a folder: loose, gzipped or in an archive."""
    wanted = {_plain_name(name): name for name in names}
    found = {}
    for package in _packages(folder):
        for path, opener in package:
            if name := wanted.pop(_plain_name(path), None):
                with _opened(path, opener) as file:
                    found[name] = parse(file)
                    _verify(file)
        if not wanted:
            break
    return found


@contextlib.contextmanager
def _opened(path: str, opener: Callable[[], IO[bytes]]) -> Iterator[IO[bytes]]:
    """Opens a member, unzipped, and names it in any error that reading it raises."""
    with blaming(path), opener() as file:
        # Browsers unzip a download and keep the ".gz" in its name.
        is_zipped = path.lower().endswith(".gz") and file.read(2) == b"\x1f\x8b"
        file.seek(0)
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_zipped else file


def _verify(file: IO[bytes]) -> None:
    """Reads to the end, since only there do gzip and zip compare their checksums."""
    while file.read(_READ_BYTES):
        pass


def read_array(file: IO[bytes], shape: Sequence[int], dtype: str) -> np.ndarray:
    """Reads the next values of a file, in pieces so that unzipping never holds a second copy."""
    try:
        array = np.empty(shape, dtype)
    except MemoryError:
        raise ValueError(f"its header claims an array of shape {tuple(shape)}") from None
    raw = array.reshape(-1).view(np.uint8)
    for start in range(0, len(raw), _READ_BYTES):
        piece = raw[start : start + _READ_BYTES]
        if len(content := file.read(len(piece))) < len(piece):
            raise EOFError("it is cut short")
        piece[:] = np.frombuffer(content, np.uint8)
    return array


def _archive_members(path: str) -> _Members:
    if path.lower().endswith(".zip"):
        with zipfile.ZipFile(path) as zipped:
            for name in sorted(zipped.namelist()):
                if not name.endswith("/"):
                    yield name, functools.partial(zipped.open, name)
    else:
        with tarfile.open(path) as tar:
            for entry in tar:
                if entry.isfile():
                    opener = functools.partial(tar.extractfile, entry)
                    yield entry.name, cast(Callable[[], IO[bytes]], opener)
            _verify(cast(IO[bytes], tar.fileobj))


def _plain_name(path: str) -> str:
    # Some unzippers write "train-images.idx3-ubyte" for "train-images-idx3-ubyte.gz".
    return Path(path).name.lower().removesuffix(".gz").replace(".", "-")


@contextlib.contextmanager
def blaming(path: str, *also: type[Exception]) -> Iterator[None]:
    """Names a file in the errors that reading a damaged one raises, and in any of `also`."""
    errors: tuple[type[Exception], ...] = (*_DAMAGE, *also)
    try:
        yield
    except errors as error:
        raise ValueError(f"{path} is damaged: {error}. Delete it and get it again.") from error
