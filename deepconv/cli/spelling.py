"""Preprocessing steps and data augmentation, as flags spell them."""

import functools

import deepconv as dc
from deepconv import overrides


def steps(text: str) -> tuple["dc.image.Step", ...]:
    """Reads preprocessing such as `Resize(32, 32), Histeq`, or `none`."""
    return overrides.read(text, tuple[dc.image.Step, ...], "--preprocess")


def distortions(text: str, default: "dc.image.Distort") -> "dc.image.Distort":
    """Applies overrides such as `flip,rotate_degrees=20` to `default`; `none` clears it."""
    items = overrides.split(text.lower())
    start = dc.image.Distort() if "none" in items else default
    return functools.reduce(overrides.apply, [item for item in items if item != "none"], start)
