"""Membranes in electron micrographs (ISBI 2012), and nuclei (the 2018 Data Science Bowl)."""

from pathlib import Path

import numpy as np

from deepconv.data.annotations.points import BACKGROUND, OBJECT
from deepconv.data.annotations.reader import Reader
from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io import archives
from deepconv.data.io.decoding import decode
from deepconv.data.sets.provenance import identified

_ISBI_ADDRESS = "https://downloads.imagej.net/ISBI-2012-challenge.zip"
_NUCLEI_ADDRESS = "https://data.broadinstitute.org/bbbc/BBBC038/stage1_train.zip"
_NUCLEI_LIST = Path(__file__).parent / "embedded" / "nuclei.csv"
_NUCLEI_FILE = r"(?P<id>[0-9a-f]{12})[0-9a-f]*/(?P<kind>images|masks)/[^/]+\.png"
_HELD_OUT = 0.2
_SLICES_IN_A_GROUP = 3


def read_isbi2012(folder: Path) -> Splits:
    """Reads the training slices of Cardona, Arganda-Carreras et al., and holds out the last 6."""
    whole = _read_slices(folder, "train")
    held = round(_HELD_OUT * len(whole))
    whole = whole.named(
        f"ISBI 2012 (the last {held} training slices held out; not the contest's test set)"
    )
    return Splits(whole.take(slice(-held)), test=whole.take(slice(-held, None)))


def read_isbi2012_contest(folder: Path) -> Splits:
    """Reads the contest's training stack and its test stack, of 30 slices each."""
    train, test = (_read_slices(folder, split) for split in ("train", "test"))
    return identified("ISBI 2012", train, test, counts=(30, 30))


def read_nuclei(folder: Path) -> Splits:
    """Reads 90 + 30 images of the Broad Institute's set (CC0), with a number for each nucleus."""
    if (folder / "train" / "instances").is_dir():
        splits = Reader(detect=True).read(folder)
    else:
        splits = _read_listed_nuclei(folder)
    if not {"train", "test"} <= splits.keys():
        raise FileNotFoundError(
            f"Put stage1_train.zip of the 2018 Data Science Bowl in {folder}, packed or unpacked, "
            f"from {_NUCLEI_ADDRESS}."
        )
    train, test = splits["train"], splits["test"]
    source = f"2018 Data Science Bowl (part: {len(train)} + {len(test)} images)"
    return Splits(train.named(source), test=test.named(source))


def _read_slices(folder: Path, split: str) -> Dataset:
    names = [f"{split}-volume.tif", f"{split}-labels.tif"]
    stacks = archives.read_files(folder, names, lambda file: decode(file.read()).values)
    if len(stacks) < 2:
        raise FileNotFoundError(
            f"Put {' and '.join(names)} in {folder}, or the archive that holds them, from "
            f"{_ISBI_ADDRESS}."
        )
    volume, labels = (np.moveaxis(stacks[name], -1, 0).copy() for name in names)
    if volume.shape != labels.shape or len(volume) < 3:
        raise ValueError(f"The stacks in {folder} have shapes {volume.shape} and {labels.shape}.")
    groups = np.arange(len(volume)) // _SLICES_IN_A_GROUP  # next-door slices look alike
    groups += 1000 * (split == "test")  # another stack
    return Dataset(volume[..., None], labels > 0, ("membrane", "cell"), groups)


def _read_listed_nuclei(folder: Path) -> dict[str, Dataset]:
    """Reads the publisher's ID/images/ and ID/masks/, which has a file for each nucleus."""
    split_of = dict(line.split(",") for line in _NUCLEI_LIST.read_text().split()[1:])
    images: dict[str, np.ndarray] = {}
    numbers: dict[str, np.ndarray] = {}
    for match, content in archives.matching(folder, _NUCLEI_FILE):
        if (name := match["id"]) not in split_of:
            continue
        with archives.blaming(match.string, RuntimeError):  # which libpng's errors are
            grey = decode(content).values[..., :1]
        if match["kind"] == "images":
            images[name] = grey
        else:
            earlier = numbers.get(name, np.zeros(()))
            numbers[name] = np.where(grey[..., 0], earlier.max() + 1, earlier).astype(np.int32)
    splits = {}
    for split in ("train", "test"):
        if names := [n for n, s in split_of.items() if s == split and n in images and n in numbers]:
            instances = np.stack([numbers[name] for name in names])
            pixels = np.stack([images[name] for name in names])
            splits[split] = Dataset(
                pixels, instances > 0, (BACKGROUND, OBJECT), instances=instances
            )
    return splits
