"""Mask files: what their pixels say, and which classes or objects that makes."""

import dataclasses
import functools
import re
from collections.abc import Sequence

import numpy as np

from deepconv.data.annotations import numbering, smoothing
from deepconv.data.annotations.objects import regions
from deepconv.data.dataset import Legend
from deepconv.data.io.decoding import decode
from deepconv.data.names import listed

MAX_CLASSES = 200
"""More values than this are taken for blurred edges or numbered objects."""
# A pixel's code is its grey value, or its red, green and blue bytes above this bit, or:
_COLOUR, _TRANSPARENT = 1 << 30, -1
BACKGROUNDS = ("black", "white")
_WHITES = (255, 65535)
_MOST_HARD_OPACITIES = 8
_INVERTING_PALETTE = np.arange(255, -1, -1)


class TooManyValuesError(ValueError):
    """The masks have too many values for each to be a class."""


@dataclasses.dataclass(frozen=True, eq=False)
class Mask:
    """A decoded file.

    Attributes:
        values: (height, width): codes, or indices into `palette`.
        palette: The code of each index, for a file that has a palette.
        orientation: The EXIF orientation by which it was turned upright.
    """

    values: np.ndarray
    palette: np.ndarray | None = None
    orientation: int = 1

    @functools.cached_property
    def distinct(self) -> "Mask":
        """Each of the values once. Finding them takes longer than decoding the file."""
        return Mask(np.unique(self.values), self.palette)


def read_mask(content: bytes) -> Mask:
    """Decodes a mask, upright."""
    values, has_alpha, orientation, palette = decode(content, mask=True)
    if palette is not None:
        # ImageJ's inverting look-up table changes how values are shown, and not what they are.
        is_inverting = (_codes(palette) == _INVERTING_PALETTE).all()
        return Mask(values[..., 0], None if is_inverting else _codes(palette), orientation)
    if not 0 <= values.min() <= values.max() < _COLOUR or (values % 1).any():
        raise ValueError("its values are not whole numbers from 0 up")
    colours = values[..., : values.shape[2] - has_alpha].astype(np.int32)
    if colours.shape[2] not in (1, 3):
        raise ValueError(f"it has {colours.shape[2]} planes; save one value or colour a pixel")
    if values.shape[2] > 1 and not (colours % 257).any():
        colours //= 257
    if colours.shape[2] == 3 and colours.max() > 255 and np.ptp(colours, axis=2).any():
        raise ValueError("its colours have 16 bits; save it with 8, or with one value a pixel")
    codes = colours[..., 0] if colours.shape[2] == 1 else _codes(colours)
    if has_alpha:
        codes = np.where(_is_clear(values[..., -1], codes), _TRANSPARENT, codes)
    return Mask(codes, None, orientation)


def without_blends(masks: list[Mask], names: Sequence[str]) -> list[Mask]:
    """`masks` with sharp edges, where resizing or JPEG has blended two values. Refuses others."""
    codes = [_colours(mask) for mask in masks]
    if (sharp := smoothing.sharpened(codes, names, _rgb)) is not codes:
        return [Mask(values) for values in sharp]
    numbers = [_numbers(mask.values) for mask in masks]
    if found := [names[index] for index in numbering.once_jpeg(numbers)]:
        raise ValueError(
            f"These masks were once JPEG files, which changed their values: {listed(found, 3)}. "
            + smoothing.REMEDY
        )
    if found := [names[index] for index in numbering.with_rims(numbers)]:
        raise ValueError(
            "These masks have blended edges, such as a rim of 1 between 0 and 2:"
            f" {listed(found, 3)}. {smoothing.REMEDY} If the rims are meant, number the classes 0,"
            " 10, 20 and so on."
        )
    return masks


