"""What a model has been trained on, and which other examples that gives away."""

import functools
import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from deepconv import files
from deepconv.data import copies, sketches
from deepconv.data.dataset import Dataset

HASHES = "training_hashes.npy"


def picture_hashes(data: Dataset) -> np.ndarray:
    """A uint64 for each image. Images with the same pixels, as the net sees them, get the same."""
    return copies.hashes(data.images)


class Seen:
    """Training examples, known well enough to recognise them and their copies.

    The names of their groups are not kept. They may identify people, hashing would not hide a
    short name from someone who tries them all, and unrelated sets share them.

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
        if not (known := [*dict.fromkeys(filter(None, parts))]):
            return None
        return known[0] if len(known) == 1 else cls(np.empty((0, 3), np.uint64), *known)

    @functools.cached_property
    def record(self) -> np.ndarray:
        """(count, 3) uint64: each image's exact hash, and its perceptual hash or zeros."""
        if isinstance(own := self._source, Dataset):
            own = np.column_stack([picture_hashes(own), sketches.of(own.signatures)])
        own = np.pad(own[:, None], [(0, 0), (0, 2)]) if own.ndim == 1 else own
        for ancestor in self._ancestors:
            is_new = ~np.isin(ancestor.record.sum(axis=1), own.sum(axis=1))
            own = np.vstack([own, ancestor.record[is_new]])
        return own

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        """A pickled model must not carry its training images along."""
        return type(self), (self.record,)

    def covers(self, data: Dataset) -> np.ndarray:
        """Whether each example of `data` was seen, or shares one of `data.units` with such."""
        known = self.twins(data) >= 0
        return np.isin(data.units, data.units[known]) if known.any() else known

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
