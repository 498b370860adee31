"""Matches the values of mask files with a model's classes.

A class may be named by its palette index, and programs that save a PNG or GIF renumber those. So a
model remembers the colour of each name, and other masks are matched with it by colour.
"""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from deepconv.data.annotations.masks import ignored_name, spelled_out
from deepconv.data.dataset import Dataset, Legend
from deepconv.data.io.depth import Depth
from deepconv.data.names import listed
from deepconv.data.sources import arrays


class Known(Protocol):
    """A model, a committee, or the data that one is trained on."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of its classes."""

    @property
    def reading(self) -> Mapping[str, Any]:
        """How its labels were read."""

    @property
    def radius(self) -> float | None:
        """That of its points, if it has any."""


class Match(NamedTuple):
    """How a model and some masks correspond.

    Attributes:
        names: The model's name for each value of the masks. A new colour gets a free name.
        palette: The colour of each name, in the model and in the masks; empty without a palette.
    """

    names: dict[str, str]
    palette: dict[str, str]


def matched(data: Dataset, known: Known) -> Dataset:
    """`data` with labels that index `known.classes`: by colour for masks, and else by name."""
    theirs = known.reading.get("palette", {})
    _check_scale(data, known)
    _check_ignored(data, known)
    if data.legend:
        found = _match_data(data.legend, data, known)
        data = renamed(data, found.names, known.classes)
        new = [
            found.palette[name]
            for label, name in enumerate(data.classes)
            if theirs and name in found.palette and name not in theirs and label in data.labels
        ]
        if new:
            raise ValueError(
                f"{data.source or 'The data'} has masks with colours that were not trained on:"
                f" {listed(new)}. Classes are matched by colour, and the model's are"
                f" {listed([theirs.get(name, name) for name in known.classes])}"
            )
    return data.with_classes(known.classes)


def known_names(data: Dataset, known: Known) -> list[str]:
    """What `known` calls each class of `data`."""
    names = _match_data(data.legend, data, known).names if data.legend else {}
    return [names.get(name, name) for name in data.classes]


def renamed(data: Dataset, names: Mapping[str, str], first: Sequence[str]) -> Dataset:
    """`data` with other `names` for the values of its masks, in the order of those in `first`."""
    if data.legend is None or all(name == new for name, new in names.items()):
        return data
    classes = [names.get(name, name) for name in data.classes]
    order = [name for name in dict.fromkeys([*first, *classes]) if name in classes]
    if tuple(classes) == data.classes:
        order = classes
    table = np.array([*map(order.index, classes), -1], np.int32)
    legend = Legend({names[name]: colour for name, colour in data.legend.colours.items()}, {})
    return dataclasses.replace(data, labels=table[data.labels], classes=tuple(order), legend=legend)


def ignored_class(ignore: str | None, found: Match) -> str | None:
    """The masks' own name for the class that the model calls `ignore`."""
    ignored, names = ignored_name(ignore), found.names
    if str(ignore).startswith("#") or ignored not in {*names, *names.values(), *found.palette}:
        return ignore
    return next((own for own, name in names.items() if name == ignored), None)


def ignored_object(
    ignore: str, legend: Legend, palette: dict[str, str]
) -> tuple[str, dict[str, str]]:
    """What a detector with this `palette` means by `ignore`, and the palette to remember.

    Objects' numbers mean nothing, so only the ignored one needs a colour.
    """
    ignored = ignored_name(ignore)
    if ignored in palette and (legend.indices or palette[ignored] in legend.colours):
        return spelled_out(palette[ignored]), palette
    colour = legend.colours.get(ignored, "")
    if legend.indices and [*legend.colours.values()].count(colour) == 1:
        return ignore, {ignored: colour}
    return ignore, palette


def match(
    legend: Legend, classes: Sequence[str], palette: Mapping[str, str], ignore: int | str | None
) -> Match:
    """Names the values in `legend` as does a model with these `classes` and this `palette`."""
    colours = legend.colours
    are_greys = all(name == colour and name.isdigit() for name, colour in colours.items())
    is_as_trained = bool(palette) and colours.items() <= palette.items()
    if not classes or not (palette or legend.indices) or is_as_trained:
        names = {name: name for name in colours}
    elif not palette:
        names = _without_palette(legend, classes, ignored_name(ignore))
    elif are_greys and not set(colours) <= set(palette.values()):
        # They are indices, as `predict` writes them.
        return Match(dict(colours), dict(palette))
    else:
        names = _by_colour(colours, palette, taken={*classes, *palette})
    if len(set(names.values())) < len(names):
        raise ValueError(
            "The masks' palette gives two indices one colour, so they cannot be matched with the"
            " model's classes. Save them like the masks that it was trained on."
        )
    own = {names[name]: colour for name, colour in colours.items()}
    return Match(names, {**palette, **own} if palette or legend.indices else {})


def _match_data(legend: Legend, data: Dataset, known: Known) -> Match:
    palette = known.reading.get("palette", {})
    return match(legend, known.classes, palette, data.reading.get("ignore"))


def _check_scale(data: Dataset, known: Known) -> None:
    """Refuses data that was read by itself, and so got a scale of its own."""
    own, theirs = (each.reading.get("value_range") for each in (data, known))
    peak = getattr(known, "peak", data.peak)
    if (own and list(own) != list(theirs or ())) or data.peak > 2 * peak + 1 > 511:
        raise ValueError(
            f"{data.source or 'The data'} is not on the scale of the training images. Load it with"
            f" peak={peak} and value_range={theirs}, or for masks with like=model."
        )
    # Data with a lower peak was not read like the training images, and so not checked against them.
    if (dimmest := getattr(known, "dimmest", None)) and data.peak < peak and not theirs:
        Depth(1, peak, None, dimmest).check_brightness(arrays.traits_in(data))


def _check_ignored(data: Dataset, known: Known) -> None:
    """Refuses data read with the model's `ignore`, where that index has another colour."""
    ignore = known.reading.get("ignore")
    own, theirs = (each.reading.get("palette", {}).get(ignore) for each in (data, known))
    if own and theirs and own != theirs and data.reading.get("ignore") == ignore:
        raise ValueError(
            f"ignore={ignore} left out {spelled_out(own)} in {data.source or 'the data'}, but"
            f" {spelled_out(theirs)} in the training masks, whose palette has another order. Read"
            f" it with like=model, or with ignore={spelled_out(theirs)!r}."
        )


def _by_colour(
    colours: Mapping[str, str], palette: Mapping[str, str], taken: set[str]
) -> dict[str, str]:
    names = {}
    for name, colour in colours.items():
        known = [known for known, its_colour in palette.items() if its_colour == colour]
        if len(known) > 1:
            raise ValueError(
                f"The masks' palette is not the model's, in which {listed(known)} share the colour"
                f" {colour}. Save them with the palette of the masks that it was trained on."
            )
        names[name] = known[0] if known else spelled_out(colour) if name in taken else name
    return names


def _without_palette(legend: Legend, classes: Sequence[str], ignored: str) -> dict[str, str]:
    """The model's names are colours, or else indices whose colours are unknown."""
    colours, indices = legend
    scored = [name for name in indices if ignored not in (colours[name], indices[name])]
    if any(name.startswith("#") for name in classes) or all(colours[n] in classes for n in scored):
        return dict(colours)
    if all(indices[name] in classes for name in scored):
        warnings.warn(
            "the model does not record the colours of its classes, so the masks are matched by"
            " palette index; check that their palette is in the order of the training masks'",
            stacklevel=1,
        )
        return dict(indices)
    return {name: name for name in colours}
