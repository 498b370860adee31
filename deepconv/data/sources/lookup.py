"""Finds the images that a table names: by their name, their path or a pattern."""

import bisect
import fnmatch
import functools
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from pathlib import Path

from deepconv.data.io.files import absolute
from deepconv.data.names import class_name


class Index:
    """The images of a folder. Any number of tables and lines take one pass over them, or a few."""

    def __init__(self, folder: Path, images: Iterable[Path]) -> None:
        self._folder, self._images = folder, {str(absolute(image)): image for image in images}
        self._paths = sorted(self._images)
        self._homes: dict[Path, _Names] = {}

    def find(self, home: Path, cells: Iterable[str]) -> dict[str, set[Path]]:
        """The images of each cell that names any. Those in the table's `home` come first."""
        start, own = _plain(f"{home}/"), self._under(home)
        names = {cell: _plain(cell).removeprefix(start) for cell in cells}
        matches = _matches(own.plain, {*names.values()})
        if rest := {*names.values()} - matches.keys():
            matches |= _matches(self._all.ends, rest)
        found = {c: matches.get(name) or self._by_path(home, c, name) for c, name in names.items()}
        return {cell: images for cell, images in found.items() if images}

    def _by_path(self, home: Path, cell: str, name: str) -> set[Path]:
        if os.path.isfile(path := str(absolute(home / cell))):  # noqa: PTH113 (for any name)
            return {self._images[path]} if path in self._images else set()
        # The path may start higher up, or on another machine.
        wholes = self._under(home).whole, self._all.whole
        return next((one[end] for end in _ends(name)[::-1] for one in wholes if end in one), set())

    @functools.cached_property
    def _all(self) -> _Names:
        return _Names(self._images, self._folder, self._folder.parent)

    def _under(self, home: Path) -> _Names:
        if home not in self._homes:
            start = _start(home)
            ends = (bisect.bisect(self._paths, end) for end in (start, start + chr(sys.maxunicode)))
            paths = self._paths[slice(*ends)]
            self._homes[home] = _Names({path: self._images[path] for path in paths}, home)
        return self._homes[home]


class _Names:
    """Images by their paths from the first of `tops` that holds them, with or without a suffix.

    Attributes:
        whole: By that path.
        plain: By that path or the file's name.
        ends: By any end of that path.
    """

    def __init__(self, images: Mapping[str, Path], *tops: Path) -> None:
        self.whole, self.plain, self.ends = (defaultdict[str, set[Path]](set) for _ in range(3))
        starts = [*map(_start, tops), ""]
        for path, image in images.items():
            rest = path.removeprefix(next(filter(path.startswith, starts)))
            for spelling in rest, os.path.splitext(rest)[0]:  # noqa: PTH122
                ends = _ends(_plain(spelling))
                self.whole[ends[-1]].add(image)
                for end in ends[0], ends[-1]:
                    self.plain[end].add(image)
                for end in ends:
                    self.ends[end].add(image)


def is_pattern(cell: str) -> bool:
    """Whether a cell has a wildcard."""
    return bool(re.search(r"[*?[]", cell))


def _matches(images: Mapping[str, set[Path]], names: Set[str]) -> dict[str, set[Path]]:
    """The images of those names and patterns that have any.

    A table may have a pattern for every patient. So each is tried only on the names that hold the
    piece of its plain text that is rarest among the patterns.
    """
    found = {name: images[name] for name in names if name in images}
    patterns = filter(is_pattern, names - found.keys())
    pieces = {pattern: re.split(r"[*?]|\[.*\]", pattern) for pattern in patterns}
    counts = Counter(piece for own in pieces.values() for piece in own)
    keys = {p: min(own, key=lambda s: (not s, counts[s], -len(s))) for p, own in pieces.items()}
    holders: dict[str, list[str]] = {key: [] for key in keys.values()}
    for length in {*map(len, holders)}:
        for name in images:
            parts = {name[at : at + length] for at in range(len(name) - length + 1)}
            for key in holders.keys() & parts:
                holders[key].append(name)
    for pattern, key in keys.items():
        if matches := fnmatch.filter(holders[key], pattern):
            found[pattern] = set().union(*(images[match] for match in matches))
    return found


def _start(folder: Path) -> str:
    """What the paths under a folder begin with."""
    return str(folder).rstrip(os.sep) + os.sep


def _ends(path: str) -> list[str]:
    """For "a/b/c", these are "c", "b/c" and "a/b/c"."""
    parts = path.split("/")
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]


def _plain(name: str) -> str:
    return class_name(name).replace("\\", "/").removeprefix("./").casefold()
