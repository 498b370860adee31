"""ImageNet (ILSVRC 2012; Russakovsky and others), streamed at 256x256."""

from pathlib import Path
from typing import Any

from deepconv.data.dataset import Dataset, Splits
from deepconv.data.io.depth import Depth
from deepconv.data.io.reading import ImageFiles
from deepconv.data.io.resize import Form
from deepconv.data.names import split_named
from deepconv.data.sets.provenance import identified
from deepconv.data.sources import folders, tfds
from deepconv.data.sources.listing import Listing, label_indices

# As AlexNet was trained: the shorter side scaled to 256, and the middle square cut out.
_FORM = Form((256, 256), Depth(3), crop=True)
_COUNTS = (1_281_167, 50_000)


def read(folder: Path) -> Splits:
    """Lists train/CLASS/ and val/CLASS/. By custom, the validation images are the test set."""
    inside = sorted(folder.glob("*/"))
    found = {split_named(path.name): path for path in inside if any(path.glob("*/"))}
    if not {"train", "validation"} <= found.keys():
        raise FileNotFoundError(
            "ImageNet needs a manual download: register at https://image-net.org, get "
            "ILSVRC2012_img_train.tar and ILSVRC2012_img_val.tar, and unpack them into one folder "
            f"per class, such as n01440764, in {folder / 'train'} and {folder / 'val'}."
        )
    train, test = (folders.list_folder(found[split])["train"] for split in ("train", "validation"))
    return _streamed({"train": train, "test": test})


def read_tfds(builder: Any) -> Splits:
    """Lists a TFDS copy."""
    return _streamed(tfds.require(builder, test="validation"), via="TFDS")


def _streamed(listings: dict[str, Listing], via: str = "") -> Splits:
    # Unlike a user's files these are not all decoded first, which would take as long as an epoch.
    classes, labels = label_indices(listings)
    train, test = (
        Dataset(ImageFiles(listing.encoded, _FORM), labels[split], classes)
        for split, listing in listings.items()
    )
    return identified(
        "ImageNet", train, test, counts=_COUNTS, official=len(classes) == 1000, via=via
    )
