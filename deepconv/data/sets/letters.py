"""The letter tasks on NIST Special Database 19, from its class folders or from EMNIST."""

import re
import string
from pathlib import Path

import numpy as np

from deepconv.data import parallel
from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io import archives
from deepconv.data.io.decoding import decode
from deepconv.data.sets import emnist
from deepconv.data.sets.glyphs import as_images, glyph

_LOWER, _UPPER = string.ascii_lowercase, string.ascii_uppercase
# For each task, the class of every character that it includes.
TASKS = {
    "lower": {c: c for c in _LOWER},
    "upper": {c: c for c in _UPPER},
    "caseless": {c: c.upper() for c in _UPPER + _LOWER},
    "merged": {c: c if c in emnist.DISTINCT_LOWER_CASE else c.upper() for c in _UPPER + _LOWER},
    "cased": {c: c for c in _UPPER + _LOWER},
    "digits": {c: c for c in string.digits},
    "all": {c: c for c in string.digits + _UPPER + _LOWER},
}
# These never tell "c" from "C", so an EMNIST split that has merged the two will do.
_TASKS_WITHOUT_CASE = ("caseless", "merged", "digits")
_BOX, _SIZE = 20, 28
_TEST_PARTITION = "4"
_SD19_COUNT = 814_255
# Each class also has a folder train_XX, which repeats the images of its hsf folders.
_SD19_IMAGE = r"(?P<code>[3-7][0-9a-f])/hsf_(?P<partition>\d)/[^/]+\.png"


def read(task: str, folder: Path) -> Splits:
    """Reads a task from `folder` if SD 19's by_class is there, and else from EMNIST's folder."""
    emnist_folder = folder.with_name(folder.name.replace("letters", "emnist"))
    return _read_sd19(task, folder) or _read_emnist(task, emnist_folder)


def _read_sd19(task: str, folder: Path) -> Splits | None:
    class_of, classes = TASKS[task], sorted(set(TASKS[task].values()))

    def convert(file: tuple[re.Match[str], bytes]) -> tuple[bool, int, bytes] | None:
        match, content = file
        if (character := chr(int(match["code"], 16))) not in class_of:
            return None
        with archives.blaming(match.string, RuntimeError):  # which libpng's errors are
            scan = decode(content).as_image()[..., 0]
        is_test = match["partition"] == _TEST_PARTITION
        return is_test, classes.index(class_of[character]), glyph(scan, box=_BOX, size=_SIZE)

    glyphs = (bytearray(), bytearray())
    labels: tuple[list[int], list[int]] = ([], [])
    count, files = 0, archives.matching(folder, _SD19_IMAGE)
    for converted in parallel.ordered_map(convert, files, chunk=256):
        count += 1
        if converted:
            is_test, label, pixels = converted
            glyphs[is_test].extend(pixels)
            labels[is_test].append(label)
    if not count:
        return None
    if not all(labels):
        raise FileNotFoundError(
            f"{folder} lacks the training or the test (hsf_4) images for {task!r}. Put "
            "by_class.zip there, from https://s3.amazonaws.com/nist-srd/SD19/by_class.zip."
        )
    official = count == _SD19_COUNT
    part = f"part: {len(labels[0]):,} + {len(labels[1]):,} images"
    note = "" if official else f" ({part if count < _SD19_COUNT else 'not the official files'})"
    train, test = (
        Dataset(
            as_images(pixels, _SIZE), targets, classes, None, f"NIST SD 19{note}, {task}", official
        )
        for pixels, targets in zip(glyphs, labels, strict=True)
    )
    return Splits(train, test=test)


def _read_emnist(task: str, folder: Path) -> Splits:
    usable = ["byclass", "bymerge", "balanced"] if task in _TASKS_WITHOUT_CASE else ["byclass"]
    split = next((s for s in usable if archives.present(folder, emnist.file_names(s))), "byclass")
    class_of, classes = TASKS[task], sorted(set(TASKS[task].values()))

    def selected(part: Dataset) -> Dataset:
        table = np.array(
            [classes.index(class_of[c]) if c in class_of else -1 for c in part.classes]
        )
        labels = table[part.labels]
        # Never official: EMNIST has its own preprocessing and its own test set.
        source = f"{part.source}, {task}"
        return Dataset(part.images[labels >= 0], labels[labels >= 0], classes, source=source)

    train, test = (selected(part) for part in emnist.read(split, folder) if part)
    return Splits(train, test=test)
