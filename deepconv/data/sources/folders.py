"""A folder per class, with or without folders for training, validation and testing."""

import itertools
import os
import warnings
from pathlib import Path

from deepconv.data.io import files
from deepconv.data.names import check_spellings, class_name, listed, split_folders, split_named
from deepconv.data.sources import groups
from deepconv.data.sources.listing import Listing
from deepconv.data.sources.tables import filled_groups

# Runs of images in one folder: the folders that lead there from some root, and the images' paths.
_Entries = list[tuple[tuple[str, ...], list[str]]]


def list_folder(root: Path, walked: list[str] | None = None) -> dict[str, Listing]:
    """Lists the images of each split. Without split folders, all of them are "train".

    Args:
        root: The folder.
        walked: Its `files.walk`, if that is at hand.
    """
    images = files.images_among(walked or files.walk(root))
    runs = itertools.groupby(images, key=lambda path: path.rpartition(os.sep)[0])
    entries = [
        (Path(folder or os.sep).relative_to(root).parts, list(paths)) for folder, paths in runs
    ]
    folders = _subfolders(entries)
    if len(folders) < 2 and (tables := sorted(root.glob("*.[cC][sS][vV]"))):
        raise ValueError(f"{root} has no folder per class. If {tables[0]} labels it, give that.")
    if not folders:
        raise ValueError(
            f"{root} has no images in folders. Put them in one folder per class, such as "
            f"{root / 'cat' / '1.png'}, or give a CSV file of paths and labels."
        )
    if not _are_splits(folders):
        if not any(map(_holds_splits, folders.values())):
            return {"train": _listing(root, folders)}
        folders = _splits_first(root, folders)
    splits = {name: split_named(name) for name in folders}
    if others := [name for name, split in splits.items() if not split]:
        raise ValueError(
            f"{root} has {listed([name for name in splits if splits[name]])}, and also "
            f"{listed(others)}, which may be classes or splits. Keep only train, validation and "
            "test folders there, or give one of them."
        )
    if len(set(splits.values())) < len(splits):
        raise ValueError(
            f"{root} has two folders for one split: {listed(list(splits))}. Merge them."
        )
    listings = {
        str(splits[name]): _listing(root, classes)
        for name, inside in folders.items()
        if (classes := _subfolders(inside))
    }
    if not listings:
        raise ValueError(
            f"The images in {listed(list(folders))} of {root} have no labels. Put them in one "
            "folder per class, or give a CSV file of paths and labels."
        )
    for name, inside in folders.items():
        if splits[name] not in listings:
            _warn_of_unlabelled([path for _, paths in inside for path in paths])
    return listings


def _warn_of_unlabelled(paths: list[str]) -> None:
    warnings.warn(
        f"Left out {len(paths):,} images that are in no class folder: {listed(paths, 3)}",
        stacklevel=2,
    )


def _are_splits(folders: dict[str, _Entries]) -> bool:
    """Whether these are splits. A folder "train" of plain images is a class, beside "car"."""
    inner = {name: _names(inside) for name, inside in folders.items()}
    return all(map(split_named, folders)) or any(
        split == "train" or any(own & inner[other] for other in inner if other != name)
        for name, own in inner.items()
        if own and (split := split_named(name))
    )


def _holds_splits(inside: _Entries) -> bool:
    return len(set(split_folders(_names(inside)).values())) > 1


def _names(inside: _Entries) -> set[str]:
    return {parts[0] for parts, _ in inside if parts}


def _splits_first(root: Path, folders: dict[str, _Entries]) -> dict[str, _Entries]:
    """Regroups cat/train and cat/test as train/cat and test/cat."""
    splits: dict[str, _Entries] = {}
    for name, inside in folders.items():
        for parts, paths in inside:
            if not (split := parts and split_named(parts[0])):
                raise ValueError(
                    f"{root} has split folders inside its classes, but {paths[0]} is in none. "
                    "Move it into a train, validation or test folder."
                )
            splits.setdefault(split, []).append(((name,), paths))
    return splits


def _subfolders(entries: _Entries) -> dict[str, _Entries]:
    """Groups images by their first folder, going through any folder that only wraps others."""
    folders: dict[str, _Entries] = {}
    loose: list[str] = []
    for parts, paths in entries:
        if parts:
            folders.setdefault(parts[0], []).append((parts[1:], paths))
        else:
            loose += paths
    if loose and folders:
        _warn_of_unlabelled(loose)
    if len(folders) == 1:
        (inside,) = folders.values()
        if all(parts for parts, _ in inside):
            return _subfolders(inside)
    return folders


def _listing(root: Path, folders: dict[str, _Entries]) -> Listing:
    places = {class_name(name): "" for name in folders}
    check_spellings("The class folders", places)
    paths: list[str] = []
    labels: list[str] = []
    patients: list[str] = []
    for name, inside in folders.items():
        for _, run in inside:
            paths += run
            labels += [class_name(name)] * len(run)
            # Only a folder inside the class counts, since the classes may be people.
            inner = run[0].removeprefix(str(root)).partition(f"{os.sep}{name}{os.sep}")[2]
            patients += [groups.in_path(inner)] * len(run)
    return Listing(files.on_disk(paths), labels, filled_groups(patients, range(len(paths))))
