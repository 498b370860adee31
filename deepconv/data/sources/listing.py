"""From lists of labelled files to data sets, choosing a size and depth that suit the files."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from deepconv.data import limits, splits
from deepconv.data.dataset import Dataset, peak_for
from deepconv.data.io.files import Encoded, Traits, refuse_unreadable
from deepconv.data.io.reading import ImageFiles
from deepconv.data.io.resize import Form
from deepconv.data.names import in_natural_order, listed

# Larger images are scaled down to the area of this square, unless a size is given.
DEFAULT_SIDE = 128
_FILES_SURVEYED = 256


@dataclasses.dataclass(frozen=True)
class Listing:
    """Encoded images with a class name each.

    Attributes:
        encoded: The images.
        labels: The class name of each.
        groups: The group of each, if there are groups.
        classes: All class names in order, if the source declares them.
    """

    encoded: Encoded
    labels: Sequence[str]
    groups: Sequence[str] | None = None
    classes: Sequence[str] | None = None


@dataclasses.dataclass(frozen=True)
class Wishes:
    """What the caller fixed of a `Form`; the rest follows from the data."""

    size: tuple[int, int] | None = None
    maps: int | None = None
    peak: int | None = None

    def complete(self, size: Sequence[int], maps: int, peak: int) -> Form:
        """Returns the form that has these values where none was wished for."""
        height, width = self.size or size
        maps = maps if self.maps is None else self.maps
        return Form((height, width, maps), peak if self.peak is None else self.peak)


def label_indices(listings: Mapping[str, Listing]) -> tuple[Sequence[str], dict[str, np.ndarray]]:
    """Returns the classes of the first listing, and every listing's labels as indices into them."""
    first = next(iter(listings.values()))
    classes = first.classes or in_natural_order(first.labels)
    limits.check_class_count(len(classes))
    position = {name: index for index, name in enumerate(classes)}
    for split, listing in listings.items():
        if unknown := in_natural_order(set(listing.labels) - position.keys()):
            raise ValueError(
                f"The {split} images have classes that the training images lack: "
                f"{listed(unknown)}. Rename or remove them; the known ones are {listed(classes)}."
            )
    return classes, {
        split: np.array([position[name] for name in listing.labels], np.int32)
        for split, listing in listings.items()
    }


def read_listings(
    listings: Mapping[str, Listing], source: str, wishes: Wishes
) -> dict[str, Dataset]:
    """Reads every listing in the form that suits the first, after checking every file."""
    classes, labels = label_indices(listings)
    first = next(iter(listings))
    sample = splits.spread(labels[first], _FILES_SURVEYED).tolist()
    traits, problems = listings[first].encoded.scan(sample, 2 * DEFAULT_SIDE)
    size = _typical_size(traits) if traits else (1, 1)
    form = wishes.complete(size, *_depth(traits))

    images: dict[str, np.ndarray | ImageFiles] = {}
    images[first], traits, problems = _read(listings[first].encoded, form)
    if not problems and (wider := wishes.complete(size, *_depth(traits))) != form:
        # The sample missed the few files that are in colour or brighter.
        form = wider
        del images[first]
        images[first], _, problems = _read(listings[first].encoded, form)
    for split in list(listings)[1:]:
        images[split], _, more = _read(listings[split].encoded, form)
        problems += more
    refuse_unreadable(problems)
    return {
        split: Dataset(
            images[split],
            labels[split],
            classes,
            one.groups,
            source,
            peak=form.peak,
            files=one.encoded.names,
        )
        for split, one in listings.items()
    }


def _read(
    encoded: Encoded, form: Form
) -> tuple[np.ndarray | ImageFiles, Counter[Traits], list[str]]:
    files = ImageFiles(encoded, form)
    fits = math.prod(files.shape) * form.dtype.itemsize <= limits.MEMORY_BUDGET
    array = np.empty(files.shape, form.dtype) if fits else None
    traits, problems = files.read(range(len(files)), array)
    return files if array is None else array, traits, problems


def _typical_size(traits: Counter[Traits]) -> tuple[int, int]:
    sizes = np.array([one.shape[:2] for one in traits.elements()])
    typical = np.median(sizes, axis=0)
    factor = min(1, DEFAULT_SIDE / math.sqrt(typical.prod()), limits.MAX_INPUT_SIDE / typical.max())
    # A size that has to be made up anyway may as well be one that pooling halves evenly.
    step = 1 if factor == 1 and (sizes == typical).all() else 4
    height, width = (max(1, round(side * factor / step)) * step for side in typical)
    return height, width


def _depth(traits: Counter[Traits]) -> tuple[int, int]:
    """Returns the maps and the peak that lose nothing of these files."""
    counts = Counter(one.shape[2] for one in traits.elements())
    maps = max(counts, key=counts.__getitem__, default=1)
    deep = [one.brightest for one in traits if one.brightest is not None]
    return 3 if maps == 1 and 3 in counts else maps, peak_for(max(deep)) if deep else 255