def as_classes(
    masks: Sequence[Mask], ignore: int | str | None
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """One class for each value, index or colour, named after it: "0", "255", "#ff0000"."""
    palette = _shared_palette(masks)
    if _is_grey(palette):
        _refuse_index(palette, ignore)
        palette = {}
    coded, ignored = _coded(masks, ignore, palette)
    present, _ = _coded([mask.distinct for mask in masks], ignore, palette)
    codes = np.unique(np.concatenate(present))
    names = [_name(code) for code in codes.tolist()]
    classes = tuple(name for name in names if name not in ignored)
    if len(classes) > MAX_CLASSES:
        raise TooManyValuesError(
            f"The masks have {len(classes):,} different values, and the limit is {MAX_CLASSES}. "
            "If they number objects, use --task=detect; else draw them without smoothing."
        )
    _refuse_mixed(masks, present, classes)
    table = np.array([-1 if name in ignored else classes.index(name) for name in names], np.int32)
    return [table[np.searchsorted(codes, values)] for values in coded], classes


def as_objects(
    masks: Sequence[Mask], ignore: int | str | None, background: str | None, *, numbered: bool
) -> list[np.ndarray]:
    """Numbers the objects of each mask from 1, with 0 for the background and -1 for `ignore`.

    An object is a value; but where values stand for many separate areas, as in a black and white
    mask, it is a connected area, unless they are known to be `numbered`. Unless `background` is
    given, it follows from the masks' edges.
    """
    by_value, kinds, skipped = [], set(), []
    palette = _shared_palette(masks)
    black_moved = palette.get(0) != 0 and 0 in palette.values()
    coded, ignored = _coded(masks, ignore, {} if black_moved else palette)
    colours = [_colours(mask) for mask in masks]
    is_white = background == "white" if background else _is_on_white(colours, coded, ignored)
    if is_white:
        coded, ignored = _coded(masks, ignore, {})
    for values in coded:
        codes = np.unique(values)
        blank = _TRANSPARENT if codes[0] == _TRANSPARENT else _white(codes) if is_white else 0
        names = np.array([_name(code) for code in codes.tolist()])
        is_ignored = np.isin(names, ignored)
        is_object = (codes != blank) & ~is_ignored
        if blank not in codes and is_object.any():
            raise ValueError(
                f"A mask holds {listed(names.tolist(), 4)} and no background. Make that 0, black, "
                "white or transparent, alike in all masks."
            )
        kinds.update(codes[is_object].tolist())
        places = np.searchsorted(codes, values)
        by_value.append((is_object.cumsum(dtype=np.int32) * is_object)[places])
        skipped.append(is_ignored[places])
    by_area = by_value if numbered else [regions(numbers) for numbers in by_value]
    values_count, areas_count = (sum(int(n.max()) for n in way) for way in (by_value, by_area))
    chosen = by_area if len(kinds) == 1 or areas_count > 1.25 * values_count else by_value
    return [np.where(skip, -1, numbers) for numbers, skip in zip(chosen, skipped, strict=True)]


def outside(field: Mask, name: str) -> np.ndarray:
    """The pixels that a mask of a field of view leaves out: the black or transparent ones."""
    (sharp,) = without_blends([field], [name])
    if len(np.unique(_colours(sharp.distinct))) > 2:
        raise ValueError("a field of view has two values: black outside, and any other inside")
    return _colours(sharp) <= 0


def legend(masks: Sequence[Mask]) -> Legend:
    """What the values of `masks` look like."""
    if palette := _shared_palette(masks):
        grey = _is_grey(palette)
        own = {str(code if grey else index): index for index, code in sorted(palette.items())}
        colours = {name: _name(palette[index]) for name, index in own.items()}
        return Legend(colours, {name: str(index) for name, index in own.items()})
    codes = np.unique(np.concatenate([_colours(mask.distinct) for mask in masks]))
    return Legend({name: name for name in map(_name, codes.tolist())}, {})


def painted(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """The pixels of a mask file that reads back as `labels`; their indices, if names are words."""
    codes = [_code(name) for name in classes]
    if None in codes:
        codes = list(range(len(classes)))
    table = np.array(codes)
    if table.min() >= 0 and table.max() < 1 << 16:
        return table.astype(np.min_scalar_type(table.max()))[labels]
    rgba = np.column_stack([_rgb(table) & 255, np.where(table == _TRANSPARENT, 0, 255)])
    return rgba.astype(np.uint8)[labels]


def ignored_name(ignore: int | str | None) -> str:
    """The name of the class that `ignore` means: "#ffffff" is grey, and so is named "255"."""
    text = str(ignore).strip().lower()
    if re.fullmatch("#[0-9a-f]{6}", text):
        return _name(int(_codes(np.array(list(bytes.fromhex(text[1:]))))))
    if ignore is not None and _code(text) is None:
        raise ValueError(f"ignore={ignore!r} must be a value such as 255, or a colour: #ff00ff.")
    return text


def spelled_out(colour: str) -> str:
    """A colour's name in the form that no index has: "255" is "#ffffff"."""
    return f"#{int(colour) * 0x010101:06x}" if colour.isdigit() else colour


def _is_clear(alpha: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The transparent pixels. A soft brush ends where it has half its colour's opacity."""
    if len(np.unique(alpha)) <= _MOST_HARD_OPACITIES:
        return alpha == 0
    colours, places = np.unique_inverse(codes)
    most = np.zeros(len(colours), alpha.dtype)
    np.maximum.at(most, places, alpha)
    return alpha <= most[places] // 2


def _numbers(values: np.ndarray) -> np.ndarray:
    """The codes, or the red channel if a mask keeps its numbers there."""
    return values >> 16 & 255 if values.max() >= _COLOUR and not (values & 0xFFFF).any() else values


def _refuse_mixed(masks: Sequence[Mask], present: list[np.ndarray], classes: Sequence[str]) -> None:
    """Refuses masks that write one class in two ways. `present` has each one's codes."""
    for pair in (1, 255), (1, 65535), (255, 65535), (_TRANSPARENT, 0):
        first, second = map(_name, pair)
        are_all = {first, second} <= set(classes) and (len(classes) == 3 or 0 in pair)
        if are_all and "0" in classes and not any(np.isin(pair, one).all() for one in present):
            raise ValueError(
                f"Some masks hold {first}, and others {second} in its place. Save them all alike; "
                "or, if one marks pixels to leave out, give "
                f"ignore={first if 0 in pair else second}."
            )
    greys = {v for m in masks if m.palette is None for v in m.distinct.values.tolist()}
    for mask in masks:
        indices = greys.intersection(mask.distinct.values.tolist()) - {0}
        if mask.palette is not None and any(mask.palette[i] not in greys for i in indices):
            raise ValueError(
                "Some masks have a palette, and others hold its indices as grey values. Save them "
                "all with the palette, or all without it."
            )


def _is_on_white(colours: list[np.ndarray], coded: list[np.ndarray], ignored: list[str]) -> bool:
    """Whether objects are drawn on white: it runs round the edges, and has islands in it."""
    verdicts = set()
    for mask, values in zip(colours, coded, strict=True):
        white = mask == _white(mask)
        if not white.any() or mask.min() == _TRANSPARENT or _name(values[white][0]) in ignored:
            continue
        edge = np.concatenate([white[0], white[-1], white[:, 0], white[:, -1]]).mean()
        if white.all():
            verdicts.add("blank")
        elif edge < 0.5 or regions(1 * white).max() > regions(1 * ~white).max():
            verdicts.add("black")
        else:
            verdicts.add("white" if edge >= 0.75 else "unclear")
    if verdicts >= set(BACKGROUNDS) or verdicts - {"blank"} == {"unclear"}:
        raise ValueError(
            "The masks could show white objects on black, or dark ones on white. Save them all "
            "alike, and say which with --background=black or --background=white."
        )
    return "white" in verdicts or (
        verdicts == {"blank"} and all(mask.min() in _WHITES for mask in colours)
    )


def _white(codes: np.ndarray) -> int:
    return _WHITES[bool((codes == _WHITES[1]).any())]


def _shared_palette(masks: Sequence[Mask]) -> dict[int, int]:
    """The code of each index in use; empty unless all the files agree on that.

    Programs that shrink a PNG renumber its colours.
    """
    meanings = set()
    for mask in masks:
        if mask.palette is None:
            return {}
        meanings |= {(index, int(mask.palette[index])) for index in mask.distinct.values.tolist()}
    return dict(meanings) if len(dict(meanings)) == len(meanings) else {}


def _is_grey(palette: dict[int, int]) -> bool:
    """Whether a palette is only a way to store grey values, as in a black and white GIF."""
    return len({code for code in palette.values() if code < _COLOUR}) == len(palette)


def _refuse_index(greys: dict[int, int], ignore: int | str | None) -> None:
    value = _code(str(ignore).strip())
    if value in greys and value not in greys.values():
        raise ValueError(
            f"ignore={ignore} is a palette index, but grey masks are read by their values. That "
            f"index has the value {greys[value]}."
        )


def _coded(
    masks: Sequence[Mask], ignore: int | str | None, palette: dict[int, int]
) -> tuple[list[np.ndarray], list[str]]:
    """Each pixel's index in `palette`, or without one its colour; and the names `ignore` means."""
    ignored = ignored_name(ignore)
    if not palette:
        return [_colours(mask) for mask in masks], [ignored]
    indices = [mask.values for mask in masks]
    if str(ignore).strip().startswith("#"):
        return indices, [str(index) for index, code in palette.items() if _name(code) == ignored]
    return indices, [ignored]


def _colours(mask: Mask) -> np.ndarray:
    return mask.values if mask.palette is None else mask.palette[mask.values]


def _codes(colours: np.ndarray) -> np.ndarray:
    red, green, blue = (colours[..., plane] for plane in range(3))
    return np.where((red == green) & (red == blue), red, _COLOUR | red << 16 | green << 8 | blue)


def _rgb(codes: np.ndarray) -> np.ndarray:
    return np.where(codes[:, None] >= _COLOUR, codes[:, None] >> [16, 8, 0] & 255, codes[:, None])


def _name(code: int) -> str:
    if code == _TRANSPARENT:
        return "transparent"
    return f"#{code - _COLOUR:06x}" if code >= _COLOUR else str(code)


def _code(name: str) -> int | None:
    try:
        code = _COLOUR | int(name[1:], 16) if name.startswith("#") else int(name)
    except ValueError:
        code = _TRANSPARENT
    return code if _name(code) == name else None
