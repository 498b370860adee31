"""Pairs images with their masks, by name."""

import re
from pathlib import Path

from deepconv.data.io import archives, files
from deepconv.data.names import class_name, listed, split_named

_MASK = r"(?:mask|label|instance|annotation|segmentation(?:class)?|seg|gt|ground[-_ ]?truth)s?"
_IMAGE = r"(?:(?:jpeg)?image|img|raw|original|input|picture|photo)s?"


def pair_files(root: Path) -> dict[str, list[tuple[Path, Path]]]:
    """The (image, mask) files of each split. Without split folders, all of them are "train".

    A mask lies in a folder such as `masks`, or has a name such as `1_mask.png`.
    """
    found: dict[tuple[str, ...], tuple[list[Path], list[Path]]] = {}
    for path in map(Path, files.images_under(root)):
        names = _names(path, root)
        *folders, stem = (_word(f"{_MASK}|{_IMAGE}").sub("", name).strip("-_. ") for name in names)
        key = (split_of(path, root), *filter(None, folders), stem)
        found.setdefault(key, ([], []))[_is_mask(path, root)].append(path)
    if not any(masks for _, masks in found.values()):
        raise ValueError(
            f"{root} has no masks. Put images/1.png beside masks/1.png, or 1.png beside "
            "1_mask.png. For points, give their CSV file."
        )
    splits: dict[str, list[tuple[Path, Path]]] = {}
    problems = []
    for (split, *_), (images, masks) in found.items():
        if len(images) == len(masks) == 1:
            splits.setdefault(split, []).append((images[0], masks[0]))
        else:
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
    return splits


def has_masks(root: Path) -> bool:
    """Whether any file under `root` is named as a mask."""
    return any(_is_mask(Path(path), root) for path in files.images_under(root))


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
    if not any(_is_mask(entry, root) for entries in listings for entry in entries):
        return False
    try:
        return bool(pair_files(root))
    except ValueError:
        return False


def split_of(path: Path, root: Path) -> str:
    """The split that a file's folders name."""
    named = map(split_named, path.relative_to(root).parts[:-1])
    return next(filter(None, named), "train")


def _inside(folder: Path) -> list[Path]:
    """The visible folders and images; nothing, if `folder` is a file."""
    visible = (path for path in folder.glob("*") if not archives.is_hidden(path.name))
    return sorted(path for path in visible if files.has_image_suffix(path.name) or path.is_dir())


def _names(path: Path, root: Path) -> list[str]:
    return [class_name(name).casefold() for name in path.relative_to(root).with_suffix("").parts]


def _is_mask(path: Path, root: Path) -> bool:
    return any(_word(_MASK).search(name) for name in _names(path, root))


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"[-_. ]?(?<![^\W\d_])(?:{pattern})(?![^\W\d_])")
