"""The German Traffic Sign Recognition Benchmark (Stallkamp, Schlipsing, Salmen and Igel)."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepconv.data import parallel
from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io import archives
from deepconv.data.sets import downloads
from deepconv.data.sets.provenance import identified

_SIZE = 48
_CLASSES = tuple(map(str, range(43)))
_MIRRORS = ("https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/",)
_MD5 = {
    "GTSRB_Final_Training_Images.zip": "f33fd80ac59bff73c82d25ab499e03a3",
    "GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
    "GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
    "GTSRB-Training_fixed.zip": "513f3c79a4c5141765e10e952eaa2478",
    "GTSRB_Online-Test-Images-Sorted.zip": "b7bba7dad2a4dc4bc54d6ba2716d163b",
}
DOWNLOADS = {name: downloads.Download(name, f"md5:{h}", _MIRRORS) for name, h in _MD5.items()}

# The folders of the archives, in lower case, and the archives that fill them.
_FINAL_TRAIN, _FINAL_TEST = "final_training", "final_test"
_FIRST_TRAIN, _FIRST_TEST = "training", "online-test-sort"
_FIRST_TEST_UNSORTED = "online-test"
_ARCHIVES = {
    _FINAL_TRAIN: ["GTSRB_Final_Training_Images.zip"],
    _FINAL_TEST: ["GTSRB_Final_Test_Images.zip", "GTSRB_Final_Test_GT.zip"],
    _FIRST_TRAIN: ["GTSRB-Training_fixed.zip"],
    _FIRST_TEST: ["GTSRB_Online-Test-Images-Sorted.zip"],
}
_FINAL_COUNTS, _FIRST_COUNTS = (39_209, 12_630), (26_640, 12_569)
_TABLE = (
    rf"(?P<part>{_FINAL_TRAIN}|{_FIRST_TRAIN}|{_FIRST_TEST})(?:/images)?/(?P<folder>\d+/)gt-\d+\.csv"
    r"|gt-(?P<test>final|online)_test\.csv"
)


class _Sign(NamedTuple):
    label: int
    box: tuple[int, int, int, int]
    has_border: bool
    longest_side: int


# The signs of a part, by their path within it.
_Signs = dict[str, _Sign]


def read(folder: Path) -> Splits:
    """Reads the final edition, 39,209 + 12,630 signs; or the first phase, if only that is there.

    Each is cropped to its box and resized to 48x48. A training group is one track of frames.
    """
    return _read(
        folder, [_FINAL_TRAIN, _FIRST_TRAIN], [_FINAL_TEST, _FIRST_TEST, _FIRST_TEST_UNSORTED]
    )


def read_first_phase(folder: Path) -> Splits:
    """Reads the first phase of the contest, 26,640 + 12,569 signs."""
    return _read(folder, [_FIRST_TRAIN], [_FIRST_TEST, _FIRST_TEST_UNSORTED])


def _read(folder: Path, train_parts: list[str], test_parts: list[str]) -> Splits:
    tables = _read_tables(folder)
    train_part, test_part = (
        next((part for part in parts if part in tables), parts[0])
        for parts in (train_parts, test_parts)
    )
    if absent := [part for part in (train_part, test_part) if part not in tables]:
        downloads.fetch(folder, [DOWNLOADS[name] for part in absent for name in _ARCHIVES[part]])
        tables = _read_tables(folder)
    train, test = (
        _read_part(folder, part, tables.get(part, {})) for part in (train_part, test_part)
    )
    if (train_part == _FINAL_TRAIN and test_part != _FINAL_TEST) or _is_inside(test, train):
        raise ValueError(
            f"The test images in {folder} are inside the training set: the first-phase test set "
            f"became part of the final one. Put {' and '.join(_ARCHIVES[_FINAL_TEST])} there."
        )
    signs = [*tables[train_part].values(), *tables[test_part].values()]
    official = any(sign.has_border for sign in signs)
    copies = {"48 px copy": not official and max(sign.longest_side for sign in signs) == _SIZE}
    if train_part == _FINAL_TRAIN:
        name, counts = "GTSRB", _FINAL_COUNTS
    elif test_part == _FINAL_TEST:
        name, counts = "GTSRB, first-phase training set", (_FIRST_COUNTS[0], _FINAL_COUNTS[1])
    else:
        name, counts = "GTSRB first phase", _FIRST_COUNTS
    as_asked = train_part == train_parts[0]
    return identified(
        name, train, test, counts=counts, official=official, copies=copies, comparable=as_asked
    )


def _read_tables(folder: Path) -> dict[str, _Signs]:
    tables: dict[str, _Signs] = {}
    for match, content in archives.matching(folder, _TABLE):
        if match["part"]:
            part = match["part"].lower()
        else:
            part = _FINAL_TEST if match["test"].lower() == "final" else _FIRST_TEST_UNSORTED
        signs = tables.setdefault(part, {})
        with archives.blaming(match.string):
            _, *rows = filter(None, csv.reader(content.decode().splitlines(), delimiter=";"))
            for name, *numbers in rows:
                width, height, left, top, right, bottom, label = map(int, numbers)
                box = (left, top, right + 1, bottom + 1)  # The published corners are inclusive.
                path = (match["folder"] or "") + name.lower()
                signs[path] = _Sign(label, box, left > 0, max(width, height))
    return tables


def _read_part(folder: Path, part: str, signs: _Signs) -> Dataset:
    from PIL import Image

    paths = sorted(signs)
    rows = {path: row for row, path in enumerate(paths)}
    images = np.empty((len(paths), _SIZE, _SIZE, 3), np.uint8)

    def wanted() -> Iterator[tuple[re.Match[str], bytes]]:
        pattern = rf"{part}(?:/images)?/(?P<path>(?:\d+/)?[\d_]+\.ppm)"
        return (one for one in archives.matching(folder, pattern) if one[0]["path"].lower() in rows)

    def place(file: tuple[re.Match[str], bytes]) -> str:
        match, content = file
        path = match["path"].lower()
        with archives.blaming(match.string, OSError):
            sign = Image.open(io.BytesIO(content), formats=["PPM"]).convert("RGB")
        sign = sign.crop(signs[path].box)
        images[rows[path]] = np.asarray(sign.resize((_SIZE, _SIZE), Image.Resampling.BILINEAR))
        return path

    missing = rows.keys() - set(parallel.ordered_map(place, wanted(), chunk=512))
    if missing or not paths:
        raise FileNotFoundError(
            f"{folder} lacks {f'{len(missing):,} images' if missing else 'the labels'} of "
            f"{part!r}. Put these there, from {_MIRRORS[0]}: "
            f"{', '.join(_ARCHIVES.get(part, _ARCHIVES[_FIRST_TEST]))}."
        )
    # Training frames are named CLASS/TRACK_FRAME.ppm.
    tracks = np.unique([path.partition("_")[0] for path in paths], return_inverse=True)[1]
    groups = tracks if part in (_FINAL_TRAIN, _FIRST_TRAIN) else None
    return Dataset(images, [signs[path].label for path in paths], _CLASSES, groups)


def _is_inside(test: Dataset, train: Dataset) -> bool:
    """Whether most test images are training images, whatever their folders are called."""
    known = {hash(image[::8].tobytes()) for image in train.images[:]}
    return sum(hash(image[::8].tobytes()) in known for image in test.images[:]) > len(test) / 2
