"""CASIA-HWDB1.1 (Liu, Yin, Wang and Wang): handwritten Chinese characters in `.gnt` files."""

import re
import struct
from pathlib import Path

import numpy as np

from deepconv.data import parallel
from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io import archives
from deepconv.data.sets.glyphs import as_images, glyph
from deepconv.data.sets.provenance import identified

_BOX, _SIZE = 40, 48
_HEADER = struct.Struct("<I2sHH")
_COUNTS = (897_758, 223_991)
_FOLDERS = {"train": "train|trn", "test": "test|tst"}
_ADDRESS = "http://www.nlpr.ia.ac.cn/databases/download/feature_data/"


def read(folder: Path) -> Splits:
    """Reads characters scaled to 40x40 in 48x48, with a group for each file, which is a writer."""
    train, test = (_read_split(folder, split) for split in _FOLDERS)
    test = test.with_classes(train.classes)
    return identified(
        "CASIA-HWDB1.1", train, test, counts=_COUNTS, official=len(train.classes) == 3755
    )


def _read_split(folder: Path, split: str) -> Dataset:
    files = archives.matching(folder, rf"[^/]*(?:{_FOLDERS[split]})[^/]*/(?P<key>[^/]+\.gnt)")
    glyphs, codes, writers = bytearray(), [], []
    first = 0 if split == "train" else 1000  # The test set has other writers.
    parsed = parallel.ordered_map(_parse, files, chunk=1)
    for writer, (more, their_codes) in enumerate(parsed, first):
        glyphs += more
        codes.append(their_codes)
        writers.append(np.full(len(their_codes), writer, np.int32))
    if not glyphs:
        raise FileNotFoundError(
            f"No .gnt files in {folder / split}. CASIA needs a manual download: get "
            f"HWDB1.1trn_gnt.zip and HWDB1.1tst_gnt.zip from {_ADDRESS}, unpack them (and the .alz "
            f"archive inside, with unalz) and put the .gnt files in {folder / 'train'} and "
            f"{folder / 'test'}."
        )
    found, labels = np.unique(np.concatenate(codes), return_inverse=True)
    classes = [code.decode("gbk") for code in found]
    groups = np.concatenate(writers) if len(writers) > 1 else None
    return Dataset(as_images(glyphs, _SIZE), labels, classes, groups)


def _parse(file: tuple[re.Match[str], bytes]) -> tuple[bytes, np.ndarray]:
    match, content = file
    glyphs, codes, start = [], [], 0
    with archives.blaming(match.string):
        while start < len(content):
            size, code, width, height = _HEADER.unpack_from(content, start)
            if size != _HEADER.size + width * height or start + size > len(content):
                raise ValueError(f"the record at byte {start:,} is not whole")
            # Besides its 3,755 characters, the set has 171 letters and symbols.
            if "\u4e00" <= code.decode("gbk", "ignore") <= "\u9fff" and width * height:
                scan = np.frombuffer(content, np.uint8, width * height, start + _HEADER.size)
                glyphs.append(glyph(scan.reshape(height, width), box=_BOX, size=_SIZE))
                codes.append(code)
            start += size
    return b"".join(glyphs), np.array(codes, "S2")
