"""Matches the values of mask files with a model's classes.

A class may be named by its palette index, and programs that save a PNG or GIF renumber those. So a
model remembers the colour of each name, and other masks are matched with it by colour.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from deepconv.data.dataset import listed
from deepconv.data.masks import Legend, ignored_name, spelled_out


class Match(NamedTuple):
    """How a model and some masks correspond.

    Attributes:
        names: The model's name for each value of the masks. A new colour gets a free name.
        palette: The colour of each name, in the model and in the masks; empty without a palette.
    """

    names: dict[str, str]
    palette: dict[str, str]


def match(
    legend: Legend, classes: Sequence[str], palette: Mapping[str, str], ignore: int | str | None
) -> Match:
    """Names the values in `legend` as does a model with these `classes` and this `palette`."""
    colours = legend.colours
    are_greys = all(name == colour and name.isdigit() for name, colour in colours.items())
    if not classes:
        names = {name: name for name in colours}
    elif not palette:
        names = _without_palette(legend, classes, ignored_name(ignore))
    elif colours.items() <= palette.items():
        names = {name: name for name in colours}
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
