"""Tables such as `splits.csv`, which lie among images and give their splits and groups."""

import fnmatch
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from deepconv.data.io import files
from deepconv.data.names import NO_GROUP, class_name, loose_name, split_named
from deepconv.data.sources import tables
from deepconv.data.sources.listing import Listing

_HEADINGS = {
    "path": tables.HEADINGS["path"],
    "split": tables.HEADINGS["split"],
    "group": (*tables.HEADINGS["group"], "slide", "slideid"),
}
_REQUIRED = [{"path", "split"}, {"path", "group"}]
_SUFFIXES = (*tables.SUFFIXES, ".xlsx", ".xls", ".ods", ".json")


class Place(NamedTuple):
    """An image's split, and its group if it has one."""

    split: str
    group: str


def is_named(table: Path) -> bool:
    """Whether a file's name says that it gives splits or groups."""
    return bool(re.search("split|group|partition", table.stem.lower()))


def find(source: Path, images: Sequence[str], inside: Iterable[str] | None = None) -> list[Path]:
    """The tables that may bear on the `images` of a folder or a label file.

    Anywhere inside a folder, their headings give them away. Beside a label file, or above a
    folder, they must also be `is_named`, since other files there may be about anything.

    Args:
        source: The folder or the file.
        images: Their paths.
        inside: The files under the folder, if they have been listed already.
    """
    folder = _folder(source)
    if is_folder := source.is_dir():
        inside = files.walk(source) if inside is None else inside
    found = {_absolute(path) for path in inside or () if path.lower().endswith(_SUFFIXES)}
    homes = {_absolute(home) for home in {*map(os.path.dirname, images)}}
    is_part = split_named(folder.name) or not all(home.is_relative_to(folder) for home in homes)
    near = {folder.parent} if is_part else set()
    if not is_folder:
        top = folder.parent if is_part else folder
        near |= {folder, *(p for h in homes for p in (h, *h.parents) if p.is_relative_to(top))}
    for one in near:
        named = (path for path in one.glob("[!.]*") if path.suffix.lower() in _SUFFIXES)
        found.update(filter(is_named, named))
    # Another edition of a label file, such as another fold, has the same headings.
    own = [] if is_folder else [_headings(source)]
    return sorted(
        path
        for path in found
        if (is_named(path) or path.suffix.lower() in (".csv", ".tsv"))
        and path.is_file()
        and not path.samefile(source)
        and (headings not in own if (headings := _headings(path)) else _is_plainly_named(path))
    )


def placed(source: Path, found: Sequence[Path], places: Mapping[Path, Place]) -> dict[Path, Place]:
    """Where the tables that were `found` put the images, which `source` alone puts in `places`.

    A table that `is_named` overrules the source. Any other adds only what the source lacks.
    """
    has = {
        "split": any(place.split != "train" for place in places.values()),
        "group": any(place.group for place in places.values()),
    }
    readable = [table for table in found if _headings(table)]
    is_split = readable or has["split"]  # A spreadsheet may be what those were made from.
    for table in found:
        if table not in readable and (table.suffix.lower() == ".csv" or not is_split):
            raise ValueError(
                f"{table} needs a column headed 'path', and 'split' or 'group' or both. Save it so "
                "as a CSV file, or rename it if it does not split these images."
            )
    given: dict[str, dict[Path, tuple[str, Path]]] = {"split": {}, "group": {}}
    for table in readable:
        known = [] if is_named(table) else [column for column in has if has[column]]
        for image, row in _rows(source, table, list(places), known).items():
            for column, values in given.items():
                if not (value := getattr(row, column)):
                    continue
                first, other = values.setdefault(image, (value, table))
                if loose_name(first) != loose_name(value):
                    raise ValueError(
                        f"{other} and {table} give {image.name} two {column}s. Keep one of them."
                    )
    splits, groups = ({image: value for image, (value, _) in on.items()} for on in given.values())
    is_within = all(source.is_dir() and table.is_relative_to(_folder(source)) for table in readable)
    if not is_within and len(splits) == len(places) and len({*splits.values()}) == 1:
        splits = {}  # The source is one split of a larger set, and was asked for by itself.
    spellings, result = dict[str, str](), {}
    for image, place in places.items():
        group = groups.get(image, place.group)
        group = spellings.setdefault(loose_name(group), group)
        result[image] = Place(splits.get(image, place.split), group)
    return result


