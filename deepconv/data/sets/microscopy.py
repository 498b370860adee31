"""Membranes in electron micrographs (ISBI 2012), and nuclei (the 2018 Data Science Bowl)."""

import io
from pathlib import Path
from typing import IO

import numpy as np

from deepconv.data.annotations.reader import Reader
from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io import archives

_VOLUME, _LABELS = "train-volume.tif", "train-labels.tif"
_HELD_OUT = 0.2
_SLICES_IN_A_GROUP = 3


def read_isbi2012(folder: Path) -> Splits:
    """Reads the 30 labelled slices of Cardona, Arganda-Carreras et al., and holds out the last 6.

    The labels of the contest's own test stack were never published.
    """
    stacks = archives.read_files(folder, [_VOLUME, _LABELS], _parse)
    if len(stacks) < 2:
        raise FileNotFoundError(
            f"Put {_VOLUME} and {_LABELS}, from the ISBI 2012 challenge on segmenting neuronal "
            f"structures in EM stacks, in {folder}."
        )
    volume, labels = stacks[_VOLUME], stacks[_LABELS]
    if volume.shape != labels.shape or len(volume) < 3:
        raise ValueError(f"The stacks in {folder} have shapes {volume.shape} and {labels.shape}.")
    held = round(_HELD_OUT * len(volume))
    whole = Dataset(
        volume[..., None],
        labels > 0,
        ("membrane", "cell"),
        groups=np.arange(len(volume)) // _SLICES_IN_A_GROUP,  # next-door slices look alike
        source=f"ISBI 2012 (the last {held} training slices held out; not the contest's test set)",
    )
    return Splits(whole.take(slice(-held)), test=whole.take(slice(-held, None)))


def read_nuclei(folder: Path) -> Splits:
    """Reads images of the Broad Institute's set (CC0), with a number for each nucleus."""
    splits = Reader(detect=True).read(folder) if folder.is_dir() else {}
    if not {"train", "test"} <= splits.keys():
        raise FileNotFoundError(
            f"Put images of the 2018 Data Science Bowl (BBBC038) in {folder}, as train/images/"
            "NAME.png, with a number for each nucleus in train/instances/NAME.png; likewise test."
        )
    train, test = splits["train"], splits["test"]
    source = f"2018 Data Science Bowl (part: {len(train)} + {len(test)} images)"
    return Splits(train.named(source), test=test.named(source))


def _parse(file: IO[bytes]) -> np.ndarray:
    import tifffile

    return tifffile.imread(io.BytesIO(file.read()))
