"""A folder's `splits.csv`, which gives the split and the group of its images."""

import fnmatch
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from deepconv.data.names import class_name
from deepconv.data.sources import tables

NAME = "splits.csv"
_HEADINGS = {
    "path": tables.HEADINGS["path"],
    "split": tables.HEADINGS["split"],
    "group": (*tables.HEADINGS["group"], "slide", "slideid"),
}


def table_for(source: Path, image: Path) -> Path | None:
    """The one in the folder of `source`; or in the folder above, if its images lie outside."""
    folder = _absolute(source if source.is_dir() else source.parent)
    folders = [folder] if folder in _absolute(image).parents else [folder, folder.parent]
    found = (path for one in folders for path in one.glob(NAME, case_sensitive=False))
    return next((path for path in found if path.is_file() and not path.samefile(source)), None)


def assigned(table: Path, images: Sequence[Path]) -> dict[Path, tables.Row]:
    """The row of each image that a line names, by its path, its name or a pattern such as `a_*`."""
    required = [{"path", "split"}, {"path", "group"}]
    if not (layout := tables.with_headings(tables.read_lines(table), _HEADINGS, required)):
        raise ValueError(f"{table} needs a column headed 'path', and 'split' or 'group' or both.")
    named = defaultdict[str, list[Path]](list)
    for image in images:
        whole = _absolute(image)
        path = whole.relative_to(table.parent) if whole.is_relative_to(table.parent) else whole
        for name in {path.as_posix(), path.with_suffix("").as_posix(), path.name, path.stem}:
            named[_plain(name)].append(image)
    rows = defaultdict[Path, list[tables.Row]](list)
    for row in layout.rows(table):
        pattern = _plain(row.path).removeprefix(_plain(f"{table.parent}/"))
        names = [pattern] if pattern in named else fnmatch.filter(named, pattern)
        if not names:
            raise ValueError(
                f"{table}, line {row.line}: no labelled image is named {row.path!r}. Write * for "
                "any part of a name."
            )
        for image in {image for name in names for image in named[name]}:
            rows[image].append(row._replace(path=image.name))
    return {image: tables.merged(table, own, "split", "group") for image, own in rows.items()}


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a linked image keeps its place and name)


def _plain(name: str) -> str:
    return class_name(name).replace("\\", "/").removeprefix("./").casefold()
