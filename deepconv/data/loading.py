"""One call for every kind of source."""

import difflib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deepconv.data import limits
from deepconv.data.annotations.palettes import Known
from deepconv.data.annotations.reader import Reader
from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io import archives
from deepconv.data.io.depth import Wishes
from deepconv.data.io.files import PathLike, has_image_suffix, walk
from deepconv.data.names import NO_GROUP, listed
from deepconv.data.sets import catalogue
from deepconv.data.sources import arrays, folders, split_tables, tables, tfds
from deepconv.data.sources.listing import Listing, read_listings


def load_splits(
    source: PathLike,
    *,
    data_dir: PathLike | None = None,
    size: int | Sequence[int] | None = None,
    maps: int | None = None,
    peak: int | None = None,
    value_range: Sequence[float] | None = None,
    dimmest: float | None = None,
    crop: bool = False,
) -> Splits:
    """Reads the training, validation and test sets of a source.

    Args:
        source: A name in `CATALOGUE`, "tfds:NAME", a folder with a folder per class, a CSV file
            of paths and labels, or an `.npz` file. Write "./mnist" for a folder of that name.
        data_dir: Where published sets are kept: by default `$DEEPCONV_DATA`, else the user's cache.
        size: The size, or (height, width), to scale images to. By default arrays keep theirs, and
            image files get their median size, up to the area of 128x128.
        maps: 1 for grey or 3 for colour. By default, what the images have.
        peak: The maximum pixel value; over 255 for 16 bits. By default, from the training set.
        value_range: The values of floating-point files that become 0 and `peak`. By default, from
            the training set; the result has it in `reading`.
        dimmest: As for `load_test`, to go on training a model.
        crop: Whether an image of other proportions loses its ends, instead of getting margins.

    Raises:
        ValueError: Naming every file that cannot be read, or what else is wrong with the data.
        FileNotFoundError: If there is no such source, or it cannot be downloaded.

    Example:
        >>> load_splits("mnist_sample").test
        Dataset('MNIST (embedded sample)': 1,000 images of 28x28x1 uint8, 10 classes)
    """
    wishes = Wishes(_as_size(size), maps, peak, value_range, dimmest, crop=crop)
    return for_training(source, _read(source, data_dir, wishes))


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
    source: PathLike,
    shape: Sequence[int],
    *,
    peak: int = 255,
    value_range: Sequence[float] | None = None,
    dimmest: float | None = None,
    crop: bool = False,
    data_dir: PathLike | None = None,
) -> Dataset:
    """Reads what to evaluate a model on: the test set, else the validation set, else everything.

    Args:
        source: As for `load_splits`. Image files of the other splits are not opened.
        shape: The model's (height, width, channels).
        peak: The model's `peak`.
        value_range: `model.reading.get("value_range")`, for floating-point files.
        dimmest: `model.dimmest`, by which 12-bit files are refused for 16 bits.
        crop: `model.reading.get("crop", False)`.
        data_dir: As for `load_splits`.
    """
    limits.check_input_shape(shape)
    size = shape[0], shape[1]
    wishes = Wishes(size, shape[2], peak, value_range, dimmest, is_test=True, crop=crop)
    (dataset,) = _read(source, data_dir, wishes, only_last=True).values()
    return dataset


def load_masks(
    source: PathLike,
    *,
    ignore: int | str | None = None,
    data_dir: PathLike | None = None,
    maps: int | None = None,
    peak: int | None = None,
    like: Known | None = None,
    background: str | None = None,
) -> Splits:
    """Reads whole images with a class for each pixel, for `tasks.Segment`. Nothing is resized.

    Args:
        source: A name in `CATALOGUE`, an `.npz` file, or a folder in which `images/1.png` has the
            mask `masks/1.png`, or `1.png` has `1_mask.png`. It may hold train, validation and test
            folders. Each value, palette index or colour of the mask files is a class. In place of
            masks it may hold the files of Fiji, QuPath, LabelMe, COCO or Pascal VOC; or be one.
        ignore: The value, or a colour such as "#ff00ff", of the pixels to leave out; or the class
            of such shapes, or several between commas.
        data_dir: As for `load_splits`.
        maps: Likewise.
        peak: Likewise.
        like: A model, or its training data. Colours get the names that they have there, and
            `ignore` is one of those: by default the model's own, and nothing if it is "none".
            Its channels and peak are the defaults too.
        background: "black" or "white", to say that all masks have that one. None of them is then
            refused for looking inverted.
    """
    reader = Reader(False, ignore, None, maps, peak, like, background)
    return _annotated_splits(source, data_dir, reader)


def load_objects(
    source: PathLike,
    *,
    radius: float | None = None,
    ignore: int | str | None = None,
    data_dir: PathLike | None = None,
    maps: int | None = None,
    peak: int | None = None,
    like: Known | None = None,
    background: str | None = None,
    units: str | None = None,
) -> Splits:
    """Reads whole images with their objects, for `tasks.Detect`.

    Args:
        source: As for `load_masks`, with masks that are 0 for the background and either number
            the objects or leave gaps between them. Or images with dot images, such as `1_dots.png`,
            or with Cell Counter's files. Or a CSV file of `path`, `x`, `y` and perhaps `label`, in
            which a line with a path alone is an image without objects.
        radius: A point stands for the pixels this near, unless another point is nearer. By
            default, it follows from the objects' size and spacing in the training images.
        ignore: As for `load_masks`.
        data_dir: Likewise.
        maps: Likewise.
        peak: Likewise.
        like: A model, or its training data, whose `ignore`, `radius`, channels and peak are the
            defaults.
        background: "black" or "white", for masks that could be read either way.
        units: "pixels", "percent" or "fraction", for points that could be any of those.
    """
    reader = Reader(True, ignore, radius, maps, peak, like, background, units)
    return _annotated_splits(source, data_dir, reader)


