"""A folder's `splits.csv`, which gives the split and the group of its images."""

import fnmatch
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


def assigned(table: Path, images: Sequence[Path]) -> dict[Path, tables.Row]:
    """The row of each image that a line names, by its path, its name or a pattern such as `a_*`."""
    required = [{"path", "split"}, {"path", "group"}]
    if not (layout := tables.with_headings(tables.read_lines(table), _HEADINGS, required)):
        raise ValueError(f"{table} needs a column headed 'path', and 'split' or 'group' or both.")
    named = defaultdict[str, list[Path]](list)
    for image in images:
        path = image.relative_to(table.parent) if image.is_relative_to(table.parent) else image
        for name in {path.as_posix(), path.name, path.stem}:
            named[_plain(name)].append(image)
    rows = defaultdict[Path, list[tables.Row]](list)
    for row in layout.rows(table):
        pattern = _plain(row.path)
        names = [pattern] if pattern in named else fnmatch.filter(named, pattern)
        if not names:
            raise ValueError(
                f"{table}, line {row.line}: no labelled image is named {row.path!r}. Write * for "
                "any part of a name."
            )
        for image in {image for name in names for image in named[name]}:
            rows[image].append(row._replace(path=image.name))
    return {image: tables.merged(table, own, "split", "group") for image, own in rows.items()}


def _plain(name: str) -> str:
    return class_name(name).replace("\\", "/").removeprefix("./").casefold()
