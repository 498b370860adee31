"""The names of classes and splits, as people spell them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_SPLIT_SPELLINGS = {
    "train": "train|training|trn",
    "validation": "val|valid|validate|validation|dev",
    "test": "test|testing|tst",
}


def split_named(text: str) -> str | None:
    """Returns the split that a name such as "Val" or "training_set" means, if it means one."""
    meant = [
        split
        for split, spellings in _SPLIT_SPELLINGS.items()
        if re.search(rf"(?<![a-z])({spellings})(set|data|images)?(?![a-z])", text.lower())
    ]
    return meant[0] if len(meant) == 1 else None


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sorts distinct names, with "2" before "10"."""
    return sorted(
        set(names), key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(20), name), name)
    )


def class_name(text: str) -> str:
    """Makes equal the names that look equal: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", text.strip())


def listed(names: Sequence[str], most: int = 12) -> str:
    """Quotes the first few names, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
