"""The text and the numbers of a table, as spreadsheets in different countries save them."""

import json
import math
import re
from collections.abc import Sequence, Set
from pathlib import Path

_DOS_END = b"\n\x1a"
_SHARED_LETTERS = set("ÄÉÓÖÜßäéóöüµ°")
"""Those that have the same bytes in the Western, Central European, Turkish and Baltic pages."""


def encoding_of(table: Path) -> str | None:
    """UTF-8, UTF-16 or UTF-32; or None for a file in some code page, which it does not name."""
    content = table.read_bytes()
    try:
        content.removesuffix(_DOS_END).decode(encoding := json.detect_encoding(content))
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise ValueError(f"{table} is damaged {encoding}. Save it as CSV UTF-8.") from None
        return None
    return encoding


def read(table: Path) -> str:
    """Decodes Unicode, and any other file as Windows-1252."""
    content = table.read_bytes().removesuffix(_DOS_END)
    # Joined files have several byte order marks.
    return content.decode(encoding_of(table) or "cp1252", "replace").replace("\ufeff", "")


def start_of(table: Path) -> str:
    """The first few thousand characters, with a mark in place of any that are not Unicode."""
    with table.open("rb") as file:
        content = file.read(4096)
    return content.decode(json.detect_encoding(content), "replace")


def is_certain(label: str, letters: Set[str]) -> bool:
    """Whether a label that was read as Windows-1252 is right, given that these `letters` are."""
    others = {letter for letter in label if not letter.isascii()} - letters
    # A word with no plain letter may be in another script.
    return not others or (others <= _SHARED_LETTERS and bool(re.search("[a-zA-Z]", label)))


def thousands_mark(cells: Sequence[str]) -> str:
    """Which of "," and "." groups the digits of these numbers, as in "1,234"; or neither."""
    plain_hundreds = sum(bool(re.fullmatch(r"\d{3}", cell)) for cell in cells)
    for mark, other in ",.", ".,":
        marked = [cell for cell in cells if mark in cell]
        grouped = rf"[1-9]\d?[{mark}]\d{{3}}([{other}]\d+)?"
        has_evidence = plain_hundreds > 1 or any(other in cell for cell in cells)
        if marked and has_evidence and all(re.fullmatch(grouped, cell) for cell in marked):
            return mark
    return ""


def number(cell: str, thousands: str) -> float:
    """Reads a number with a decimal point or a decimal comma; NaN if it is none."""
    cell = re.sub(r"(?<=\d)[\s'](?=\d{3}\b)", "", cell.replace(thousands, ""))
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan
