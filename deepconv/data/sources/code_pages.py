"""The code page of a table that is not Unicode. The file does not name it, so it needs proof.

Only paths and class names depend on it. Paths are proved by the files that they name. Class names
are read if every page that remains reads them alike, or if only Western Europe spells that way.
"""

import re
from collections.abc import Collection, Sequence

WESTERN = "cp1252"
PAGES = (
    *(WESTERN, "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp874", "cp932", "gbk", "cp949", "cp950", "mac_roman", "cp850"),
)
"""Those in which Excel saves a plain CSV file, on Windows, on a Mac and for MS-DOS."""
# The letters of each language whose words, in its own page, can pass for Western ones.
_ALPHABETS = {
    "cp1250": (
        *("áčďéěíňóřšťúůýž", "áäčďéíĺľňóôŕšťúýž", "ąćęłńóśźż"),  # Czech, Slovak, Polish
        *("áéíóöőúüű", "ăâîşţ", "čćđšž"),  # Hungarian, Romanian, Croatian
    ),
    "cp1254": ("âçğıîöşûü",),  # Turkish
    "cp1257": ("ąčęėįšųūž", "āčēģīķļņšūž"),  # Lithuanian, Latvian
    **dict.fromkeys(("mac_roman", "cp850"), ("áéíóúñü", "äöü", "àâçèéêîôû")),  # Western
}
# What those pages make of common Western words, and none of those languages spells.
_UNSPOKEN = re.compile(
    r"""
    [ńś][aeiouáéíóú] | úu | ăo | őes | ē[aou]        # piña, œuf, pão, limões, garçon
    | [bcfgpt]rč[mtv]e | ič[cgr]e                    # crème, pièce
    | [bdfghmptz]č[bcgtv][hlr]e                      # chèvre
    | \b[ŕĺ] | [ŕĺ]\b                                # città, på
    | [bdfglmnrsv]ř[bdfgjklmnprstv]                  # brød
    | [bdfghklmnptv]ć[bdfgklmnprstv]                 # hæk
    | [b-df-km-qs-z]į[^j\W] | ų[^js\W]               # pájaro, søt
    | [bcdfghmnptvz]ķ | ķ[bcdfglmnprstvz]            # día, maíz
    | \dñ\d                                          # a dash between numbers
    """,
    re.VERBOSE,
)
# What other scripts and systems look like in the Western page, and Western text never does.
_NEVER_WESTERN = re.compile(
    r"""
    [À-ÖØ-öø-ÿ]{3}                                   # a word of Cyrillic, Greek or Chinese
    | (?<![^\W\d_]) [À-ÖØ-öø-ÿ]{2} (?![^\W\d_])      # a short one
    | ^ [À-ÖØ-öø-ÿ] $                                # a letter alone
    | [^\x00-\x7f]{4} | ^ [‘’“”•–—™‰…]
    | ^ [^\x00-\x7f]{2} $                            # one character of Chinese or Korean
    | [ŠšŽžŸƒˆ˜†‡‚‹›¤¦¨¬¯¸¹ÐðÞþÝý]                   # Mac, DOS, Central European, Turkish
    | [a-z] [À-ÖØ-Þ] [a-z]                           # a capital within a word
    | [a-zA-Z] [£¥§©ª«®±²³¶º»¼½¾¿„“”…‰•™¢€] [a-z]    # a sign within a word
    | (?<![a-z0-9]) [£¥³¼¾] [a-z]                    # or at its start
    | [ÂÃ] [\xa0-\xbf] | \ufffd                      # partly UTF-8; no character at all
    """,  # noqa: RUF001
    re.VERBOSE,
)


def decoded(cell: str, page: str) -> str:
    """A cell that holds one character for each byte, as `page` reads those."""
    return cell.encode("latin-1").decode(page, "replace")


def rival(names: Collection[str], pages: Sequence[str]) -> str | None:
    """Another of `pages`, which may be meant and reads `names` otherwise than the first does."""
    first, *others = ([decoded(name, page) for name in names] for page in pages)
    differing = {page: own for page, own in zip(pages[1:], others, strict=True) if own != first}
    if pages[0] != WESTERN or any(map(_NEVER_WESTERN.search, first)):
        return next(iter(differing), None)
    for page, own in differing.items():
        # A sign such as a degree tells nothing, unless the page makes a letter of it.
        pairs = set(zip("".join(own), "".join(first), strict=False))
        letters = {
            its.lower() if ours.isupper() else its
            for its, ours in pairs
            if not ours.isascii() and (its != ours or (its.isalpha() and its != "µ"))
        }
        fits = any(letters <= set(alphabet) for alphabet in _ALPHABETS.get(page, ()))
        if fits and not _UNSPOKEN.search(" ".join(own).lower()):
            return page
    return None
