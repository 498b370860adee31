"""What a model has been trained on, and which other examples that gives away."""

import functools
import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from deepconv import files
from deepconv.data import copies, pseudonyms, sketches
from deepconv.data.dataset import Dataset
from deepconv.data.names import NO_GROUP, loose_name

HASHES = "training_hashes.npy"
# Rows that stand for no image have these in place of a perceptual hash.
_KEY_MARK = (0, 1)
_GAP_MARK = (0, 2)


def picture_hashes(data: Dataset) -> np.ndarray:
    """A uint64 for each image. Images with the same pixels, as the net sees them, get the same."""
    return copies.hashes(data.images)


class Seen:
    """Training examples, known well enough to recognise them and their copies.

    The names of their groups may identify people, so only `pseudonyms` of them are kept.

    Args:
        source: The examples, which are not read until `record` is needed; or their
            `picture_hashes`; or a `record`.
        *ancestors: What the models that training started from had seen.

    Attributes:
        data: The examples, if they are at hand. They come first in `record`.

    Example:
        >>> digits = Dataset(np.eye(9, dtype=np.uint8).reshape(9, 3, 3, 1), [0] * 9)
        >>> Seen(digits.take([0, 1])).covers(digits.take([1, 2])).tolist()
        [True, False]
    """

    def __init__(self, source: Dataset | np.ndarray, *ancestors: "Seen | None") -> None:
        self.data = source if isinstance(source, Dataset) else None
        self._source, self._ancestors = source, [one for one in ancestors if one]

    @classmethod
    def joined(cls, parts: "Iterable[Seen | None]") -> "Seen | None":
        """All that any of `parts` has seen; None if nothing is known of any."""
        if not any(parts := [*parts]):
            return None
        known = [*dict.fromkeys(part or UNRECORDED for part in parts)]
        return known[0] if len(known) == 1 else cls(NOTHING.record, *known)

    @functools.cached_property
    def record(self) -> np.ndarray:
        """(count, 3) uint64: the images' `Dataset.hashes`, and then rows for any groups.

        A mark of the groups' key stays only if every ancestor that adds images has it too.
        """
        if isinstance(own := self._source, Dataset):
            own = np.vstack([own.hashes, _group_rows(own)])
        own = _rows(own) if own.ndim == 1 else own
        for theirs in (ancestor.record for ancestor in self._ancestors):
            if not len(own):
                own = theirs
                continue
            sums = own.sum(axis=1), theirs.sum(axis=1)
            new = theirs[~np.isin(sums[1], sums[0]) & ~_are(theirs, _KEY_MARK)]
            if len(new):
                own = np.vstack([own[np.isin(*sums) | ~_are(own, _KEY_MARK)], new])
        return own

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        """A pickled model must not carry its training images along."""
        return type(self), (self.record,)

    def covers(self, data: Dataset) -> np.ndarray:
        """Whether each example of `data`, a copy of it or its group was seen."""
        known = (self.twins(data) >= 0) | self._in_known_groups(data)
        return np.isin(data.units, data.units[known]) if known.any() else known

    def is_whole(self) -> bool:
        """Whether every ancestor had a record of its own."""
        return not _are(self.record, _GAP_MARK).any()

    def knows_groups(self) -> bool:
        """Whether it has the names of its own and all its ancestors' groups, under this key."""
        return bool(self._has("mark", [""]).any())

    def _in_known_groups(self, data: Dataset) -> np.ndarray:
        if data.groups is None:
            return np.zeros(len(data), bool)
        groups, places = np.unique(data.groups, return_inverse=True)
        known = self._has("group", _spellings(groups))
        return known[places] if len(known) else np.zeros(len(data), bool)  # there is no key

    def _has(self, kind: str, names: Iterable[str]) -> np.ndarray:
        return np.isin(pseudonyms.of(kind, names), self.record[:, 0])

    def twins(self, data: Dataset) -> np.ndarray:
        """For each example of `data`, the index of a seen one of which it is a copy; or -1."""
        count = len(self.record)
        every = np.concatenate([self.record[:, 0], picture_hashes(data)])
        exact = copies.links(np.arange(len(every)), every)[1, count:]
        return np.where(exact < count, exact, sketches.find(self.record[:, 1:], data.signatures))

    def to_bytes(self) -> bytes:
        """The content of the file `HASHES`."""
        np.save(content := io.BytesIO(), self.record)
        return content.getvalue()

    def save(self, folder: Path) -> None:
        """Writes `record` into a model's folder."""
        files.write_bytes(folder / HASHES, self.to_bytes())

    @classmethod
    def load(cls, folder: Path) -> "Seen | None":
        """What `save` wrote; None without such a file."""
        if not (path := folder / HASHES).exists():
            return None
        try:
            record = np.array(np.lib.format.open_memmap(path, "r"), np.uint64)
            return cls(record if record.ndim == 1 else record.reshape(len(record), 3))
        except (OSError, ValueError, TypeError) as error:
            raise ValueError(
                f"{path} is damaged ({error}), so the model's training images cannot be "
                "recognised. Run its training command again to restore the file, or delete it."
            ) from None


NOTHING = Seen(np.empty((0, 3), np.uint64))
UNRECORDED = Seen(np.array([[0, *_GAP_MARK]], np.uint64))
"""Stands for an ancestor that does not record what it was trained on."""


def _group_rows(data: Dataset) -> np.ndarray:
    """The pseudonyms of a grouped set's groups, and a mark of their key."""
    if data.groups is None:
        return np.empty((0, 3), np.uint64)
    groups = pseudonyms.of("group", filter(None, _spellings(np.unique(data.groups))))
    mark = _rows(pseudonyms.of("mark", [""]))
    mark[:, 1:] = _KEY_MARK
    return np.vstack([_rows(np.unique(groups)), mark])


def _are(rows: np.ndarray, mark: tuple[int, int]) -> np.ndarray:
    return (rows[:, 1] == mark[0]) & (rows[:, 2] == mark[1])


def _spellings(groups: np.ndarray) -> list[str]:
    """The name of each group in any spelling; empty for those that were made up."""
    return ["" if name.startswith(NO_GROUP) else loose_name(name) for name in map(str, groups)]


def _rows(hashes: np.ndarray) -> np.ndarray:
    return np.pad(hashes[:, None], [(0, 0), (0, 2)])
