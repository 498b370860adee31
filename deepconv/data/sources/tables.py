"""A CSV file of paths and labels, as spreadsheets save it."""

import contextlib
import csv
import functools
import io
import os
import re
import string
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from deepconv.data.io import files
from deepconv.data.names import (
    NO_GROUP,
    check_spellings,
    class_name,
    listed,
    loose_name,
    split_named,
)
from deepconv.data.sources import groups, text
from deepconv.data.sources.listing import Listing

SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = ",;\t|"
# The headings that each column goes by, without case or punctuation, in order of preference.
HEADINGS = {
    "path": (
        *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile"),
        *("imagename", "image", "img", "imageid", "id"),
    ),
    "label": ("label", "class", "classname", "labelname", "category", "target", "classid"),
    "split": ("split", "set", "subset", "partition"),
}
_END = "\0end"
_Lines = list[tuple[int, list[str]]]


class Row(NamedTuple):
    """A line of a table. Where it has no cell for a split or a group, that is empty.

    Attributes:
        cells: The text in each known column.
    """

    line: int
    path: str
    label: str
    split: str
    group: str
    cells: dict[str, str]


class Layout(NamedTuple):
    """Where each known column stands, the headings of all, and the lines of examples."""

    columns: dict[str, int]
    header: list[str]
    lines: _Lines

    def named(self, cells: list[str]) -> dict[str, str]:
        """Returns a line's cell in each known column."""
        return {name: cells[at] if at < len(cells) else "" for name, at in self.columns.items()}

    def rows(
        self,
        table: Path,
        *,
        is_list: bool = True,
        is_test: bool = False,
        warns: bool = True,
        labels: Sequence[str] | None = None,
    ) -> list[Row]:
        """Checks each line, and warns of the unknown columns.

        A group has the spelling in which it first stands, so that "P1" and "p1" stay together.
        `is_list` and `is_test` are as for `groups.of_lines`; `labels` too, for a table with none.
        """
        rows = []
        # Under an empty heading, a number after x and y may be what followed a decimal comma.
        headed = max((at + 1 for at, name in enumerate(self.header) if name), default=0)
        for line, cells in self.lines:
            cell = self.named(cells)
            split = split_named(cell.get("split", "")) or ""
            has_stray_number = "x" in cell and "".join(cells[headed:]).isdigit()
            if any("\n" in value for value in cell.values()) or any(map(_swallows_lines, cells)):
                problem = "a cell that starts here spans several lines. Close the quote before it"
            elif any(cells[len(self.header) :]) or has_stray_number:
                problem = "there are more cells than headings. Put quotes round any with a comma"
            elif "split" in cell and not split:
                problem = f"{cell['split']!r} is no split. Write train, validation or test"
            else:
                label = class_name(cell.get("label", ""))
                rows.append(Row(line, cell["path"], label, split, "", cell))
                continue
            raise ValueError(f"{table}, line {line}: {problem}.")
        if not rows:
            raise ValueError(f"{table} lists no images. Add a line for each under the headings.")
        _check_letters(table, rows)
        check_spellings(table, {row.label: f"line {row.line}" for row in rows[::-1] if row.label})
        names, used = groups.of_lines(
            table,
            self.header,
            [cells for _, cells in self.lines],
            [row.path for row in rows],
            [row.label for row in rows] if "label" in self.columns else labels,
            is_list=is_list,
            is_test=is_test and "split" not in self.columns,
            refuses_doubt=labels is None,
        )
        spellings = dict[str, str]()
        for index, name in enumerate(names):
            if name:
                rows[index] = rows[index]._replace(
                    group=spellings.setdefault(loose_name(name), name)
                )
        used += [at for name, at in self.columns.items() if name != "group"]
        unused = [name for at, name in enumerate(self.header) if name and at not in used]
        if unused and warns:
            warnings.warn(
                f"{table}: the columns {listed(unused)} are not used. Head one 'label' if it gives"
                " classes, 'split' if it says train, validation or test, or 'group' if images with"
                " one value must stay in one split",
                stacklevel=1,
            )
        return rows


