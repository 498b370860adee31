"""A CSV file of paths and labels, as spreadsheets save it."""

import contextlib
import csv
import functools
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from deepconv.data.io import archives, files
from deepconv.data.names import class_name, listed, split_named
from deepconv.data.sources.listing import Listing

_SEPARATORS = ",;\t|"
# The headings that each column goes by, without case or punctuation, in order of preference.
HEADINGS = {
    "path": (
        *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile"),
        *("imagename", "image", "img", "imageid", "id"),
    ),
    "label": ("label", "class", "classname", "labelname", "category", "target", "classid"),
    "split": ("split", "set", "subset", "partition"),
    "group": ("group", "groupid"),
}
_Lines = list[tuple[int, list[str]]]


class Layout(NamedTuple):
    """Where each known column stands, how many columns there are, and the lines of examples."""

    columns: dict[str, int]
    width: int
    lines: _Lines

    def named(self, cells: list[str]) -> dict[str, str]:
        """Returns a line's cell in each known column."""
        return {name: cells[at] if at < len(cells) else "" for name, at in self.columns.items()}


class _Row(NamedTuple):
    line: int
    path: str
    label: str
    split: str
    group: str | None


def list_table(table: Path) -> dict[str, Listing]:
    """Lists the images of each split. Without a `split` column, all of them are "train"."""
    rows = _read_rows(table)
    _refuse_two_spellings(table, rows)
    locate = locator()
    first_rows: dict[Path, _Row] = {}
    listings, missing = {}, []
    for split in dict.fromkeys(row.split for row in rows):
        part = [row for row in rows if row.split == split]
        base = base_folder(table, [row.path for row in part], split, locate)
        kept = {}
        for row in part:
            if len(found := locate(base, row.path)) != 1:
                missing.append(unlocated(table, row.line, row.path, base, found))
                continue
            first = first_rows.setdefault(found[0], row)
            if (first.label, first.split) != (row.label, row.split):
                raise ValueError(
                    f"{table}, lines {first.line} and {row.line}: {row.path} has two labels or is "
                    "in two splits. Keep one of the lines."
                )
            kept[found[0]] = row
        # An image with an empty group cell is a group of its own.
        groups = [row.group or f"\n{row.line}" for row in kept.values()]
        listings[split] = Listing(
            files.on_disk(list(kept)),
            [row.label for row in kept.values()],
            groups if any(row.group for row in part) else None,
        )
    files.refuse_unreadable(missing)
    return listings


def unlocated(table: Path, line: int, cell: str, base: Path, found: Sequence[Path]) -> str:
    """Says why a cell does not name exactly one file."""
    cause = f"could be {listed([path.name for path in found])}" if found else "not found"
    return f"{cell} (line {line} of {table.name}): {cause} in {base}"


def _read_rows(table: Path) -> list[_Row]:
    readings = read_lines(table)
    layout = with_headings(readings, HEADINGS, {"path", "label"})
    layout = layout or _without_headings(table, readings)
    rows = []
    for line, cells in layout.lines:
        cell = layout.named(cells)
        split = split_named(cell.get("split", "train"))
        if any(cells[layout.width :]):
            problem = "there are more cells than headings. Put quotes round a name with a separator"
        elif not (cell["path"] and cell["label"]):
            problem = f"{listed(cells)} lacks a path or a label. Complete or remove the line"
        elif "\n" in cell["label"]:
            problem = "the label that ends here spans several lines. Close the quote that opens it"
        elif not split:
            problem = f"the split is {cell['split']!r}. Write train, validation or test"
        else:
            rows.append(
                _Row(line, cell["path"], class_name(cell["label"]), split, cell.get("group"))
            )
            continue
        raise ValueError(f"{table}, line {line}: {problem}.")
    if not rows:
        raise ValueError(f"{table} lists no images. Add a line of path and label for each.")
    return rows


def read_lines(table: Path) -> list[_Lines]:
    """Returns the lines that are not empty, as each separator would split them."""
    try:
        text = table.read_text(encoding="utf-8-sig")
        return [_split_lines(text, separator) for separator in _SEPARATORS]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{table} is not readable text ({error}). Save it as CSV UTF-8.") from None


def _split_lines(text: str, separator: str) -> _Lines:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in lines if any(cells)]


