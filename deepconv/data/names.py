"""The names of classes and splits, as people spell them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

NO_GROUP = "\n"
"""Starts the made-up group of an image for which a table gives none."""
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


def split_folders(siblings: Iterable[str]) -> dict[str, str]:
    """The split that each of some folders side by side holds, for those that hold one.

    "test2017" always does, but "test_tube" only beside "train" or "train_tube", or among splits
    alone.
    """
    siblings = set(siblings)
    splits = {name: split for name in siblings if (split := split_named(name))}
    if len(splits) == len(siblings) and "train" in splits.values() and len({*splits.values()}) > 1:
        return splits
    words = "|".join(_SPLIT_SPELLINGS.values())
    filler = rf"({words}|set|data|dataset|split|image|img|mask|label)s?"
    rests = {
        name: [
            w for w in re.findall(r"[^\W\d_]+", name.lower()) if not re.fullmatch(f"({filler})+", w)
        ]
        for name in splits
    }
    if any(split == "train" and not rests[name] for name, split in splits.items()):
        return splits
    return {
        name: split
        for name, split in splits.items()
        if not rests[name] or any(rests[o] == rests[name] and splits[o] != split for o in splits)
    }


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sorts distinct names, with "2" before "10"."""
    return sorted(
        set(names), key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(20), name), name)
    )


def class_name(text: str) -> str:
    """Makes equal the names that look equal: in their spaces, and in how accents are stored."""
    if not text.isascii():
        text = re.sub(r"\s", " ", re.sub("[\u00ad\u200b\u200e\u200f\u2060\ufeff]", "", text))
    return unicodedata.normalize("NFC", text.strip())


def loose_name(name: str) -> str:
    """What is left of a name without its case, spacing, final stop or a number's padding."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".\0")
    plain = re.sub(r"^(-?)0*(\d+)(?:[.,]0+)?$", r"\1\2", plain)
    return re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", plain)


def check_spellings(source: object, places: Mapping[str, str]) -> None:
    """Refuses "Cat" or "cat." beside "cat", and "1.0" beside "1". "A" and "a" are two classes.

    Args:
        source: What the message calls the data.
        places: For each class name, where it first stands, such as "line 3"; or nothing.
    """
    firsts: dict[str, str] = {}
    for name in places:
        first = firsts.setdefault(loose_name(name), name)
        if first != name and max(len(first), len(name)) > 1:
            both = " and ".join(f"{n!r} ({places[n]})".removesuffix(" ()") for n in (first, name))
            raise ValueError(
                f"{source}: {both} look like one class in two spellings. Spell it one way, or "
                "rename one of the two."
            )


def listed(names: Sequence[str], most: int = 12) -> str:
    """Quotes the first few names, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
