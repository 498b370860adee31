"""Pairs images with their masks, by name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from deepconv.data.annotations import tools
from deepconv.data.io import files
from deepconv.data.names import class_name, listed, split_folders, split_named

_OBJECTS = r"(?:instance|segmentationobject(?:png)?)s?"
_CLASSES = (
    r"(?:(?:cp_)?mask|label|annotation|segmentation(?:class(?:png)?)?|seg|gt|ground[-_ ]?truth)s?"
)
_MASK = f"{_OBJECTS}|{_CLASSES}"
# What Cellpose writes beside its masks.
_BY_PRODUCT = r".+_(?:flows|outlines|cp_output|dp|cellprob)"
# LabelMe's previews of its masks.
_PREVIEW = r"label_viz|segmentation(?:class|object)visualization"
_IMAGE = r"(?:(?:jpeg)?image|img|raw|original|input|picture|photo)s?"
_FIELD = r"fov|fields?[-_ ]?of[-_ ]?view"
# These words are common in the names of images too, so they count only if the others do not pair.
_DOTS = r"(?:dot|point|marker|centre|center)s?"
_MANUAL = r"(?<=\d_)manual[12]|(?:(?:1st|2nd)[-_ ]?)?manual"
_SECOND_OPINION = r"2nd[-_ ]?manual|manual2"
_ANY_MASK = f"{_MASK}|{_DOTS}|{_MANUAL}"
_ANY_WORD = f"{_ANY_MASK}|{_IMAGE}|{_FIELD}|cells?|train(?:ing)?|test"


class Pair(NamedTuple):
    """The files of an example.

    Attributes:
        split: Without split folders, "train".
        field: A mask of the field of view, outside which nothing is labelled.
        has_dots: Whether `mask` is named as an image of dots.
    """

    split: str
    image: Path
    mask: Path
    field: Path | None = None
    has_dots: bool = False


def pair_files(root: Path, objects: bool = False) -> list[Pair]:
    """Finds each image's mask, in a folder such as `masks` or by a name such as `1_mask.png`.

    Where an image has a mask of classes and one of objects, `objects` picks between them.
    """
    paths = [*map(Path, files.images_under(root, beside=tools.SUFFIXES))]
    paths = [path for path in paths if not _is_named(_PREVIEW, path, root)]
    paths, fields = apart_from_fields(paths, root)
    if not any(_is_named(_ANY_MASK, path, root) for path in paths):
        raise ValueError(
            f"{root} has no masks, and no label files of {tools.NAMES}. Put images/1.png beside "
            "masks/1.png, or 1.png beside 1_mask.png. For points, give their CSV file."
        )
    examples, problems = _paired(paths, root, objects, widely=False)
    if problems and len((wider := _paired(paths, root, objects, widely=True))[1]) < len(problems):
        examples, problems = wider
    heading = f"Each image in {root} needs one mask of its name; blank, if it shows nothing:"
    files.refuse(heading, problems)
    return [pair._replace(field=fields.get(pair.image, pair.field)) for pair in examples]


def apart_from_fields(paths: list[Path], root: Path) -> tuple[list[Path], dict[Path, Path]]:
    """The files that are not masks of a field of view, and the field of each that has one.

    Images are often called `fov_1.png`, so a field is the one of its name that says "fov" most.
    """
    counts = {path: len(word(_FIELD).findall("/".join(_names(path, root)))) for path in paths}
    fields: dict[Path, Path] = {}
    for alike in _by_name(paths, root, _ANY_WORD).values() if any(counts.values()) else ():
        *others, last = sorted(alike, key=counts.__getitem__)
        if others and counts[last] > counts[others[-1]]:
            fields |= dict.fromkeys(others, last)
    taken = set(fields.values())
    return [path for path in paths if path not in taken], fields


def fields_among(paths: Sequence[Path]) -> dict[Path, Path]:
    """The field of each image, among files from any folders. It is `fov/a.png` or `a_fov.png`."""
    given = {files.absolute(path): path for path in paths}
    ending = word(f"(?:{_FIELD})$")
    named = {p for p in given if any(map(ending.search, _names(p, p.parent.parent)))}
    paired = apart_from_fields([*given], files.common_folder([*given]))[1]
    fields = {image: field for image, field in paired.items() if field in named}
    # The others go by the file's name alone, as `fov/a.png` does beside `new_images/a.png`.
    spare, taken = defaultdict(list), set(fields.values())
    for field in sorted(named - taken):
        spare[_bare(field.stem, _ANY_WORD)].append(field)
    for image in (path for path in given if path not in named and path not in fields):
        match spare.get(_bare(image.stem, _ANY_WORD), []):
            case [field]:
                fields[image] = field
            case [_, *_] as several:
                raise ValueError(
                    f"{given[image]} could have any of {listed([str(given[f]) for f in several])} "
                    "as its field of view. Give one folder of images and its fields at a time."
                )
    return {given[image]: given[field] for image, field in fields.items()}


def is_named_as_field(path: Path) -> bool:
    """Whether a file or its folder says that it is a field of view."""
    return _is_named(_FIELD, path, path.parent.parent)


def numbers_objects(mask: Path) -> bool:
    """Whether a mask lies in Pascal VOC's folder of those in which each value is one object."""
    return mask.parent.name.casefold().startswith("segmentationobject")