def with_headings(
    readings: list[_Lines], spellings: Mapping[str, Sequence[str]], required: Set[str]
) -> Layout | None:
    """Finds the line that heads the `required` columns, under any title."""
    for lines in readings:
        for index, (_, header) in enumerate(lines[:50]):
            plain = [re.sub(r"[\W_]|(?<!s)s$", "", cell.lower()) for cell in header]
            columns = {
                column: plain.index(known[0])
                for column, headings in spellings.items()
                if (known := [heading for heading in headings if heading in plain])
            }
            if columns.keys() >= required:
                # Tables that were pasted together repeat their headings.
                below = [one for one in lines[index:] if one[1] != header]
                return Layout(columns, len(header), below)
    return None


def _without_headings(table: Path, readings: list[_Lines]) -> Layout:
    """Reads two columns, one of image files, with headings of their own or none."""
    for lines in readings:
        named = (cells for _, cells in lines if any(map(files.has_image_suffix, cells)))
        pair = {at: cell for at, cell in enumerate(next(named, [])) if cell}
        if sorted(map(files.has_image_suffix, pair.values())) != [False, True]:
            continue
        label, path = sorted(pair, key=lambda at: files.has_image_suffix(pair[at]))
        width = max(pair) + 1
        lines = list(itertools.dropwhile(lambda line: sum(map(bool, line[1])) < 2, lines))
        first = lines[0][1] + [""] * width
        is_example = (
            files.has_image_suffix(first[path])
            or os.path.isfile(table.parent / first[path])  # noqa: PTH113
            or any(first[label] in cells for _, cells in lines[1:])
        )
        return Layout({"path": path, "label": label}, width, lines if is_example else lines[1:])
    raise ValueError(
        f"{table} does not say which columns hold the files and their classes. Head them "
        "'path' and 'label', and save it as CSV UTF-8."
    )


def _refuse_two_spellings(table: Path, rows: Sequence[_Row]) -> None:
    """Refuses "Cat" or "cat." beside "cat". A single letter is a class in either case."""
    first_rows: dict[str, _Row] = {}
    for row in rows:
        plain = unicodedata.normalize("NFKC", row.label).casefold().rstrip(".\0")
        first = first_rows.setdefault(plain, row)
        if first.label != row.label and len(row.label) > 1:
            raise ValueError(
                f"{table}, lines {first.line} and {row.line}: {first.label!r} and {row.label!r} "
                "look like one class in two spellings. Keep one, or rename one of the two."
            )


def base_folder(
    table: Path, paths: Sequence[str], split: str, locate: Callable[[Path, str], list[Path]]
) -> Path:
    """Returns the folder that paths start from: the table's, or one inside it such as images/."""

    def holds_some(folder: Path) -> bool:
        return any(locate(folder, path) for path in paths[:20])

    if holds_some(table.parent):
        return table.parent
    inside = sorted(path for path in table.parent.iterdir() if not archives.is_hidden(path.name))
    folders = [folder for folder in inside if folder.is_dir() and holds_some(folder)]
    split = split_named(table.stem) or split
    folders = [folder for folder in folders if split_named(folder.name) == split] or folders
    if len(folders) > 1:
        raise ValueError(
            f"The files in {table} could be those in {listed([f.name for f in folders])}. "
            "Start each path with its folder."
        )
    return folders[0] if folders else table.parent


def locator() -> Callable[[Path, str], list[Path]]:
    """Returns a finder of the files that a cell can mean: in any case, or with a suffix added."""

    @functools.cache
    def spellings(folder: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        with contextlib.suppress(OSError):
            for path in sorted(folder.iterdir()):
                is_image = files.has_image_suffix(path.name)
                for name in (path.name, path.stem) if is_image else (path.name,):
                    found.setdefault(class_name(name).casefold(), []).append(path)
        return found

    def locate(base: Path, cell: str) -> list[Path]:
        path = Path(cell.replace("\\", "/"))
        if os.path.isfile(exact := base / path):  # noqa: PTH113 - false for impossible names too
            return [exact]
        found = [Path(path.anchor) if path.anchor else base]
        for part in path.parts[bool(path.anchor) :]:
            key = class_name(part).casefold()
            found = [
                match
                for folder in found
                for match in ([folder / part] if part == ".." else spellings(folder).get(key, []))
            ]
        return [match for match in found if match.is_file()]

    return locate
