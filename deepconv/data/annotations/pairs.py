"""Pairs images with their masks, by name."""

import re
from collections.abc import Sequence
from pathlib import Path

from deepconv.data.io import files
from deepconv.data.names import class_name, listed, split_folders, split_named

_OBJECTS = r"(?:instance|segmentationobject)s?"
_CLASSES = r"(?:(?:cp_)?mask|label|annotation|segmentation(?:class)?|seg|gt|ground[-_ ]?truth)s?"
_MASK = f"{_OBJECTS}|{_CLASSES}"
# What Cellpose writes beside its masks.
_BY_PRODUCT = r".+_(?:flows|outlines|cp_output|dp|cellprob)"
_IMAGE = r"(?:(?:jpeg)?image|img|raw|original|input|picture|photo)s?"


def pair_files(root: Path, objects: bool = False) -> list[tuple[str, Path, Path]]:
    """The split, image and mask of each example. Without split folders, all are "train".

    A mask lies in a folder such as `masks`, or has a name such as `1_mask.png`. Where an image has
    a mask of classes and one of objects, `objects` picks between them.
    """
    found: dict[tuple[str, ...], tuple[list[Path], list[Path]]] = {}
    paths = [*map(Path, files.images_under(root))]
    for path, split in zip(paths, splits_of(paths, root), strict=True):
        names = _names(path, root)
        *folders, stem = (_word(f"{_MASK}|{_IMAGE}").sub("", name).strip("-_. ") for name in names)
        key = (split, *filter(None, folders), stem)
        found.setdefault(key, ([], []))[_is_named(_MASK, path, root)].append(path)
    if not any(masks for _, masks in found.values()):
        raise ValueError(
            f"{root} has no masks. Put images/1.png beside masks/1.png, or 1.png beside "
            "1_mask.png. For points, give their CSV file."
        )
    examples, problems = [], []
    for (split, *_, stem), (images, masks) in found.items():
        masks = [path for path in masks if _is_named(_OBJECTS, path, root) == objects] or masks
        if len(images) == len(masks) == 1:
            examples.append((split, images[0], masks[0]))
        elif masks or not re.fullmatch(_BY_PRODUCT, stem):
            lack = "no mask" if not masks else "no image" if not images else "one name"
            problems.append(f"{listed([str(p.relative_to(root)) for p in images + masks])}: {lack}")
    if problems:
        raise ValueError(
            "\n  ".join(
                [f"Each image in {root} needs one mask of its name; blank, if it shows nothing:"]
                + problems[:20]
                + [f"and {len(problems) - 20:,} more"] * (len(problems) > 20)
            )
        )
    return examples


def has_masks(root: Path) -> bool:
    """Whether any file under `root` is named as a mask."""
    return any(_is_named(_MASK, Path(path), root) for path in files.images_under(root))


def are_images_and_masks(root: Path) -> bool:
    """Whether a folder holds images and their masks, rather than classes such as `no_mask`.

    Only a few folders are listed before all files are paired, since most sets have no masks.
    """
    tops = [root, *(folder for folder in _inside(root) if split_named(folder.name))]
    listings = [_inside(top) for top in tops]
    listings += [_inside(entries[0]) for entries in listings if entries]
    for entries in listings:
        names = [entry.name.casefold() for entry in entries if entry.is_dir()]
        if len(names) == 2 and all(
            any(re.fullmatch(kind, name) for name in names) for kind in (_IMAGE, _MASK)
        ):
            return True
    if not any(_is_named(_MASK, entry, root) for entries in listings for entry in entries):
        return False
    try:
        return bool(pair_files(root))
    except ValueError:
        return False


def splits_of(paths: Sequence[Path], root: Path, root_name: str = "") -> list[str]:
    """The split that each file's folders under `root` name.

    Below the innermost folder of images or masks, which `root_name` may name, a folder such as
    `test_tube` more likely says what they show.
    """
    chains = [p.relative_to(root).parts[:-1] if p.is_relative_to(root) else () for p in paths]
    siblings: dict[tuple[str, ...], set[str]] = {}
    for chain in set(chains):
        for depth, name in enumerate(chain):
            siblings.setdefault(chain[:depth], set()).add(name)
    splits = {parent: split_folders(names) for parent, names in siblings.items()}
    kind = _word(f"{_MASK}|{_IMAGE}")

    def split_of(chain: tuple[str, ...]) -> str:
        kinds = [at for at, name in enumerate((root_name, *chain)) if kind.search(name.casefold())]
        below = max(kinds, default=len(chain))
        named = (
            split_named(name) if depth < below else splits[chain[:depth]].get(name)
            for depth, name in enumerate(chain)
        )
        return next(filter(None, named), "train")

    by_chain = {chain: split_of(chain) for chain in set(chains)}
    return [by_chain[chain] for chain in chains]


def _inside(folder: Path) -> list[Path]:
    """The visible folders and images; nothing, if `folder` is a file."""
    visible = (path for path in folder.glob("*") if not files.is_hidden(path.name))
    return sorted(path for path in visible if files.has_image_suffix(path.name) or path.is_dir())


def _names(path: Path, root: Path) -> list[str]:
    return [class_name(name).casefold() for name in path.relative_to(root).with_suffix("").parts]


def _is_named(kind: str, path: Path, root: Path) -> bool:
    return any(_word(kind).search(name) for name in _names(path, root))


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"[-_. ]?(?<![^\W\d_])(?:{pattern})(?![^\W\d_])")