def relisted(
    source: Path, listings: dict[str, Listing], inside: Iterable[str] | None = None
) -> dict[str, Listing]:
    """The `listings` of a folder of classes or of a label file, as its tables rearrange them."""
    images = [name for listing in listings.values() for name in listing.encoded.names]
    if not (found := find(source, images, inside)):
        return listings
    places, labels = {}, {}
    for split, listing in listings.items():
        groups = listing.groups or [""] * len(listing.labels)
        for name, label, group in zip(listing.encoded.names, listing.labels, groups, strict=True):
            labels[image := Path(name)] = label
            places[image] = Place(split, "" if group.startswith(NO_GROUP) else group)
    if (moved := placed(source, found, places)) == places:
        return listings
    parts = defaultdict[str, list[Path]](list)
    for image, place in moved.items():
        parts[place.split].append(image)
    return {
        split: Listing(
            files.on_disk(own),
            [labels[image] for image in own],
            tables.filled_groups([moved[image].group for image in own], range(len(own))),
        )
        for split, own in parts.items()
    }


def _rows(
    source: Path, table: Path, images: Sequence[Path], known: Sequence[str]
) -> dict[Path, tables.Row]:
    """The row of each image that a line names, without the columns that are `known`."""
    if not (layout := tables.with_headings(tables.read_lines(table), _HEADINGS, _REQUIRED)):
        return {}
    folder = _folder(source)
    index = _Index(table.parent, folder, images)
    if not is_named(table):
        cells = [layout.named(line) for _, line in layout.lines]
        if not any(split_named(cell.get("split", "")) for cell in cells):
            known = [*known, "split"]  # "set" can mean other things
        columns = {name: at for name, at in layout.columns.items() if name not in known}
        if len(columns) < 2 or not any(index.find(cell["path"]) for cell in cells):
            return {}
        layout = tables.Layout(columns, [""] * len(layout.header), layout.lines)

    @functools.cache
    def beyond() -> _Index:
        """The table may be for a larger set, of which the source is a part."""
        is_within = source.is_dir() and table.is_relative_to(folder)
        return _Index(
            table.parent, folder, () if is_within else map(Path, files.walk(table.parent))
        )

    rows = defaultdict[Path, list[tables.Row]](list)
    for row in layout.rows(table):
        named = index.find(row.path)
        if not named and is_named(table) and not beyond().find(row.path):
            raise ValueError(
                f"{table}, line {row.line}: no labelled image is named {row.path!r}. Write * for "
                "any part of a name."
            )
        for image in named:
            rows[image].append(row._replace(path=image.name))
    return {image: tables.merged(table, own, "split", "group") for image, own in rows.items()}


class _Index:
    """Finds images by their name, their path or a pattern, for a table that lies in `home`."""

    def __init__(self, home: Path, folder: Path, images: Iterable[Path]) -> None:
        self._home, self._exact = home, {_absolute(image): image for image in images}
        self._own, self._any, self._whole = (defaultdict[str, set[Path]](set) for _ in range(3))
        for path, image in self._exact.items():
            tops = [top for top in (home, folder) if path.is_relative_to(top)]
            depths = [len(path.parts) - len(top.parts) for top in tops or [Path()]]
            for spelling in path, path.with_suffix(""):
                ends = _ends(_plain(str(spelling)))
                self._whole[whole := ends[depths[0] - 1]].add(image)
                for end in (ends[0], whole) if home in tops else ():
                    self._own[end].add(image)
                for end in ends[: max(depths)]:
                    self._any[end].add(image)

    def find(self, cell: str) -> set[Path]:
        """Those in the table's own folder come first."""
        name = _plain(cell).removeprefix(_plain(f"{self._home}/"))
        for names in self._own, self._any:
            if name in names:
                return names[name]
            if re.search(r"[*?[]", name) and (matches := fnmatch.filter(names, name)):
                return set().union(*(names[match] for match in matches))
        if os.path.isfile(path := _absolute(self._home / cell)):  # noqa: PTH113 (for any name)
            return {self._exact[path]} if path in self._exact else set()
        # The path may start higher up, or on another machine.
        return next((self._whole[end] for end in _ends(name)[::-1] if end in self._whole), set())


def _headings(table: Path) -> list[str]:
    """Empty unless a file begins as a table of splits or groups does."""
    if table.suffix.lower() not in tables.SUFFIXES:
        return []
    layout = tables.with_headings(tables.first_lines(table), _HEADINGS, _REQUIRED)
    return layout.header if layout else []


def _is_plainly_named(table: Path) -> bool:
    return table.stem.lower() in ("split", "splits")


def _folder(source: Path) -> Path:
    return _absolute(source if source.is_dir() else source.parent)


def _absolute(path: files.PathLike) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a linked image keeps its place and name)


def _ends(path: str) -> list[str]:
    """For "a/b/c", these are "c", "b/c" and "a/b/c"."""
    parts = path.split("/")
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]


def _plain(name: str) -> str:
    return class_name(name).replace("\\", "/").removeprefix("./").casefold()
