"""What the subcommands say of data and models, a line for each fact."""

from collections.abc import Mapping
from typing import Any

import deepconv as dc


def show(facts: dict[str, str]) -> None:
    """Prints a line for each fact that is not empty."""
    for name, fact in facts.items():
        if fact:
            print(f"{name + ':':15}{printable(fact)}", flush=True)


def of_data(splits: "dc.data.Splits") -> dict[str, str]:
    """Its source, sizes and classes."""
    train = splits.train
    parts = {name: part for name, part in splits._asdict().items() if part}
    counts = [f"{len(part):,} {name}" for name, part in parts.items()]
    groups = [f"{len(set(p.groups)):,} {name}" for name, p in parts.items() if p.groups is not None]
    return {
        "Data": train.source + " (read from disk in every epoch)" * (not train.in_memory),
        "Images": ", ".join(counts),
        "Groups": ", ".join(groups),
        "Input size" if train.labels.ndim == 1 else "Largest size": size(
            train.image_shape, train.peak
        ),
        "Classes": f"{len(train.classes):,}: {dc.data.names.listed(train.classes)}",
        **of_reading(train.reading),
    }


def of_reading(reading: Mapping[str, Any]) -> dict[str, str]:
    """How the files were read, where that is not the usual way."""
    return {
        "Ignored": str(reading.get("ignore", "")),
        "Radius": f"{reading['radius']:g} pixels" if "radius" in reading else "",
        "Resizing": "the middle is cut out, with no margins" * reading.get("crop", False),
        "File values": " to ".join(f"{value:g}" for value in reading.get("value_range", ())),
    }


def size(shape: tuple[int, ...], peak: int) -> str:
    """Such as "32x32, colour, values up to 255"."""
    height, width, channels = shape
    kind = {1: "grey", 3: "colour"}.get(channels, f"{channels} channels")
    return f"{height}x{width}, {kind}, values up to {peak}"


def printable(text: str) -> str:
    """Names of files and classes may hold what a terminal would act on."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
