"""Writes files so that a kill at any moment leaves the old content or the new."""

import json
import os
from pathlib import Path
from typing import Any

PARTIAL = ".partial"


def write_bytes(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Replaces `path` in one step, creating its folder if need be.

    With `durable`, it waits until the content is on the disk, and so outlasts a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # A full disk names no file, and other errors the partial one.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write_new(path: Path, content: bytes, *, overwrite: bool) -> None:
    """Like `write_bytes`, but refuses to replace other content unless `overwrite` is set."""
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} is a folder or a device; give the name of a file")
    if not overwrite and path.exists():
        if path.stat().st_size == len(content) and path.read_bytes() == content:
            return
        raise FileExistsError(f"{path} exists; choose another name, or pass overwrite=True")
    check_writable(path.parent)
    write_bytes(path, content)


def check_writable(folder: Path, remedy: str = "choose another place") -> None:
    """Raises a PermissionError unless files can be put in `folder`, which need not exist yet."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise PermissionError(f"{nearest} is not a folder that you can write to; {remedy}")


def write_json(path: Path, value: Any) -> None:
    """Replaces `path` with `value` as indented JSON."""
    write_bytes(path, as_json(value), durable=True)


def as_json(value: Any) -> bytes:
    """The content that `write_json` gives a file."""
    text = json.dumps(value, indent=1, ensure_ascii=False, default=_plain) + "\n"
    # A name from a folder that is not UTF-8 holds surrogates; this is JSON's escape for them too.
    return text.encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # as the scalars and arrays of NumPy and JAX have
        raise TypeError(f"{value!r} cannot be stored; give a number, text, or a list of those")
    return value.tolist()


def read_json(path: Path) -> Any:
    """Reads `path`; a ValueError names it if it is not JSON."""
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
