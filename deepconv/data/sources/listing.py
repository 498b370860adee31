"""From lists of labelled files to data sets, choosing a size and depth that suit the files."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from deepconv.data import copies, limits, splits
from deepconv.data.dataset import Dataset
from deepconv.data.io.decoding import decode
from deepconv.data.io.depth import Traits, Wishes, traits_of
from deepconv.data.io.files import Encoded, refuse_unreadable
from deepconv.data.io.reading import ImageFiles
from deepconv.data.io.resize import Form
from deepconv.data.names import in_natural_order, listed

# Larger images are scaled down to the area of this square, unless a size is given.
DEFAULT_SIZE = 128
_FILES_SURVEYED = 256


class Listing(NamedTuple):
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
    traits = Counter(listings[first].encoded.each(sample, _survey, []))
    sizes = np.array([one.size for one in traits.elements()] or [(1, 1)])
    size = wishes.size or _typical_size(sizes)
    form = Form(size, wishes.depth(traits), wishes.crop)

    images: dict[str, np.ndarray | ImageFiles] = {}
    images[first], traits, problems = _read(listings[first].encoded, form)
    surveyed, form = form, Form(size, wishes.depth(traits), wishes.crop)
    if form.depth._replace(dimmest=None) != surveyed.depth._replace(dimmest=None):
        # The sample missed the few files that are in colour or brighter.
        del images[first]
        images[first], _, problems = _read(listings[first].encoded, form)
    form.depth.check_brightness(traits, together=not wishes.is_test)
    for split in list(listings)[1:]:
        images[split], traits, more = _read(listings[split].encoded, form)
        form.depth.check_brightness(traits, together=not wishes.is_test)
        problems += more
    refuse_unreadable(problems)
    return {
        split: Dataset(
            images[split],
            labels[split],
            classes,
            one.groups,
            source,
            peak=form.depth.peak,
            files=one.encoded.names,
            reading=form.reading,
            original_size=None if wishes.size else tuple(np.median(sizes, axis=0).tolist()),
        )
        for split, one in listings.items()
    }


def _survey(_: int, content: bytes) -> Traits:
    return traits_of(decode(content, min_size=2 * DEFAULT_SIZE).as_image())


def _read(
    encoded: Encoded, form: Form
) -> tuple[np.ndarray | ImageFiles, Counter[Traits], list[str]]:
    files = ImageFiles(encoded, form)
    traits: Counter[Traits] = Counter()
    problems: list[str] = []
    if math.prod(files.shape) * files.dtype.itemsize <= limits.MEMORY_BUDGET:
        return files.read(range(len(files)), traits, problems)[1], traits, problems
    parts = (part for _, part in files.parts(traits, problems))
    found = [(copies.spectra(part), copies.hashes(part)) for part in parts]
    files.spectra, files.hashes = map(np.concatenate, zip(*found, strict=True))
    return files, traits, problems


def _typical_size(sizes: np.ndarray) -> tuple[int, int]:
    typical = np.median(sizes, axis=0)
    factor = min(1, DEFAULT_SIZE / math.sqrt(typical.prod()), limits.MAX_INPUT_SIZE / typical.max())
    # A size that has to be made up anyway may as well be one that pooling halves evenly.
    step = 1 if factor == 1 and (sizes == typical).all() else 4
    height, width = (max(1, round(size * factor / step)) * step for size in typical)
    return height, width