def read_annotated(
    source: PathLike, data_dir: PathLike | None, reader: Reader
) -> dict[str, Dataset]:
    """Reads whichever splits a source of masks or points has."""
    path = Path(source).expanduser()
    is_named = not os.fspath(source) or (isinstance(source, str) and catalogue.find(source))
    if not is_named and path.exists() and path.suffix.lower() != ".npz":
        return _with_groups_apart(source, reader.read(path))
    parts = _read(source, data_dir, reader.wishes)
    if (first := next(iter(parts.values()))).labels.ndim != 3:
        raise ValueError(f"{first} has a label for each image, and no masks.")
    if reader.ignore is not None and reader.chosen("ignore") is not None:
        raise ValueError(f"ignore is for mask files; in {source}, -1 marks what to leave out.")
    return parts


def for_training(source: PathLike, parts: dict[str, Dataset]) -> Splits:
    """Refuses a source that has no training set."""
    if "train" not in parts:
        raise ValueError(f"{source} has only {' and '.join(parts)} images. Add training ones.")
    return Splits(**parts)


def _annotated_splits(source: PathLike, data_dir: PathLike | None, reader: Reader) -> Splits:
    parts = read_annotated(source, data_dir, reader)
    if "train" not in parts and (reader.like or len(parts) == 1):
        # These are given for evaluation. They must not come back as both splits.
        return Splits([*parts.values()][-1])
    return for_training(source, parts)


def _with_groups_apart[Part: (Dataset, Listing)](
    source: PathLike, parts: dict[str, Part]
) -> dict[str, Part]:
    """Refuses splits that share a group with the training set."""
    named = {
        split: set(np.unique(part.groups).astype(str).tolist())
        for split, part in parts.items()
        if part.groups is not None
    }
    trained = {name for name in named.pop("train", ()) if not name.startswith(NO_GROUP)}
    for split, own in named.items():
        if shared := sorted(own & trained):
            raise ValueError(
                f"{source} has the groups {listed(shared)} among both its train and its {split} "
                f"images, which would flatter the {split} error. Keep each group in one split. "
                "If a column or a folder was taken for a group and is none, rename it."
            )
    return parts


def _read(
    source: PathLike, data_dir: PathLike | None, wishes: Wishes, *, only_last: bool = False
) -> dict[str, Dataset]:
    """Reads those of train, validation and test that a source has; or only the last of them."""

    def chosen(parts: Mapping[str, Any]) -> dict[str, Any]:
        present = [split for split in Splits._fields if parts.get(split)]
        return {split: parts[split] for split in (present[-1:] if only_last else present)}

    def from_arrays(parts: dict[str, Dataset]) -> dict[str, Dataset]:
        return {split: arrays.refitted(part, wishes) for split, part in chosen(parts).items()}

    def from_files(listings: dict[str, Listing], name: str) -> dict[str, Dataset]:
        return read_listings(chosen(_with_groups_apart(source, listings)), name, wishes)

    if isinstance(source, str) and source.startswith("tfds:"):
        name = source.removeprefix("tfds:")
        copy = tfds.prepared_copy(archives.data_folder(data_dir), name)
        builder = tfds.open_copy(copy) if copy else tfds.open_named(name, data_dir)
        if (entry := catalogue.find(source)) and entry.read_tfds:
            return from_arrays(entry.read_tfds(builder)._asdict())
        return from_files(tfds.list_splits(builder), source)
    path = Path(source).expanduser()
    if isinstance(source, str) and (entry := catalogue.find(source)):
        data_folder = archives.data_folder(data_dir, is_needed=not entry.is_embedded)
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
        inside = list(walk(path))
        listings = split_tables.relisted(path, folders.list_folder(path, inside), inside)
        return from_files(listings, path.resolve().name)
    if path.suffix.lower() == ".npz":
        return from_arrays(_with_groups_apart(source, arrays.read_npz(path)))
    if path.suffix.lower() in tables.SUFFIXES:
        listings = tables.list_table(path, is_test=only_last)
        return from_files(split_tables.relisted(path, listings), path.name)
    raise ValueError(
        f"{path} is not a folder, a .csv or an .npz file. Unpack an archive first, and save a "
        "spreadsheet as CSV UTF-8."
    )


def _is_own_folder(path: Path, data_folder: Path) -> bool:
    """Whether a catalogue name is also a folder of the user's images."""
    if not path.is_dir() or path.resolve().is_relative_to(data_folder.resolve()):
        return False
    with_images = [folder for folder in path.glob("*/") if any(map(has_image_suffix, walk(folder)))]
    return len(with_images) > 1


def _as_size(size: int | Sequence[int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = np.atleast_1d(size)
    if sides.dtype.kind not in "iu" or sides.shape not in [(1,), (2,)]:
        raise ValueError(f"size={size!r} must be a number of pixels, or (height, width).")
    return int(sides[0]), int(sides[-1])