def _check_letters(table: Path, rows: Sequence[Row]) -> None:
    """Refuses labels that depend on a code page. The paths' letters are proved by their files."""
    if text.encoding_of(table):
        return
    proved = set("".join(row.path for row in rows))
    for label, line in {row.cells.get("label", ""): row.line for row in rows[::-1]}.items():
        if not text.is_certain(label, proved):
            raise ValueError(
                f"{table}, line {line}: the file is not Unicode, and does not say whether this"
                f" label is {label!r} or has other letters. Save it as CSV UTF-8."
            )


def list_table(table: Path, *, is_test: bool = False) -> dict[str, Listing]:
    """Lists the images of each split. Without a `split` column, all of them are "train"."""
    readings = read_lines(table)
    layout = with_headings(readings, HEADINGS, [{"path", "label"}])
    rows = (layout or _without_headings(table, readings)).rows(table, is_test=is_test)
    if row := next((row for row in rows if not (row.path and row.label)), None):
        raise ValueError(
            f"{table}, line {row.line}: {listed(list(row.cells.values()))} lacks a path or a label."
            " Complete or remove the line."
        )
    by_split: dict[str, dict[Path, Row]] = {}
    for path, own in by_file(table, rows)[1].items():
        row = merged(table, own, "label", "split", "group")
        by_split.setdefault(row.split or "train", {})[path] = row
    return {
        split: Listing(
            files.on_disk(list(part)),
            [row.label for row in part.values()],
            filled_groups([row.group for row in part.values()], (r.line for r in part.values())),
        )
        for split, part in by_split.items()
    }


def by_file(table: Path, rows: Sequence[Row]) -> tuple[Path, dict[Path, list[Row]]]:
    """The folder that the (last split's) paths start from, and the rows of each image file."""
    locate, missing = _locator(), {}
    rows_of: dict[Path, list[Row]] = {}
    for split in dict.fromkeys(row.split for row in rows):
        part = [row for row in rows if row.split == split]
        base = _base_folder(table, [row.path for row in part], split or "train", locate)
        for row in part:
            if len(found := locate(base, row.path)) == 1:
                rows_of.setdefault(found[0], []).append(row)
            else:
                cause = f"could be {listed([p.name for p in found])}" if found else "not found"
                where = f"{row.path} (line {row.line} of {table.name})"
                missing[base, row.path] = f"{where}: {cause} in {base}"
    if not all(path.isascii() for _, path in missing) and not text.encoding_of(table):
        raise ValueError(f"{table} is not Unicode, so its paths are misread. Save it as CSV UTF-8.")
    files.refuse_unreadable(list(missing.values()))
    return base, rows_of


def merged(table: Path, rows: Sequence[Row], *columns: str) -> Row:
    """The last of one image's rows, with the value in each of `columns` on which they agree."""
    agreed: dict[str, Any] = {}
    for column in columns:
        lines = {value: row.line for row in rows if (value := getattr(row, column))}
        if len(lines) > 1:
            first, second, *_ = lines.values()
            raise ValueError(
                f"{table}, lines {first} and {second}: {rows[0].path} has two {column}s. Keep one."
            )
        agreed[column] = next(iter(lines), "")
    return rows[-1]._replace(**agreed)


def filled_groups(names: Sequence[str], numbers: Iterable[int]) -> list[str] | None:
    """`names` with a group of its own, after its number, for each image that has none."""
    filled = [name or f"{NO_GROUP}{number}" for name, number in zip(names, numbers, strict=True)]
    return filled if any(names) else None


def read_lines(table: Path) -> list[_Lines]:
    """Returns the lines that are not empty, as each separator would split them."""
    content = text.read(table)
    # In an unknown code page, what looks like a no-break space may be a letter.
    spaces = None if text.encoding_of(table) else string.whitespace
    try:
        readings = [_split_lines(content, separator, spaces) for separator in _SEPARATORS]
        # Names have spaces too, so those separate only where nothing else does.
        if any(2 * sum(len(cells) > 1 for _, cells in lines) >= len(lines) for lines in readings):
            return readings
        return [*readings, _split_lines(content, " ", spaces)]
    except csv.Error as error:
        raise ValueError(
            f"{table} cannot be read ({error}). Close any open quote, and save it as CSV UTF-8."
        ) from None


def first_lines(table: Path) -> list[_Lines]:
    """As `read_lines` for a file's start alone, which is enough to find its headings."""
    content = text.start_of(table)
    return [_split_lines(content, separator, None) for separator in f"{_SEPARATORS} "]


