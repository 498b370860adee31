"""One call for every kind of source."""

import difflib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from deepconv.data import limits
from deepconv.data.annotations import reader
from deepconv.data.annotations.palettes import Known
from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io import archives
from deepconv.data.io.files import PathLike, has_image_suffix
from deepconv.data.sets import catalogue
from deepconv.data.sources import arrays, folders, tables, tfds
from deepconv.data.sources.listing import Listing, Wishes, read_listings

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def load_splits(
    source: PathLike,
    *,
    data_dir: PathLike | None = None,
    size: int | Sequence[int] | None = None,
    maps: int | None = None,
    peak: int | None = None,
) -> Splits:
    """Reads the training, validation and test sets of a source.

    Args:
        source: A name in `CATALOGUE`, "tfds:NAME", a folder with a folder per class, a CSV file
            of paths and labels, or an `.npz` file. Write "./mnist" for a folder of that name.
        data_dir: Where published sets are kept: by default `$DEEPCONV_DATA`, else the user's cache.
        size: The side, or (height, width), to scale images to. By default arrays keep theirs, and
            image files get their median size, up to the area of 128x128.
        maps: 1 for grey or 3 for colour. By default, what the images have.
        peak: The value of full brightness; over 255 for 16 bits. By default, from the training set.

    Raises:
        ValueError: Naming every file that cannot be read, or what else is wrong with the data.
        FileNotFoundError: If there is no such source, or it cannot be downloaded.

    Example:
        >>> load_splits("mnist_sample").test
        Dataset('MNIST (embedded sample)': 1,000 images of 28x28x1 uint8, 10 classes)
    """

    def all_splits(present: Sequence[str]) -> Sequence[str]:
        if "train" not in present:
            raise ValueError(
                f"{source} has only {' and '.join(present)} images. Add training ones."
            )
        return present

    return Splits(**_read(source, data_dir, Wishes(_as_size(size), maps, peak), all_splits))


def load(
    source: PathLike,
    *,
    data_dir: PathLike | None = None,
    size: int | Sequence[int] | None = None,
    maps: int | None = None,
    peak: int | None = None,
) -> tuple[Dataset, Dataset | None]:
    """Returns the training set and the test set of `load_splits`.

    Without a test set the second is the validation set, and without either it is None.

    Example:
        >>> train, test = load("mnist_sample")
        >>> train.images.shape
        (5000, 28, 28, 1)
    """
    splits = load_splits(source, data_dir=data_dir, size=size, maps=maps, peak=peak)
    return splits.train, splits.test or splits.validation


def load_test(
    source: PathLike, shape: Sequence[int], *, peak: int = 255, data_dir: PathLike | None = None
) -> Dataset:
    """Reads what to evaluate a model on: the test set, else the validation set, else everything.

    Args:
        source: As for `load_splits`. Image files of the other splits are not opened.
        shape: The model's (height, width, maps).
        peak: The model's `Dataset.peak`.
        data_dir: As for `load_splits`.
    """
    limits.check_input_shape(shape)
    wishes = Wishes((shape[0], shape[1]), shape[2], peak)
    (dataset,) = _read(source, data_dir, wishes, lambda present: present[-1:]).values()
    return dataset


def load_masks(
    source: PathLike,
    *,
    ignore: int | str | None = None,
    data_dir: PathLike | None = None,
    maps: int | None = None,
    peak: int | None = None,
    like: Known | None = None,
) -> Splits:
    """Reads whole images with a class for each pixel, for `tasks.Segment`. Nothing is resized.

    Args:
        source: A name in `CATALOGUE`, an `.npz` file, or a folder in which `images/1.png` has the
            mask `masks/1.png`, or `1.png` has `1_mask.png`. It may hold train, validation and test
            folders. Each value, palette index or colour of the mask files is a class.
        ignore: The value, or a colour such as "#ff00ff", of the pixels to leave out.
        data_dir: As for `load_splits`.
        maps: Likewise.
        peak: Likewise.
        like: A model, or its training data. Colours get the names that they have there, and
            `ignore` is one of those: by default the model's own, and nothing if it is "none".
    """
    reading = reader.Reading(False, ignore, None, maps, peak, like)
    return _read_annotated(source, data_dir, reading)


