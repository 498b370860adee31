"""Tables such as `splits.csv`, which lie among images and give their splits and groups."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from deepconv.data.io import files
from deepconv.data.names import NO_GROUP, listed, loose_name, split_named
from deepconv.data.sources import tables
from deepconv.data.sources.groups import are_certain, in_path
from deepconv.data.sources.listing import Listing
from deepconv.data.sources.lookup import Index, is_pattern

_HEADINGS = {name: tables.HEADINGS[name] for name in ("path", "split")}
_REQUIRED = [{"path", "split"}, {"path", "group"}]
_SUFFIXES = (*tables.SUFFIXES, ".xlsx", ".xls", ".ods", ".json")
_Rows = dict[Path, tables.Row]


class Place(NamedTuple):
    """An image's split, and its group if it has one."""

    split: str
    group: str


def is_named(table: Path) -> bool:
    """Whether a file's name says that it gives splits or groups."""
    return bool(re.search("split|group|partition", table.stem.lower()))


def find(source: Path, images: Sequence[str], inside: Iterable[str] | None = None) -> list[Path]:
    """The tables that may bear on the `images` of a folder or a label file.

    Anywhere inside a folder, or beside a label file, their headings give them away. Further off,
    they must also be `is_named`, since other files there may be about anything.

    Args:
        source: The folder or the file.
        images: Their paths.
        inside: The files under the folder, if they have been listed already.
    """
    folder = _folder(source)
    if is_folder := source.is_dir():
        inside = files.walk(source) if inside is None else inside
    found = {files.absolute(path) for path in inside or () if path.lower().endswith(_SUFFIXES)}
    homes = {files.absolute(home) for home in {*map(os.path.dirname, images)}}
    is_part = split_named(folder.name) or not all(home.is_relative_to(folder) for home in homes)
    near = {folder.parent} if is_part else set()
    if not is_folder:
        top = folder.parent if is_part else folder
        near |= {folder, *(p for h in homes for p in (h, *h.parents) if p.is_relative_to(top))}
    for one in near:
        named = (path for path in one.glob("[!.]*") if path.suffix.lower() in _SUFFIXES)
        found.update(named if one == folder else filter(is_named, named))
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


def placed(
    source: Path,
    found: Sequence[Path],
    places: Mapping[Path, Place],
    labels: Mapping[Path, str] | None = None,
) -> dict[Path, Place]:
    """Where the tables that were `found` put the images, which `source` alone puts in `places`.

    A table that `is_named` overrules the source. Any other adds only what both lack, and says so.
    Patients go before lesions, whichever gives them. A column that repeats `labels` is no group.
    """
    has_splits = any(place.split != "train" for place in places.values())
    readable = [table for table in found if _headings(table)]
    is_split = readable or has_splits  # A spreadsheet may be what those were made from.
    for table in sorted({*found} - {*readable}):
        if table.suffix.lower() == ".csv" or not is_split:
            raise ValueError(
                f"{table} needs a column headed 'path', and 'split' or 'group' or both. Save it so "
                "as a CSV file, or rename it if it does not split these images."
            )
    try:
        given = _given(_contents(source, readable, places, labels or {}, has_splits).items())
    except ValueError as error:
        raise ValueError(f"{error} Move away a table that is for something else.") from None
    others = {table for table in readable if not is_named(table)}
    for column, every in given.items():
        values = {image: one for image, one in every.items() if one[1] in others}
        if any(value != getattr(places[image], column) for image, (value, _) in values.items()):
            origins = listed(sorted({str(table) for _, table in values.values()}), 3)
            warnings.warn(
                f"Took the {column}s of {len(values):,} images from {origins}. If that column means"
                " something else, give it another heading",
                stacklevel=1,
            )
    splits, groups = (
        {image: value for image, (value, _) in given[column].items()} for column in Place._fields
    )
    is_within = all(_is_within(table, source) for table in readable)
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
    if (moved := placed(source, found, places, labels)) == places:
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


def _contents(
    source: Path,
    readable: Sequence[Path],
    places: Mapping[Path, Place],
    labels: Mapping[Path, str],
    has_splits: bool,
) -> dict[Path, _Rows]:
    """The rows of each table, with only the splits and groups that it is to give."""
    index = Index(_folder(source), places)
    contents = {t: _named_rows(source, t, index, labels) for t in readable if is_named(t)}
    others = [table for table in readable if not is_named(table)]
    certain = {table for table in readable if are_certain(_headings(table))}
    # Beside a label file, groups can only prevent a leak; splits would overrule the choice.
    has_splits = has_splits or bool(_having("split", contents, readable))
    splits = ["split"] if source.is_dir() and not has_splits else []

    # Certain groups, such as patients, are taken unless the source or a named table has such.
    patients = _patients(source, places)
    lacking = splits if patients or _having("group", contents, certain) else [*splits, "group"]
    contents |= {t: _other_rows(t, index, lacking, labels) for t in others if t in certain}
    patients |= _having("group", contents, certain)

    # Other groups, such as lesions, are taken only if there are none yet, and never for a patient.
    has_groups = any(p.group for p in places.values()) or _having("group", contents, readable)
    lacking = splits if has_groups else [*splits, "group"]
    contents |= {t: _other_rows(t, index, lacking, labels) for t in others if t not in certain}
    for rows in (contents[table] for table in readable if table not in certain):
        rows.update({image: rows[image]._replace(group="") for image in rows if image in patients})
    return contents


