"""Restores masks whose edges were blended, by resizing or by JPEG.

A value is solid if it fills patches. The others are either thin classes and small objects, or
blends. Resizing makes ramps: pixels whose value lies between those of their neighbours. JPEG makes
ripples: many specks of values just beside the true ones. Thin classes do either only by chance.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_LEAST_CONTRAST = 32
_SOLID_SHARE = 0.3  # of a value's pixels, whose eight neighbours all have that value
_BLENDED_SHARE = 0.6  # Thin classes that are drawn at random reach about a half.
_RIPPLE = 0.07  # Most ripples are a smaller share of the contrast than this.
_LEAST_RIPPLE = 1.5  # Noise always makes values right beside the true ones.
_MIDDLE = 0.2  # Values further than this share of the contrast from both ends are no ripples.
_NOISE = 6  # JPEG can shift a whole block this far, which makes no third class.
_DETOUR = 2  # No blend of two colours lies this far off the way from one to the other.
_PLATEAU_SHARE = 0.025  # More pixels of a middle value than this, off any ramp, are a third class.


class _Census(NamedTuple):
    """Counts for each value.

    Attributes:
        masks: The masks that have it.
        pieces: Its connected areas, less their holes.
        squares: Its squares of 2x2 pixels.
        pixels: Its pixels.
        inside: Those whose neighbours all have the same value.
        ramps: Those that lie strictly between their lowest and their highest neighbour.
        plateaus: Those with no clearly higher neighbour, or no clearly lower one, or halfway up an
            edge that is much gentler than the steepest.
        beside_ground: Those next to the commonest value, from which they differ.
    """

    masks: np.ndarray
    pieces: np.ndarray
    squares: np.ndarray
    pixels: np.ndarray
    inside: np.ndarray
    ramps: np.ndarray
    plateaus: np.ndarray
    beside_ground: np.ndarray

    def of(self, values: np.ndarray) -> "_Census":
        return _Census(*(counts[values] for counts in self))


def sharpened(
    masks: Sequence[np.ndarray], colours_of: Callable[[np.ndarray], np.ndarray]
) -> Sequence[np.ndarray]:
    """Gives each pixel of blended two-valued masks the nearer of the two. Others stay as they are.

    Args:
        masks: (height, width) values.
        colours_of: The (count, 3) colours of some values.

    Raises:
        ValueError: If the masks blend three values or more: a blend of two may be the third.
    """
    found, counts = (np.concatenate(x) for x in zip(*map(np.unique_counts, masks), strict=True))
    values, places = np.unique(found, return_inverse=True)
    colours, pixels = colours_of(values).astype(float), np.bincount(places, counts)
    if len(values) < 4 or np.ptp(colours, axis=0).max() < _LEAST_CONTRAST:
        return masks

    def distances(index: int) -> np.ndarray:
        return np.linalg.norm(colours - colours[index], axis=1) / np.sqrt(3)

    ground = int(pixels.argmax())
    to_ground = distances(ground)
    figure = int(np.argmax((pixels + to_ground / 1e6) * (to_ground > 0.8 * to_ground.max())))
    to_figure, contrast = distances(figure), to_ground[figure]
    censuses = (_census(mask, values, to_ground / contrast) for mask in masks)
    census = _Census(*functools.reduce(np.add, censuses))
    is_true = census.inside > _SOLID_SHARE * pixels
    is_true[[ground, figure]] = True
    is_blend, is_ground = ~is_true, to_ground <= to_figure
    is_middle = np.minimum(to_ground, to_figure) > _MIDDLE * contrast
    # Classes 0, 1, 2 beside a 255 to ignore are all at one end. In nested rings or layers, each
    # value lies between two others, but borders only those.
    is_at_one_end = len(set(is_ground[is_blend].tolist())) < 2 and not is_middle[is_blend].any()
    if is_at_one_end or np.count_nonzero(census.beside_ground) < 2:
        return masks
    to_largest = np.min([distances(index) for index in np.argsort(-pixels)[:3]], axis=0)
    is_ripple = to_largest <= _RIPPLE * contrast
    has_noise = all((is_blend & (to < _LEAST_RIPPLE)).any() for to in (to_ground, to_figure))
    if not _are_blends(census.of(is_blend), is_ripple[is_blend] & has_noise):
        return masks
    is_aside = to_ground + to_figure > _DETOUR * contrast
    if (
        (is_true & (np.minimum(to_ground, to_figure) > _NOISE)).any()
        or census.plateaus[is_middle].sum() > _PLATEAU_SHARE * pixels[~is_ground].sum()
        or pixels[is_aside].sum() > pixels[~is_ground].sum() / 5
    ):
        raise ValueError(
            f"The masks have {is_blend.sum():,} values that only blend the edges of their classes"
            " or objects. Resize masks by nearest neighbour, and never save them as JPEG."
        )
    nearer = values[np.where(is_ground, ground, figure)]
    return [nearer[np.searchsorted(values, mask)] for mask in masks]


def _are_blends(thin: _Census, is_ripple: np.ndarray) -> bool:
    """Whether values that are not solid are ramps or ripples. Numbered objects are a piece each."""
    pixels, pieces_of_a_value = thin.pixels.sum(), thin.pieces.sum() / thin.masks.sum()
    is_narrow = pieces_of_a_value > 1.1 or thin.squares.sum() < pixels / 10
    blended = np.where(is_ripple & (pieces_of_a_value > 1.35), thin.pixels, thin.ramps).sum()
    chance = 0.6 / len(thin.pixels)  # A few classes are more likely to be in order by chance.
    return bool(is_narrow and blended > (_BLENDED_SHARE + chance) * pixels)


def _census(mask: np.ndarray, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The rows of a `_Census` of one mask. `levels` is 0 for the ground and 1 for the figure."""
    from scipy import ndimage

    indices = np.searchsorted(values, mask)
    level = levels.astype(np.float32)[indices]

    def count(picked: np.ndarray) -> np.ndarray:
        return np.bincount(picked.ravel(), minlength=len(values))

    pixels = count(indices)
    # Euler's formula counts the connected areas of all values at once, less their holes.
    across, down = mask[:, 1:] == mask[:, :-1], mask[1:] == mask[:-1]
    edges = count(indices[:, 1:][across]) + count(indices[1:][down])
    squares = count(indices[1:, 1:][across[1:] & across[:-1] & down[:, 1:]])
    inside = ndimage.minimum_filter(mask, 3) == ndimage.maximum_filter(mask, 3)
    low, high = ndimage.minimum_filter(level, 3), ndimage.maximum_filter(level, 3)
    ramps = (low < level) & (level < high)
    is_gentle = (high - low < 0.6 * (high - low).max()) & (abs(level - 0.5) < 0.15)
    plateaus = is_gentle | (np.minimum(level - low, high - level) < 0.06)
    beside_ground = ndimage.binary_dilation(level == 0) & (level > 0)
    counts = [count(indices[picked]) for picked in (inside, ramps, plateaus, beside_ground)]
    return np.stack([pixels > 0, pixels - edges + squares, squares, pixels, *counts])
