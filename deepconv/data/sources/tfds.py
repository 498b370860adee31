"""Image classification sets of TensorFlow Datasets, read without TensorFlow."""

import os
import sys
from pathlib import Path
from typing import Any

from deepconv.data.io.files import Encoded
from deepconv.data.names import in_natural_order, split_named
from deepconv.data.sources.listing import Listing

_OTHER_OPEN_FILES = 1024


def prepared_copy(data_folder: Path, name: str) -> Path | None:
    """Returns the folder of the newest version that TFDS has prepared there, if there is one."""
    name, _, version = name.partition(":")
    found = (data_folder / name).glob(f"{version or '*.*.*'}/dataset_info.json")
    # TFDS works in a folder such as "incomplete.A1B2C3_1.0.0", and renames it at the end.
    folders = in_natural_order(str(p.parent) for p in found if "incomplete" not in p.parent.name)
    return Path(folders[-1]) if folders else None


def open_copy(folder: Path) -> Any:
    """Returns a TFDS builder for a prepared folder."""
    import tensorflow_datasets

    return tensorflow_datasets.builder_from_directory(folder)


def open_named(name: str, data_dir: str | os.PathLike[str] | None) -> Any:
    """Returns a TFDS builder by name, having it download and prepare the set if need be."""
    import tensorflow_datasets

    try:
        builder = tensorflow_datasets.builder(name, data_dir=data_dir)
        if not builder.is_prepared():
            builder.download_and_prepare(file_format="array_record")
    except tensorflow_datasets.core.registered.DatasetNotFoundError:
        raise ValueError(
            f"TFDS has no data set {name!r}; see https://www.tensorflow.org/datasets/catalog."
        ) from None
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"TFDS needs {error.name or 'tensorflow'} to prepare {name!r}. Install it with pip; "
            "reading the prepared set does not need it."
        ) from error
    return builder


def list_splits(builder: Any) -> dict[str, Listing]:
    """Lists the labelled splits of a prepared set."""
    listings: dict[str, Listing] = {}
    names = sorted(builder.info.splits, key=len)  # "test" before "test_hard"
    for name in names:
        split = split_named(name) or ("train" if len(names) == 1 else None)
        if split and split not in listings and (listing := _list_split(builder, name)):
            listings[split] = listing
    if not listings:
        raise ValueError(f"{builder.name} has no labelled train, validation or test split.")
    return listings


def require(
    builder: Any, *, train: str = "train", test: str = "test", **features: str
) -> dict[str, Listing]:
    """Lists the two splits of a published set; `features` are as for `_list_split`."""
    listings = {}
    for split, name in (("train", train), ("test", test)):
        is_there = name.partition("+")[0] in builder.info.splits
        if not (is_there and (listing := _list_split(builder, name, **features))):
            raise ValueError(
                f"{builder.data_dir} has no labelled {name!r} split. Prepare it again."
            )
        listings[split] = listing
    return listings


def _list_split(
    builder: Any, split: str, *, image: str | None = None, group: str | None = None
) -> Listing | None:
    """Lists one split, or returns None if its labels are withheld.

    Args:
        builder: A prepared TFDS builder.
        split: A TFDS split, such as "train+extra".
        image: The feature with the images, if not the usual one.
        group: An integer feature that groups the examples of a class.
    """
    from tensorflow_datasets import decode, features
    from tensorflow_datasets.proto import tf_example_pb2

    def example(index: int) -> Any:
        return tf_example_pb2.Example.FromString(records[index]).features.feature

    image = image or _feature(builder, features.Image, 0)
    label = _feature(builder, features.ClassLabel, 1)
    try:
        records = builder.as_data_source(
            split, deserialize_method=decode.DeserializeMethod.RAW_BYTES
        )
    except NotImplementedError:
        raise ValueError(
            f"{builder.data_dir} is in a format without random access. Prepare it in another "
            f"folder with `tfds build {builder.name} --file_format=array_record`."
        ) from None
    _allow_open_files(sum(part.num_shards for part in builder.info.splits.values()))
    labels, groups = [], []
    for values in map(example, range(len(records))):
        labels.append(values[label].int64_list.value[0])
        if group:
            groups.append(f"{labels[-1]} {values[group].int64_list.value[0]}")
    if not labels or min(labels) < 0:
        return None
    classes = builder.info.features[label].names
    if len(set(classes)) < len(classes):
        classes = [f"{index} {name}" for index, name in enumerate(classes)]
    stamp = f"{builder.info.full_name} {split} {builder.info.dataset_size:d}"
    encoded = Encoded(
        [f"{split}[{index}]" for index in range(len(labels))],
        lambda index: example(index)[image].bytes_list.value[0],
        lambda index: stamp,
    )
    return Listing(encoded, [classes[index] for index in labels], groups or None, classes)


def _allow_open_files(count: int) -> None:
    """TFDS keeps every file open. ImageNet has 1,088, and a process usually may open 1,024."""
    if sys.platform != "win32":
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        if allowed < (needed := min(count + _OTHER_OPEN_FILES, most)):
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, most))


def _feature(builder: Any, kind: type, position: int) -> str:
    """Returns the feature of a kind that is marked as input (0) or target (1), or the only one."""
    info = builder.info
    keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    if info.supervised_keys and info.supervised_keys[position] in keys:
        return info.supervised_keys[position]
    if len(keys) != 1:
        raise ValueError(
            f"{builder.name} is not a set of one image and one class each: its features are "
            f"{', '.join(info.features)}."
        )
    return keys[0]
