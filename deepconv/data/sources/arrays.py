"""Data that is already arrays: `.npz` files, and bringing arrays to another form."""

import dataclasses
import itertools
import re
import warnings
import zipfile
import zlib
from collections import Counter, defaultdict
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
    pairs = {
        split: found[0]
        for split, spellings in _KEYS.items()
        if (found := [(x, y) for x, y, _ in spellings if x in arrays and y in arrays])
    }
    given = {s: next((key for *_, key in _KEYS[s] if key in arrays), "") for s in pairs}
    ungrouped = {split: arrays[y] for split, (_, y) in pairs.items() if not given[split]}
    implied, used = _implied_groups(path, arrays, ungrouped)
    used |= {"classes", *given.values(), *itertools.chain(*pairs.values())}
    for split, (x, y) in pairs.items():
        groups = arrays.get(given[split], implied.get(split))
        try:
            part = _dataset(arrays[x], arrays[y], arrays.get("classes"), groups).named(path.name)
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
    path: Path, arrays: dict[str, np.ndarray], labels: dict[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], set[str]]:
    """Each split's groups from arrays such as `test_patient_id`, and the names of those arrays.

    Splits with like arrays are judged as one table, in which a test set of one slide has a group.
    """
    tables = defaultdict[tuple[str, ...], dict[str, list[str]]](dict)
    for split, own in labels.items():
        fitting = (key for key, array in arrays.items() if array.shape == own.shape[:1] != ())
        keys = {name: key for key in fitting for of, name in [_heading(key)] if of == split}
        if header := tuple(sorted(name for name in keys if headed([name]))):
            tables[header][split] = [keys[name] for name in header]
    groups, used = {}, set[str]()
    for header, parts in tables.items():
        stacks = ([arrays[key].astype(str) for key in own] for own in parts.values())
        lines = [line for stack in stacks for line in np.column_stack(stack).tolist()]
        classes = None
        if all(labels[split].ndim == 1 for split in parts):
            classes = [label for split in parts for label in labels[split].astype(str).tolist()]
        numbers = [*map(str, range(len(lines)))]
        names, columns = of_lines(path, header, lines, numbers, classes, is_list=True)
        for split, own_keys in parts.items():
            count = len(labels[split])
            if filled := filled_groups(names[:count], range(count)):
                groups[split] = np.array(filled)
            names = names[count:]
            used |= {own_keys[at] for at in columns}
    return groups, used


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
    arrays, culprit = {}, str(path)
    try:
        with np.load(path) as archive:
            for key in archive:
                culprit, name = f"The array {key!r} of {path}", key.lower()
                is_read = name in known or headed([_heading(name)[1]])
                arrays[name] = archive[key] if is_read else np.empty(0)
    except (ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{culprit} cannot be read: {error}. Save it again, with arrays of numbers or text and "
            "none of dtype object."
        ) from None
    return arrays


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
