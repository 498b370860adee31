"""CSV files whose text a spreadsheet keeps as text."""

import csv
import io
import re
from collections.abc import Iterable

Row = tuple[str | float, ...]

_FORMULA = re.compile(r"\s*[=@+-]|[\t\r]")
_HARMLESS = re.compile(r"[+-]?\d*\.?\d*")


def encoded(rows: Iterable[Row]) -> bytes:
    """The lines of a CSV file."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue().encode(errors="surrogateescape")


def as_text(cell: str | float) -> str | float:
    """Puts an apostrophe before a name that a spreadsheet would take for a formula."""
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell)
    return f"'{cell}" if risky else cell