def names_images(folder: str) -> bool:
    """Whether a folder's name, such as "JPEGImages", says only that it holds the images."""
    return bool(re.fullmatch(_IMAGE, folder.casefold()))


def _paired(
    paths: list[Path], root: Path, objects: bool, *, widely: bool
) -> tuple[list[Pair], list[str]]:
    """The examples, and a line for each name that has not one image and one mask."""
    kind, words = (_ANY_MASK, _ANY_WORD) if widely else (_MASK, f"{_MASK}|{_IMAGE}")

    def named(pattern: str, some: list[Path]) -> list[Path]:
        return [path for path in some if _is_named(pattern, path, root)]

    examples, problems = [], []
    for (split, *_, stem), alike in _by_name(paths, root, words).items():
        masks, field = named(kind, alike), None
        images = [path for path in alike if path not in masks]
        if widely and (manual := named(_MANUAL, masks)):
            # In sets of retinas, "mask" is the field of view, and the first annotator counts.
            if len(others := [path for path in masks if path not in manual]) == 1:
                masks, field = manual, others[0]
            masks = [path for path in masks if path not in named(_SECOND_OPINION, manual)] or masks
        masks = [path for path in masks if _is_named(_OBJECTS, path, root) == objects] or masks
        if len(images) == len(masks) == 1:
            has_dots = bool(named(_DOTS, masks)) and not named(_DOTS, images)
            examples.append(Pair(split, images[0], masks[0], field, has_dots))
        elif masks or not re.fullmatch(_BY_PRODUCT, stem):
            lack = "no mask" if not masks else "no image" if not images else "one name"
            hint = "; if one is a field of view, name it 'fov'" * (
                len(images) == len(masks) - 1 > 0
            )
            names = [str(path.relative_to(root)) for path in images + masks]
            problems.append(f"{listed(names)}: {lack}{hint}")
    return examples, problems


def _by_name(paths: list[Path], root: Path, words: str) -> dict[tuple[str, ...], list[Path]]:
    """The files of each split, folder and name, once `words` are taken out of those."""
    found = defaultdict(list)
    for path, split in zip(paths, splits_of(paths, root), strict=True):
        *folders, stem = (_bare(name, words) for name in _names(path, root))
        found[split, *filter(None, folders), stem].append(path)
    return found


def _bare(name: str, words: str) -> str:
    return word(words).sub("", class_name(name).casefold()).strip("-_. ")


def has_masks(root: Path) -> bool:
    """Whether some pictures under `root` are named as masks, other than fields of view."""
    paths = map(Path, files.images_under(root, beside=tools.SUFFIXES))
    named = {_is_named(_MASK, path, root) for path in paths if not _is_named(_FIELD, path, root)}
    return named == {True, False}  # where all are named so, they are the images


def kind_of_masks(root: Path) -> str | None:
    """Whether a folder's images have "masks" or "dots"; None for classes such as `no_mask`.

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
            return "masks"
    if not any(_is_named(_ANY_MASK, entry, root) for entries in listings for entry in entries):
        return None
    try:
        return "dots" if all(pair.has_dots for pair in pair_files(root)) else "masks"
    except ValueError:
        return None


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
    kind = word(f"{_MASK}|{_IMAGE}")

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
    return any(word(kind).search(name) for name in _names(path, root))


def word(pattern: str) -> re.Pattern[str]:
    """Matches `pattern` where no letter touches it, with any separator before it."""
    return re.compile(rf"[-_. ]?(?<![^\W\d_])(?:{pattern})(?![^\W\d_])")
