"""Data that is already arrays: `.npz` files, and bringing arrays to another form."""

import dataclasses
import re
import warnings
import zipfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from deepconv.data import lazy, limits
from deepconv.data.dataset import Dataset
from deepconv.data.io import archives
from deepconv.data.io.depth import Depth, Traits, Wishes, traits_of
from deepconv.data.io.resize import Form
from deepconv.data.names import check_spellings, class_name, in_natural_order, listed
from deepconv.data.sources.groups import headed, of_lines
from deepconv.data.sources.tables import filled_groups

_PREFIXES = {"train": ["train"], "validation": ["validation", "valid", "val"], "test": ["test"]}
# The names of a split's images, labels and groups; "x_train" is as Keras spells it.
_KEYS = {
    split: [("images", "labels", "groups")] * (split == "train")
    + [(f"{name}_images", f"{name}_labels", f"{name}_groups") for name in names]
    + [(f"x_{name}", f"y_{name}", f"groups_{name}") for name in names]
    for split, names in _PREFIXES.items()
}


def read_npz(path: Path) -> dict[str, Dataset]:
    """Reads the splits of an `.npz` file."""
    arrays = _arrays(path)
    splits: dict[str, Dataset] = {}
    used = {"classes"}
    for split, spellings in _KEYS.items():
        if found := [(x, y) for x, y, _ in spellings if x in arrays and y in arrays]:
            images, labels = (arrays[key] for key in found[0])
            grouping = next((key for *_, key in spellings if key in arrays), "")
            groups, keys = arrays.get(grouping), [grouping]
            if not grouping:
                groups, keys = _implied_groups(path, arrays, split, labels)
            used |= {*found[0], *keys}
            try:
                part = _dataset(images, labels, arrays.get("classes"), groups).named(path.name)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{path}: {error}") from None
            if first := next(iter(splits.values()), None):
                height, width, channels = first.image_shape
                form = Wishes((height, width), channels, first.peak, **first.reading)
                part = refitted(part.with_classes(first.classes), form)
            elif part.peak > 255:
                depth = Wishes(peak=part.peak).depth(Counter(traits_in(part)))
                part = dataclasses.replace(part, reading=depth.reading)
            splits[split] = part
    if not splits:
        raise ValueError(
            f"{path} holds {', '.join(arrays) or 'nothing'}. Write it with "
            "np.savez(path, images=images, labels=labels)."
        )
    if unused := [key for key in arrays if key not in used]:
        warnings.warn(f"{path}: the arrays {listed(unused)} are not used", stacklevel=1)
    return splits


def _implied_groups(
    path: Path, arrays: dict[str, np.ndarray], split: str, labels: np.ndarray
) -> tuple[np.ndarray | None, list[str]]:
    """The groups that arrays such as `test_patient_id` give, and the names of those arrays."""
    fitting = (key for key, array in arrays.items() if array.shape == labels.shape[:1])
    keys = [key for key in fitting if _heading(key)[0] == split and headed([_heading(key)[1]])]
    if not keys:
        return None, []
    lines = np.column_stack([arrays[key].astype(str) for key in keys]).tolist()
    numbers = range(len(lines))
    classes = labels.astype(str).tolist() if labels.ndim == 1 else None
    header = [_heading(key)[1] for key in keys]
    names, used = of_lines(path, header, lines, [*map(str, numbers)], classes, is_list=True)
    filled = filled_groups(names, numbers)
    return None if filled is None else np.array(filled), [keys[at] for at in used]


def _heading(key: str) -> tuple[str, str]:
    """The split that an array is for, and the rest of its name."""
    for split, names in _PREFIXES.items():
        if (rest := re.sub("^({0})_|_({0})$".format("|".join(names)), "", key)) != key:
            return split, rest
    return "train", key


