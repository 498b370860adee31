"""Which columns of a table name the patient, slide or video that an image comes from."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from deepconv.data.names import listed, loose_name

_ID = "(ids?|uu?id|no|nr|num|number|index|idx|key|barcode|identifier|instanceuid)"
_PREFIX = "(id|deid|anon|anonymous|anonymi[sz]ed|hashed|orig|original|source|unique)?"
# Headings, without case or punctuation. These always give groups, and the first overrules all.
_GIVEN = "group(id)?s?"
_CERTAIN = f"{_PREFIX}(patient({_ID}|name|code|s)?|(subject|participant){_ID})"
# The values under these may be any names.
_NAMED = "participant|writer|signer|speaker|donor|slide|wsi|video|clip"
# Under these, words may be kinds of thing: "upper" is no case, and "tomato" no one plant.
_DOUBTFUL = "subject|case|lesion"
_NUMBERED = (
    f"{_DOUBTFUL}|person|individual|animal|mouse|specimen|study|exam|track|leaf|plant|pid|mrn"
)
# Without "id", these may be measurements or methods.
_WITH_ID = "sample|series|scan|volume|session|recording|seq|sequence|accession|encounter|scene"
_INDIVIDUAL = (
    f"{_PREFIX}(patient|subject|participant|writer|signer|speaker|donor|person|individual|animal"
    "|mouse|plant|pid|mrn).*"
)
# Individuals share these only as a number that is counted for each, as a protocol or as a trial.
_PART = (
    f"{_PREFIX}(lesion|specimen|sample|leaf|study|exam|series|seq|scan|volume|session|recording"
    "|encounter|accession).*"
)
_HEADING = re.compile(
    f"{_GIVEN}|{_CERTAIN}|{_PREFIX}(({_NAMED})({_ID}|name|code|file|filename|path)?"
    f"|({_NUMBERED})({_ID}|name|code)?|({_WITH_ID}){_ID})"
)
_IN_PATH = re.compile(r"(?:^|[/\\])((?:patient|subject)[-_ ]?\d+)[/\\]", re.IGNORECASE)
_MISSING = {"", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "-", "?", "-1"}
_FLAGS = {"0", "1", "yes", "no", "y", "n", "true", "false", "upper", "lower", "case", "control"}


class _Column(NamedTuple):
    """`names` are its cells in one spelling, and empty where they are missing."""

    at: int
    heading: str
    cells: list[str]
    names: list[str]

    @property
    def distinct(self) -> set[str]:
        return {*self.names} - {""}

    def is_(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, _plain(self.heading)))


def headed(header: Sequence[str]) -> list[int]:
    """The columns whose headings may mean a group."""
    return [at for at, heading in enumerate(header) if _HEADING.fullmatch(_plain(heading))]


def are_certain(header: Sequence[str]) -> bool:
    """Whether a heading says "group", or names patients."""
    return any(re.fullmatch(f"{_GIVEN}|{_CERTAIN}", _plain(heading)) for heading in header)


def in_path(path: str) -> str:
    """The folder on a path that is named like "patient12" or "subject_3", or "" if none is."""
    return found[1] if (found := _IN_PATH.search(path)) else ""


def of_lines(
    table: Path,
    header: Sequence[str],
    lines: Sequence[list[str]],
    paths: Sequence[str],
    labels: Sequence[str] | None,
    *,
    is_list: bool,
    is_test: bool = False,
    refuses_doubt: bool = True,
) -> tuple[list[str], list[int]]:
    """The group on each line, or "" if it has none; and the columns which those account for.

    Args:
        table: The file, for messages.
        header: Its headings.
        lines: The cells under them.
        paths: The image on each line.
        labels: The class on each line, if that is known.
        is_list: Whether it lists a whole data set, with each image by its own name. One value
            throughout, or another for each image, then says nothing.
        is_test: Whether all of it is only to be scored. Even one slide, or a slide for each image,
            may then be one that the model was trained on.
        refuses_doubt: Whether words that could be groups or kinds are refused, or else left out.
    """
    columns = [
        _column(at, header[at], [cells[at] if at < len(cells) else "" for cells in lines])
        for at in headed(header)
    ]
    if given := [column for column in columns if column.is_(_GIVEN)]:
        chosen = min(given, key=lambda column: len(column.heading))
        return chosen.cells, [chosen.at]
    if is_list and not are_certain(header):  # as in CheXpert
        columns.append(_column(-1, "subject", [*map(in_path, paths)]))
    verdicts = [
        _identifies(one, paths, labels, is_list=is_list and not (is_test and _is_shareable(one)))
        for one in columns
    ]
    if None in verdicts and labels and refuses_doubt and not are_certain(header):
        vague = columns[verdicts.index(None)]
        raise ValueError(
            f"{table}: the column {vague.heading!r}, with {listed(sorted(vague.distinct), 3)},"
            " could name groups or kinds. Head it 'group' if images with one value must stay in one"
            " split, and else 'kind'."
        )
    columns = [*itertools.compress(columns, verdicts)]
    if any(one.is_(_CERTAIN) and len(one.distinct) > 1 for one in columns):
        # An anonymised export gives every patient the same name.
        columns = [one for one in columns if len({*one.names}) > 1]
    if not columns:
        return [""] * len(lines), []
    top = _outermost(table, columns)
    groups = [name and cell for name, cell in zip(top.names, top.cells, strict=True)]
    for column in sorted(columns, key=lambda one: len({*one.names})):
        # A lesion whose patient is not given still stays together.
        homes = {name: group for name, group in zip(column.names, groups, strict=True) if group}
        if not _nests(column.names, top.names):
            homes = {}
        groups = [
            group or (name and homes.get(name, f"{column.heading} {name}"))
            for name, group in zip(column.names, groups, strict=True)
        ]
    return groups, [column.at for column in columns]


def _column(at: int, heading: str, cells: list[str]) -> _Column:
    spellings = {cell: loose_name(cell) for cell in {*cells}}
    names = ["" if spellings[cell] in _MISSING else spellings[cell] for cell in cells]
    return _Column(at, heading, cells, names)


def _identifies(
    column: _Column, paths: Sequence[str], labels: Sequence[str] | None, *, is_list: bool
) -> bool | None:
    """Whether the values are a group's, and not a flag, class or line number; None if in doubt."""
    distinct = column.distinct
    if not distinct or (labels and column.names == _column(-1, "", [*labels]).names):
        return False  # The task may be to tell people apart.
    if column.is_(_CERTAIN):
        return True
    if not _nests(paths, column.names):  # It tells the objects in one image apart.
        return False
    images = {path for path, name in zip(paths, column.names, strict=True) if name}
    if is_list and (len({*column.names}) == 1 or len(distinct) == len(images)):
        return False
    has_id = column.is_(f".*{_ID}|id.*")
    if not has_id and len(distinct) > 1 and distinct <= _FLAGS:
        return False
    are_codes = has_id or _are_codes(distinct)
    is_named = column.is_(f"{_PREFIX}({_NAMED}).*")
    if labels and all(column.names) and _nests(labels, column.names):
        # It is the class again, or a kind of class; unless there is one slide of each.
        return is_named and are_codes and distinct != set(map(loose_name, {*labels}))
    if is_named or are_codes:
        return True
    return None if column.is_(f"({_DOUBTFUL})(name)?") else False


