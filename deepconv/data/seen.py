"""What a model has been trained on, and which other examples that gives away."""

import dataclasses
import io
from pathlib import Path

import numpy as np

from deepconv import files
from deepconv.data import copies
from deepconv.data.copies import Signatures
from deepconv.data.dataset import Dataset

HASHES = "training_hashes.npy"
_SPECTRUM = 64
_NO_SIGNATURES = Signatures(np.empty((0, _SPECTRUM)), np.empty((0, 0)), np.empty(0, np.int64))


def picture_hashes(data: Dataset) -> np.ndarray:
    """A uint64 for each image. Images with the same pixels, as the net sees them, get the same."""
    return copies.hashes(data.images)


@dataclasses.dataclass(frozen=True, eq=False)
class Seen:
    """Training examples, known well enough to recognise them and their copies.

    The names of their groups are not kept: they may identify people, and unrelated sets share them.

    Attributes:
        hashes: Their `picture_hashes`.
        signatures: By which resized and recompressed copies are recognised.
        data: The first of the examples themselves, if they are at hand.

    Example:
        >>> digits = Dataset(np.eye(9, dtype=np.uint8).reshape(9, 3, 3, 1), [0] * 9)
        >>> Seen.of(digits.take([0, 1])).covers(digits.take([1, 2])).tolist()
        [True, False]
    """

    hashes: np.ndarray
    signatures: Signatures = _NO_SIGNATURES
    data: Dataset | None = None

    @classmethod
    def of(cls, data: Dataset, ancestors: "Seen | None" = None) -> "Seen":
        """The examples of `data`, followed by those of the model that training started from."""
        own = cls(picture_hashes(data), data.signatures, data)
        if ancestors is None:
            return own
        return cls(
            np.concatenate([own.hashes, ancestors.hashes]),
            _joined(own.signatures, ancestors.signatures),
            data,
        )

    def covers(self, data: Dataset) -> np.ndarray:
        """Whether each example of `data` was seen, or shares one of `data.units` with such."""
        known = self.twins(data) >= 0
        return np.isin(data.units, data.units[known]) if known.any() else known

    def twins(self, data: Dataset) -> np.ndarray:
        """For each example of `data`, the index of a seen one of which it is a copy; or -1."""
        count = len(self.signatures.labels)
        near = copies.find(_joined(self.signatures, data.signatures))[count:]
        every = np.concatenate([self.hashes, picture_hashes(data)])
        exact = copies.links(np.arange(len(every)), every)[1, len(self.hashes) :]
        return np.where(exact < len(self.hashes), exact, np.where(near < count, near, -1))

    def save(self, folder: Path) -> None:
        """Writes the hashes into a model's folder. Signatures would show what the images held."""
        np.save(content := io.BytesIO(), self.hashes)
        files.write_bytes(folder / HASHES, content.getvalue())

    @classmethod
    def load(cls, folder: Path) -> "Seen | None":
        """What `save` wrote, which recognises exact copies only; None without such a file."""
        if not (path := folder / HASHES).exists():
            return None
        try:
            return cls(np.array(np.lib.format.open_memmap(path, "r"), np.uint64).ravel())
        except (OSError, ValueError, TypeError) as error:
            raise ValueError(
                f"{path} is damaged ({error}), so the model's training images cannot be "
                "recognised. Run its training command again to restore the file, or delete it."
            ) from None


def _joined(first: Signatures, second: Signatures) -> Signatures:
    width = max(first.outlines.shape[1], second.outlines.shape[1])
    outlines = [
        np.pad(s.outlines, [(0, 0), (0, width - s.outlines.shape[1])]) for s in (first, second)
    ]
    return Signatures(
        np.concatenate([first.spectra, second.spectra], dtype=np.float32),
        np.concatenate(outlines, dtype=np.float32),
        np.concatenate([first.labels, second.labels]),
    )
