"""Says whether what was read is the published data, a copy of it, or a part."""

from collections.abc import Mapping
from typing import Any

from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io.depth import Wishes
from deepconv.data.sources import tfds
from deepconv.data.sources.listing import read_listings


def identified(
    name: str,
    train: Dataset,
    test: Dataset,
    *,
    counts: tuple[int, int],
    official: bool = True,
    copies: Mapping[str, bool] | None = None,
    comparable: bool = True,
    via: str = "",
) -> Splits:
    """Gives both splits the label under which results report them.

    Args:
        name: The published name of the set.
        train: The training examples that were read.
        test: The test examples that were read.
        counts: The published numbers of training and test examples.
        official: Whether the reader's other checks say that this is the publisher's data.
        copies: For each known copy, its description and whether this is it.
        comparable: Whether the published errors were measured on this edition of the set.
        via: The library whose copy was read, if not the publisher's files.
    """
    found = len(train), len(test)
    note = "not the official files"
    if found == counts:
        known = (description for description, matches in (copies or {}).items() if matches)
        note = "" if official else next(known, note)
    elif found[0] <= counts[0] and found[1] <= counts[1]:
        note = f"part: {found[0]:,} + {found[1]:,} images"
    notes = ", ".join(filter(None, [via and f"{via} copy", note]))
    source = f"{name} ({notes})" if notes else name
    is_known_copy = note in (copies or {})
    flags = {"official": comparable and not note, "comparable": comparable and is_known_copy}
    return Splits(train.named(source, **flags), test=test.named(source, **flags))


def from_tfds(name: str, counts: tuple[int, int], builder: Any, *, train: str = "train") -> Splits:
    """Reads and identifies the TFDS copy of a set that needs no special treatment."""
    parts = read_listings(tfds.require(builder, train=train), name, Wishes())
    return identified(name, parts["train"], parts["test"], counts=counts, via="TFDS")
