"""The published data sets that can be loaded by name.

To add one, write its reader in `sets/` and give it a line here.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from deepconv.data.dataset import Splits
from deepconv.data.sets import (
    casia,
    cifar,
    emnist,
    gtsrb,
    imagenet,
    letters,
    microscopy,
    mnist,
    norb,
    scenes,
    svhn,
)
from deepconv.data.sets.downloads import SAMPLE_SUFFIX
from deepconv.data.sets.provenance import from_tfds
from deepconv.data.sources import tfds


class Entry(NamedTuple):
    """How to read a set.

    Attributes:
        read: Reads the publisher's files from the set's subfolder of the data folder.
        tfds_name: What TFDS calls the set.
        read_tfds: Reads a copy that TFDS has prepared, from its builder.
        is_embedded: Whether the package has or draws the images, and needs no data folder.
    """

    read: Callable[[Path], Splits]
    tfds_name: str = ""
    read_tfds: Callable[[Any], Splits] | None = None
    is_embedded: bool = False


# What comes before a slash is the name of the subfolder.
CATALOGUE = {
    "mnist": Entry(mnist.read, "mnist", partial(from_tfds, "MNIST", mnist.COUNTS)),
    "mnist_sample": Entry(mnist.read_sample, is_embedded=True),
    "cifar10": Entry(cifar.read_10, "cifar10", partial(from_tfds, "CIFAR-10", cifar.COUNTS)),
    "cifar100": Entry(cifar.read_100, "cifar100", partial(from_tfds, "CIFAR-100", cifar.COUNTS)),
    "norb": Entry(norb.read, "smallnorb", norb.read_tfds),
    "gtsrb": Entry(gtsrb.read),
    "gtsrb/first_phase": Entry(gtsrb.read_first_phase),
    "svhn": Entry(
        svhn.read,
        "svhn_cropped",
        svhn.read_tfds,
    ),
    **{f"emnist/{split}": Entry(partial(emnist.read, split)) for split in emnist.SPLITS},
    **{f"letters/{task}": Entry(partial(letters.read, task)) for task in letters.TASKS},
    "casia": Entry(casia.read),
    "imagenet": Entry(imagenet.read, "imagenet2012", imagenet.read_tfds),
    "isbi2012": Entry(microscopy.read_isbi2012),
    "isbi2012/contest": Entry(microscopy.read_isbi2012_contest),
    "nuclei": Entry(microscopy.read_nuclei),
    "scenes": Entry(scenes.read, is_embedded=True),
}


def find(name: str) -> Entry | None:
    """Looks up a name in any case. "svhn_sample" is "svhn", read from a folder of that name.

    "tfds:smallnorb" is "norb".
    """
    if name.startswith("tfds:"):
        wanted = name.split(":")[1]
        return next((e for e in CATALOGUE.values() if e.read_tfds and e.tfds_name == wanted), None)
    folder, slash, variant = name.lower().partition("/")
    whole = folder.removesuffix(SAMPLE_SUFFIX) + slash + variant
    return CATALOGUE.get(name.lower()) or CATALOGUE.get(whole)


def read(name: str, entry: Entry, data_folder: Path) -> Splits:
    """Reads a set from its TFDS copy if the data folder has one, and else from its own files."""
    folder = data_folder / name.lower().partition("/")[0]
    is_whole = not folder.name.endswith(SAMPLE_SUFFIX)
    if is_whole and entry.read_tfds and (copy := tfds.prepared_copy(data_folder, entry.tfds_name)):
        return entry.read_tfds(tfds.open_copy(copy))
    return entry.read(folder)