def refitted(dataset: Dataset, wishes: Wishes) -> Dataset:
    """Returns the examples with the size and depth that were wished for."""
    if wishes == Wishes():
        return dataset
    depth = wishes.over(Depth(dataset.image_shape[2], dataset.peak))
    form = Form(wishes.size or dataset.image_shape[:2], depth, wishes.crop)
    if depth.dimmest:
        depth.check_brightness(traits_in(dataset), together=not wishes.is_test)
    depth = depth.including([dataset.reading.get("dimmest")] if depth.peak > 255 else [])
    is_same_form = (form.shape, depth.dtype) == (dataset.image_shape, dataset.images.dtype)
    is_rescaled = depth.dtype != np.uint8 and (dataset.peak > depth.peak or depth.value_range)
    if is_same_form and not is_rescaled:
        is_same = depth.peak == dataset.peak
        return dataset if is_same else dataclasses.replace(dataset, peak=depth.peak)
    if dataset.labels.ndim > 1 and form.size != dataset.image_shape[:2]:
        raise ValueError(f"{dataset} cannot be resized, because it has masks. Give no size.")
    images: np.ndarray | _Refitted = _Refitted(dataset.images, form)
    fits = np.prod(images.shape) * depth.dtype.itemsize <= limits.MEMORY_BUDGET
    try:
        images[:1]
        images = np.concatenate(list(lazy.chunks(images))) if fits else images
    except ValueError as error:
        raise ValueError(f"{dataset} does not suit the shape {form.shape}: {error}.") from None
    source = dataset.source + ("" if is_same_form else f" (as {'x'.join(map(str, form.shape))})")
    reading = dataclasses.replace(form, depth=depth).reading
    return dataclasses.replace(
        dataset.named(source), images=images, peak=depth.peak, reading=reading
    )


def traits_in(dataset: Dataset) -> list[Traits]:
    """Those of each image; none for 8 bits, whose scale is not in doubt."""
    chunks = lazy.chunks(dataset.images) if dataset.images.dtype != np.uint8 else ()
    return [traits_of(image) for chunk in chunks for image in chunk]


class _Refitted(lazy.OnDemand):
    """Images that are converted each time they are indexed."""

    def __init__(self, images: lazy.LazyImages, form: Form) -> None:
        super().__init__(len(images), form.shape, form.depth.dtype)
        self._images, self._form = images, form

    def gather(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self._form.fit(image) for image in self._images[rows]], self.dtype)

    @property
    def fingerprint(self) -> str:
        return f"{lazy.digest(self._images).hex()} {self._form}"


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with archives.blaming(str(path)), zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
    if size > limits.MAX_NPZ_BYTES:
        raise ValueError(
            f"{path} unpacks to {size:,} bytes, and the limit is {limits.MAX_NPZ_BYTES:,}. Save "
            "the images as files, or give Dataset an np.memmap."
        )
    known = {"classes", *(key for pairs in _KEYS.values() for p in pairs for key in p)}
    try:
        with np.load(path) as archive:
            known |= {key for key in map(str.lower, archive) if headed([_heading(key)[1]])}
            return {
                key.lower(): archive[key] if key.lower() in known else np.empty(0)
                for key in archive
            }
    except (ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} cannot be read: {error}. Save it again, with arrays of numbers or text and "
            "none of dtype object."
        ) from None


def _dataset(
    images: np.ndarray, labels: np.ndarray, classes: np.ndarray | None, groups: np.ndarray | None
) -> Dataset:
    images = images[..., None] if images.ndim == 3 else images
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    names = None if classes is None else _as_text(classes)
    is_text = labels.dtype.kind in "US"
    # Numbers with no list of classes are names too: labels from 1 to 10 are ten classes.
    is_numbers = names is None and labels.dtype.kind in "iu" and labels.min(initial=0) >= 0
    if labels.ndim == 1 and (is_text or is_numbers):
        values, indices = np.unique(labels, return_inverse=True)
        found = _as_text(values)
        if is_text and names is None:
            merged, same = np.unique([class_name(name) for name in found], return_inverse=True)
            found, indices = merged.tolist(), same[indices]
            check_spellings("labels", dict.fromkeys(found, ""))
        dataset = Dataset(images, indices, found, groups)
        return dataset.with_classes(names or in_natural_order(found))
    return Dataset(images, labels, names, groups)


def _as_text(values: np.ndarray) -> list[str]:
    return (np.strings.decode(values) if values.dtype.kind == "S" else values.astype(str)).tolist()
