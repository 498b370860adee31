"""The text and the numbers of a table, as spreadsheets in different countries save them."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

# What another code page looks like when it is read as Windows-1252, and Western text never does.
_NOT_WESTERN = re.compile(
    r"""
    [À-ÖØ-öø-ÿ]{3}                                   # a word of Cyrillic, Greek or Chinese
    | (?<![^\W\d_]) [À-ÖØ-öø-ÿ]{2} (?![^\W\d_])      # a short one
    | [^\x00-\x7f]{4}
    | [ŠšŽžŸƒˆ˜†‡‚‹›¤¦¨¬¯¸¹ÐðÞþÝý]                   # Mac, DOS, Central European, Turkish
    | œ (?![uidlns])                                 # Polish
    | [a-z] [À-ÖØ-Þ] [a-z]                           # a capital within a word
    | [a-zA-Z] [£¥§©ª«®±²³¶º»¼½¾¿„“”…‰•™¢€] [a-z]    # a sign within a word
    | (?<![a-z0-9]) [£¥³¼¾] [a-z]                    # or at its start
    | [ÂÃ] [\xa0-\xbf] | \ufffd                      # partly UTF-8; no character at all
    """,  # noqa: RUF001
    re.VERBOSE,
)


def read(table: Path) -> str:
    """Decodes UTF-8, UTF-16 or UTF-32; or else Western text as Excel on Windows saves it."""
    content = table.read_bytes().removesuffix(b"\n\x1a")  # the end of a file under DOS
    encoding = json.detect_encoding(content)  # UTF-8, or what the first bytes say
    try:
        return content.decode(encoding).replace("\ufeff", "")  # Joined files have several marks.
    except UnicodeDecodeError as error:
        text, place = content.decode("cp1252", "replace"), error.start
    if encoding == "utf-8":
        if not (odd := _NOT_WESTERN.search(text)):
            return text
        place = odd.start()
    line = content.count(b"\n", 0, place) + 1
    raise ValueError(
        f"{table}, line {line}: the text is neither Unicode nor Western European, and other code "
        "pages cannot be told apart. Save it as CSV UTF-8."
    )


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