def load_objects(
    source: PathLike,
    *,
    radius: float | None = None,
    ignore: int | str | None = None,
    data_dir: PathLike | None = None,
    maps: int | None = None,
    peak: int | None = None,
    like: Known | None = None,
) -> Splits:
    """Reads whole images with their objects, for `tasks.Detect`.

    Args:
        source: As for `load_masks`, with masks that are 0 for the background and either number
            the objects or leave gaps between them. Or a CSV file of `path`, `x`, `y` and perhaps
            `label`, in which a line with a path alone is an image without objects.
        radius: A point stands for the pixels this near, unless another point is nearer. By
            default 6.
        ignore: As for `load_masks`.
        data_dir: Likewise.
        maps: Likewise.
        peak: Likewise.
        like: A model, or its training data, whose `ignore` and `radius` are the defaults.
    """
    reading = reader.Reading(True, ignore, radius, maps, peak, like)
    return _read_annotated(source, data_dir, reading)


def _read_annotated(source: PathLike, data_dir: PathLike | None, reading: reader.Reading) -> Splits:
    path = Path(source).expanduser()
    is_named = not os.fspath(source) or (isinstance(source, str) and catalogue.find(source))
    if not is_named and path.exists() and path.suffix.lower() != ".npz":
        return reading.read(path)
    splits = load_splits(source, data_dir=data_dir, maps=reading.maps, peak=reading.peak)
    if splits.train.labels.ndim != 3:
        raise ValueError(f"{splits.train} has a label for each image, and no masks.")
    if reading.ignore is not None and reading.chosen("ignore") is not None:
        raise ValueError(f"ignore is for mask files; in {source}, -1 marks what to leave out.")
    return splits


def _read(
    source: PathLike,
    data_dir: PathLike | None,
    wishes: Wishes,
    choose: Callable[[Sequence[str]], Sequence[str]],
) -> dict[str, Dataset]:
    """Reads those of a source's splits that `choose` picks from train, validation and test."""

    def from_arrays(parts: dict[str, Dataset]) -> dict[str, Dataset]:
        chosen = choose([split for split in Splits._fields if parts.get(split)])
        return {split: arrays.refitted(parts[split], wishes) for split in chosen}

    def from_files(listings: dict[str, Listing], name: str) -> dict[str, Dataset]:
        chosen = choose([split for split in Splits._fields if split in listings])
        return read_listings({split: listings[split] for split in chosen}, name, wishes)

    if isinstance(source, str) and source.startswith("tfds:"):
        name = source.removeprefix("tfds:")
        copy = tfds.prepared_copy(archives.data_folder(data_dir), name)
        builder = tfds.open_copy(copy) if copy else tfds.open_named(name, data_dir)
        if (entry := catalogue.find(source)) and entry.read_tfds:
            return from_arrays(entry.read_tfds(builder)._asdict())
        return from_files(tfds.list_splits(builder), source)
    path = Path(source).expanduser()
    if isinstance(source, str) and (entry := catalogue.find(source)):
        data_folder = archives.data_folder(data_dir)
        if data_dir is None and _is_own_folder(path, data_folder):
            raise ValueError(
                f"{source!r} is both a published data set and a folder of images here. Write "
                f"'./{source}' for the folder, or give data_dir for the published set."
            )
        return from_arrays(catalogue.read(source, entry, data_folder)._asdict())
    if not os.fspath(source) or not path.exists():
        close = difflib.get_close_matches(os.fspath(source).lower(), catalogue.CATALOGUE, 7)
        raise FileNotFoundError(
            f"{os.fspath(source)!r} is neither a file or folder nor a known data set. "
            f"{'Similar' if close else 'Known'} names: {', '.join(close or catalogue.CATALOGUE)}."
        )
    if path.is_dir():
        return from_files(folders.list_folder(path), path.resolve().name)
    if path.suffix.lower() == ".npz":
        return from_arrays(arrays.read_npz(path))
    if path.suffix.lower() in TABLE_SUFFIXES:
        return from_files(tables.list_table(path), path.name)
    raise ValueError(
        f"{path} is not a folder, a .csv or an .npz file. Unpack an archive first, and save a "
        "spreadsheet as CSV UTF-8."
    )


def _is_own_folder(path: Path, data_folder: Path) -> bool:
    """Whether a catalogue name is also a folder of the user's pictures."""
    if not path.is_dir() or path.resolve().is_relative_to(data_folder.resolve()):
        return False
    with_pictures = [
        folder for folder in path.glob("*/") if any(map(has_image_suffix, archives.walk(folder)))
    ]
    return len(with_pictures) > 1


def _as_size(size: int | Sequence[int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = np.atleast_1d(size)
    if sides.dtype.kind not in "iu" or sides.shape not in [(1,), (2,)]:
        raise ValueError(f"size={size!r} must be a number of pixels, or (height, width).")
    return int(sides[0]), int(sides[-1])