def _having(column: str, contents: Mapping[Path, _Rows], among: Iterable[Path]) -> set[Path]:
    """The images to which one of the tables `among` gives a split or a group so far."""
    rows = (pair for table in among for pair in contents.get(table, {}).items())
    return {image for image, row in rows if getattr(row, column)}


def _patients(source: Path, places: Mapping[Path, Place]) -> set[Path]:
    """The images to which the source itself gives a certain group."""
    is_certain = source.is_file() and are_certain(_headings(source))
    groups = {image: place.group for image, place in places.items() if place.group}
    return {image for image, group in groups.items() if is_certain or in_path(f"{group}/")}


def _given(contents: Iterable[tuple[Path, _Rows]]) -> dict[str, dict[Path, tuple[str, Path]]]:
    """For "split" and for "group": each image's, and the table that gives it."""
    given: dict[str, dict[Path, tuple[str, Path]]] = {column: {} for column in Place._fields}
    for table, rows in contents:
        for image, row in rows.items():
            for column, values in given.items():
                if not (value := getattr(row, column)):
                    continue
                first, other = values.setdefault(image, (value, table))
                if first != value and loose_name(first) != loose_name(value):
                    raise ValueError(
                        f"{other} and {table} give {image.name} two {column}s. Keep one of them."
                    )
    return given


def _named_rows(source: Path, table: Path, index: Index, labels: Mapping[Path, str]) -> _Rows:
    """Of a table that `is_named`. Each line must name an image, or else none."""
    layout, paths = _read(table)
    images = index.find(table.parent, paths)
    missing = {*paths} - images.keys()
    if missing and not _is_within(table, source):  # The source may be a part of a larger set.
        beyond = Index(table.parent, map(Path, files.walk(table.parent)))
        missing -= beyond.find(table.parent, missing).keys()
    if not images and not _is_plainly_named(table):
        if missing:
            warnings.warn(
                f"{table} is not used, since its lines name none of these images. One of them is"
                f" {min(missing)!r}",
                stacklevel=1,
            )
        return {}
    for (line, _), path in zip(layout.lines, paths, strict=True):
        if path in missing:
            raise ValueError(
                f"{table}, line {line}: no labelled image is named {path!r}. Write * for any part "
                "of a name."
            )
    return _by_image(table, layout, images, labels)


def _other_rows(
    table: Path, index: Index, lacking: Sequence[str], labels: Mapping[Path, str]
) -> _Rows:
    """Of any other table: the lines that name an image, with the columns that are `lacking`."""
    layout, paths = _read(table)
    columns = {name: at for name, at in layout.columns.items() if name in ("path", *lacking)}
    if not any(split_named(layout.named(cells).get("split", "")) for _, cells in layout.lines):
        columns.pop("split", None)  # "set" can mean other things
    images = index.find(table.parent, paths) if len(columns) > 1 else {}
    # Classes often number their files alike. A group that is too large flatters no error.
    shared = [path for path in images if len(images[path]) > 1 and not is_pattern(path)]
    if shared and columns.pop("split", None) is not None:
        warnings.warn(
            f"The splits in {table} are not used, since {shared[0]!r} names several images. Start"
            " each path with its folder",
            stacklevel=1,
        )
    if not images or len(columns) < 2:
        return {}
    lines = [  # An open quote may hide other lines.
        line
        for line, path in zip(layout.lines, paths, strict=True)
        if path in images or "\n" in "".join(line[1])
    ]
    if "group" in columns:
        return _by_image(table, tables.Layout(columns, layout.header, lines), images, labels)
    rows = _by_image(
        table, tables.Layout(columns, [""] * len(layout.header), lines), images, labels
    )
    # Its paths alone may name patients.
    return rows if "group" in lacking else {i: row._replace(group="") for i, row in rows.items()}


def _read(table: Path) -> tuple[tables.Layout, list[str]]:
    """A table, and the path on each of its lines."""
    layout = tables.with_headings(tables.read_lines(table), _HEADINGS, _REQUIRED)
    layout = layout or tables.Layout({}, [], [])
    return layout, [layout.named(cells)["path"] for _, cells in layout.lines]


def _by_image(
    table: Path, layout: tables.Layout, images: Mapping[str, set[Path]], labels: Mapping[Path, str]
) -> _Rows:
    rows = defaultdict[Path, list[tables.Row]](list)
    is_for_groups = is_named(table) and "split" not in layout.columns
    is_list = not (is_for_groups or any(is_pattern(p) or len(images[p]) > 1 for p in images))
    classes = {path: labels.get(image, "") for path in images for image in images[path]}
    known = [classes.get(layout.named(cells)["path"], "") for _, cells in layout.lines]
    known = known if is_list and all(known) else []
    for row in layout.rows(table, is_list=is_list, warns=is_named(table), labels=known):
        for image in images.get(row.path, ()):
            rows[image].append(row._replace(path=image.name))
    return {image: tables.merged(table, own, "split", "group") for image, own in rows.items()}


def _is_within(table: Path, source: Path) -> bool:
    return source.is_dir() and table.is_relative_to(_folder(source))


def _headings(table: Path) -> list[str]:
    """Empty unless a file begins as a table of splits or groups does."""
    if table.suffix.lower() not in tables.SUFFIXES:
        return []
    layout = tables.with_headings(tables.first_lines(table), _HEADINGS, _REQUIRED)
    return layout.header if layout else []


def _is_plainly_named(table: Path) -> bool:
    return table.stem.lower() in ("split", "splits")


def _folder(source: Path) -> Path:
    return files.absolute(source if source.is_dir() else source.parent)