def _split_lines(content: str, separator: str, spaces: str | None) -> _Lines:
    """The number of each line and its cells. A quote that is never closed takes in `_END`."""
    source = io.StringIO(f"{content}\n{_END}", newline=None)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    lines, start = [], 1
    for cells in reader:
        if any(stripped := [cell.strip(spaces) for cell in cells]) and cells != [_END]:
            lines.append((start, stripped))
        start = reader.line_num + 1
    return lines


def _swallows_lines(cell: str) -> bool:
    """Whether a cell of several lines holds other examples, and not just a long note."""
    if "\n" not in cell:
        return False
    later = re.split(f"[\n{_SEPARATORS}]", cell.partition("\n")[2])
    return cell.endswith(_END) or any(files.has_image_suffix(part.strip()) for part in later)


def with_headings(
    readings: list[_Lines], spellings: Mapping[str, Sequence[str]], required: Sequence[Set[str]]
) -> Layout | None:
    """Finds the line that heads one of the `required` sets of columns, under any title."""
    for lines in readings:
        for index, (_, header) in enumerate(lines[:50]):
            plain = _plain(header)
            columns = {
                column: plain.index(known[0])
                for column, headings in spellings.items()
                if (known := [heading for heading in headings if heading in plain])
            }
            if grouping := groups.headed(header):
                columns["group"] = grouping[0]
            if any(columns.keys() >= names for names in required):
                # Tables that were pasted together repeat their headings.
                below = [one for one in lines[index:] if not _repeats(one[1], header)]
                return Layout(columns, header, below)
    return None


def _plain(header: list[str]) -> list[str]:
    """Headings without case, punctuation, a plural or a unit of pixels: "X (px)" is "x"."""
    return [re.sub(r"[\W_]+(px|pixels?)\W*$|[\W_]|(?<!s)s$", "", cell.lower()) for cell in header]


def _repeats(cells: list[str], header: list[str]) -> bool:
    return "".join(cells).lower() == "".join(header).lower()


def _without_headings(table: Path, readings: list[_Lines]) -> Layout:
    """Reads two columns, one of image files, with headings of their own or none."""
    # A name may hold a comma, but hardly another separator.
    for lines in [*readings[1:], readings[0]]:
        named = (cells for _, cells in lines if any(map(files.has_image_suffix, cells)))
        pair = {at: cell for at, cell in enumerate(next(named, [])) if cell}
        if sorted(map(files.has_image_suffix, pair.values())) != [False, True]:
            continue
        label, path = sorted(pair, key=lambda at: files.has_image_suffix(pair[at]))
        width = max(pair) + 1
        padded = [[*cells, *[""] * width] for _, cells in lines]
        counts = Counter(cells[label] for cells in padded if cells[label])
        start = next(  # under any title and headings
            index
            for index, cells in enumerate(padded)
            if files.has_image_suffix(cells[path])
            or os.path.isfile(table.parent / cells[path])  # noqa: PTH113
            or (cells[path] and counts[cells[label]] > 1)
        )
        return Layout({"path": path, "label": label}, [""] * width, lines[start:])
    raise ValueError(
        f"{table} does not say which columns hold the files and their classes. Head them "
        "'path' and 'label', and save it as CSV UTF-8."
    )


def _base_folder(
    table: Path, paths: Sequence[str], split: str, locate: Callable[[Path, str], list[Path]]
) -> Path:
    """Returns the folder that paths start from: the table's, or one inside it such as images/."""

    def holds_some(folder: Path) -> bool:
        return any(locate(folder, path) for path in paths[:20])

    if holds_some(table.parent):
        return table.parent
    inside = sorted(path for path in table.parent.iterdir() if not files.is_hidden(path.name))
    folders = [folder for folder in inside if folder.is_dir() and holds_some(folder)]
    split = split_named(table.stem) or split
    folders = [folder for folder in folders if split_named(folder.name) == split] or folders
    if len(folders) > 1:
        raise ValueError(
            f"The files in {table} could be those in {listed([f.name for f in folders])}. "
            "Start each path with its folder."
        )
    return folders[0] if folders else table.parent


def _locator() -> Callable[[Path, str], list[Path]]:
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
