"""Restores masks whose edges were blended, by resizing or by JPEG.

Classes and objects are drawn as patches, lines or dots. Blending adds values that, in all the masks
together, are none of these: they are scattered as specks. Resizing leaves them on ramps, between
a lower and a higher neighbour. JPEG also leaves them as ripples, just beside the true values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from deepconv.data.io.depth import LUMA

REMEDY = "Resize masks by nearest neighbour, and never save them as JPEG."
_PATCH_SHARE, _SPECK_SHARE, _RAMP_SHARE = 0.1, 0.5, 0.8  # of a value's pixels
_MOST_TRUE_VALUES_FOR_FEW_BLENDS = 4
_SHARE_OF_EDGES = 0.08
_LEAST_CONTRAST = 32
_SOLID_SHARE = 0.3  # of a value's pixels, whose eight neighbours all have that value
_RIPPLE = 0.07  # Most ripples are a smaller share of the contrast than this.
_LEAST_RIPPLE = 1.5  # Noise always makes values right beside the true ones.
_MIDDLE = 0.2  # Values further than this share of the contrast from both ends are no ripples.
_NOISE = 6  # JPEG can shift a whole block this far, which makes no third class.
_DETOUR = 2  # No blend of two colours lies this far off the way from one to the other.
_PLATEAU_SHARE = 0.025  # More pixels of a middle value than this, off any ramp, are a third class.
_STEEP = 0.48  # of the contrast: just under the step of a mask that was enlarged to twice its size
_BAND, _BAND_SHARE = 0.2, 0.6  # More of the middle values than this, so close together, were drawn.
_FEWEST_CROSSINGS = 40


class _Census(NamedTuple):
    """How many pixels each value has.

    Attributes:
        pixels: In all.
        inside: With that value in all eight neighbours.
        patches: With it in at least five.
        specks: With it in at most one, unlike the pixels of a line.
        ramps: Strictly between their darkest and their brightest neighbour.
        plateaus: With no clearly higher neighbour, or no clearly lower one.
    """

    pixels: np.ndarray
    inside: np.ndarray
    patches: np.ndarray
    specks: np.ndarray
    ramps: np.ndarray
    plateaus: np.ndarray


def sharpened(
    masks: Sequence[np.ndarray],
    names: Sequence[str],
    colours_of: Callable[[np.ndarray], np.ndarray],
) -> Sequence[np.ndarray]:
    """Gives each pixel of blended two-valued masks the nearer of the two. Others stay as they are.

    Args:
        masks: (height, width) values.
        names: What a message calls them.
        colours_of: The (count, 3) colours of some values.

    Raises:
        ValueError: If the masks blend three values or more: a blend of two may be the third.
    """
    found, counts = (np.concatenate(x) for x in zip(*map(np.unique_counts, masks), strict=True))
    values, places = np.unique(found, return_inverse=True)
    colours, pixels = colours_of(values).astype(float), np.bincount(places, counts)
    if len(values) < 3 or not np.ptp(colours, axis=0).any():
        return masks

    def distances(index: int) -> np.ndarray:
        return np.linalg.norm(colours - colours[index], axis=1) / np.sqrt(3)

    ground = int(pixels.argmax())
    to_ground = distances(ground)
    figure = int(np.argmax((pixels + to_ground / 1e6) * (to_ground > 0.8 * to_ground.max())))
    to_figure, contrast = distances(figure), to_ground[figure]
    censuses = (_census(mask, values, colours @ LUMA, to_ground / contrast) for mask in masks)
    census = _Census(*functools.reduce(np.add, censuses))
    is_true = census.inside > _SOLID_SHARE * pixels
    is_true[[ground, figure]] = True
    to_largest = np.stack([distances(int(index)) for index in np.argsort(-pixels)[:3]]).min(0)
    # Dots of the classes 1 and 2, beside a 255 to ignore, are near one end only.
    has_noise = all((~is_true & (to < _LEAST_RIPPLE)).any() for to in (to_ground, to_figure))
    is_sharp = contrast >= _LEAST_CONTRAST
    is_ripple = (to_largest <= _RIPPLE * contrast) & ~is_true & has_noise & is_sharp
    if not _are_blended(census, is_ripple):
        return masks
    is_ground, to_nearer = to_ground <= to_figure, np.minimum(to_ground, to_figure)
    drawn = pixels[~is_ground].sum()
    aside = pixels[to_ground + to_figure > _DETOUR * contrast].sum()
    levels = (to_ground / contrast).astype(np.float32)
    if (
        not is_sharp
        or (is_true & (to_nearer > _NOISE * has_noise)).any()
        or census.plateaus[to_nearer > _MIDDLE * contrast].sum() > _PLATEAU_SHARE * drawn
        or aside > (drawn / 5 if has_noise else 0)  # JPEG smears colours
        or any(_may_hide_outline(levels[np.searchsorted(values, mask)]) for mask in masks)
    ):
        strays = [np.isin(np.unique(mask), values[~is_true]).sum() for mask in masks]
        raise ValueError(
            f"Masks such as {names[strays.index(max(strays))]} have blended edges, where pixels"
            f" take values between those of two classes or objects. {REMEDY}"
        )
    nearer = values[np.where(is_ground, ground, figure)]
    return [nearer[np.searchsorted(values, mask)] for mask in masks]


def _may_hide_outline(levels: np.ndarray) -> bool:
    """Whether a third value may lie along the edges between the ground, 0, and the figure, 1.

    Then they are never steep, or the values on the way crowd round one level, or are all alike.
    """
    crossings = sum(np.count_nonzero(np.diff(levels > 0.5, axis=axis)) for axis in (0, 1))
    steep = sum(np.count_nonzero(abs(np.diff(levels, axis=axis)) > _STEEP) for axis in (0, 1))
    middle = np.sort(levels[abs(levels - 0.5) < 0.5 - 2 * _RIPPLE])
    crowd = (np.searchsorted(middle, middle + _BAND) - np.arange(len(middle))).max(initial=0)
    is_crowded = crowd > max(_BAND_SHARE * len(middle), 0.45 * crossings)
    if len(middle) and len(np.unique(levels)) == 3:
        return True
    return bool(crossings >= _FEWEST_CROSSINGS and (steep < crossings / 4 or is_crowded))


def _are_blended(census: _Census, is_ripple: np.ndarray) -> bool:
    """Whether enough values are specks on ramps. The fewer they are, the purer they must be.

    Outlines, rings and layers lie on ramps too, but as lines. Dots are specks, but on no ramp. What
    is left of an object that others cover can be both, but such objects are a minority.
    """
    pixels = census.pixels
    blended = np.where(is_ripple, pixels, census.ramps)
    is_thin = census.patches <= _PATCH_SHARE * pixels
    is_stray = is_thin & (census.specks > _SPECK_SHARE * pixels)
    if not is_stray.any():
        return False
    # Along a straight edge, a blend is a line too.
    blends = np.sum(is_stray | (is_thin & (blended > _RAMP_SHARE * pixels)))
    others, purity = len(pixels) - blends, blended[is_stray].sum() / pixels[is_stray].sum()
    # An outline that was broken up by shrinking still makes much of all the edges.
    is_rare = pixels[is_stray].sum() < _SHARE_OF_EDGES * (pixels - census.inside).sum()
    return bool(
        (is_stray.sum() > others and purity > 0.5)
        or (blends >= others and purity > 0.97)
        or (is_rare and others <= _MOST_TRUE_VALUES_FOR_FEW_BLENDS and purity == 1)
    )


def _census(
    mask: np.ndarray, values: np.ndarray, brightness: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """The rows of a `_Census` of one mask. `levels` is 0 for the ground and 1 for the figure."""
    padded = np.pad(mask, 1, "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, mask.shape)
    alike = (windows == mask).sum(axis=(0, 1), dtype=np.uint8) - 1
    # Few pixels lie at an edge, and only their neighbours need a closer look.
    rows, columns = np.nonzero(alike < 8)
    around = np.searchsorted(values, windows[:, :, rows, columns].reshape(9, -1))
    own, alike = around[4], alike[rows, columns]
    light, near = brightness[around], levels[around]
    ramps = (light.min(axis=0) < light[4]) & (light[4] < light.max(axis=0))
    low, level, high = near.min(axis=0), near[4], near.max(axis=0)
    is_flat = np.minimum(level - low, high - level) < 0.06
    kinds = slice(None), alike >= 5, alike < 2, ramps, is_flat
    edges, patches, *counts, plateaus = (np.bincount(own[k], minlength=len(values)) for k in kinds)
    pixels = np.bincount(np.searchsorted(values, mask).ravel(), minlength=len(values))
    inside = pixels - edges
    return np.stack([pixels, inside, inside + patches, *counts, inside + plateaus])