def _is_shareable(column: _Column) -> bool:
    """Whether it holds codes of slides, lesions or the like, and not just the lines' numbers."""
    is_counter = len(column.distinct) > 1 and all(
        name.isdecimal() and int(name) - at in (0, 1) for at, name in enumerate(column.names)
    )
    is_headed = column.is_(f"{_PREFIX}({_NAMED}|{_DOUBTFUL}).*")
    return is_headed and _are_codes(column.distinct) and not is_counter


def _are_codes(names: set[str]) -> bool:
    """Whether most have a digit, or end in a single letter."""
    return 2 * sum(bool(re.search(r"\d|(?<![^\W_])\w$", name)) for name in names) > len(names)


def _outermost(table: Path, columns: list[_Column]) -> _Column:
    """The column whose groups hold those of all the others."""

    def rank(one: _Column) -> tuple[int, ...]:
        return one.is_(_CERTAIN), one.is_(_INDIVIDUAL), -one.names.count(""), len(one.distinct)

    columns = sorted(columns, key=rank, reverse=True)
    for outer in columns:
        if all(_holds(outer, inner) for inner in columns):
            return outer
    raise ValueError(
        f"{table}: the columns {listed([one.heading for one in columns])} each name groups, and"
        " these cut across each other. Head one 'group', so that its images stay in one split."
    )


def _holds(outer: _Column, inner: _Column) -> bool:
    if _nests(inner.names, outer.names):
        return True
    if outer.is_(f"{_INDIVIDUAL}|{_PREFIX}case.*") and inner.is_(_PART):
        return True
    # Each patient's slides, or each video's clips, may be numbered from the start.
    pairs = {pair for pair in zip(outer.names, inner.names, strict=True) if all(pair)}
    homes = Counter(name for _, name in pairs)
    firsts = sum(count for name, count in homes.items() if re.fullmatch(r"\D*0*[01]", name))
    return not inner.is_(_INDIVIDUAL) and firsts >= len({home for home, _ in pairs})


def _nests(inner: Sequence[str], outer: Sequence[str]) -> bool:
    """Whether each of `inner` goes with just one of `outer`, wherever both are given."""
    pairs = {pair for pair in zip(inner, outer, strict=True) if all(pair)}
    return len(pairs) == len(dict(pairs))


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower().replace("#", "no"))
