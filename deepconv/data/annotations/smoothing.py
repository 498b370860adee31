"""Restores masks whose edges were blended, by resizing or by JPEG."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

_LEAST_CONTRAST = 32
_NOISE = 6  # JPEG can shift a whole block this far, which makes no third class.
# Shares of a value's pixels: inside a patch of that value; between a lower and a higher neighbour.
_SOLID_SHARE, _SLOPE_SHARE = 0.3, 0.15
_FEWEST_BLENDS_OF_MANY_CLASSES = 8
_DETOUR = 2  # No blend of two colours lies this far off the way from one to the other.


def sharpened(
    masks: Sequence[np.ndarray], colours_of: Callable[[np.ndarray], np.ndarray]
) -> Sequence[np.ndarray]:
    """Gives each pixel of blended two-valued masks the nearer of the two. Others stay as they are.

    Blends are told from thin classes, dots and small numbered objects by lying on slopes, in many
    scraps of each value.

    Args:
        masks: (height, width) values.
        colours_of: The (count, 3) colours of some values.

    Raises:
        ValueError: If the masks blend three values or more: a blend of two may be the third.
    """
    distinct = [np.unique(mask) for mask in masks]
    values = np.unique(np.concatenate(distinct))
    colours = colours_of(values).astype(float)
    if len(values) < 4 or np.ptp(colours, axis=0).max() < _LEAST_CONTRAST:
        return masks
    counts, inside, calm, sloped, scraps = functools.reduce(
        np.add, (_census(m, values) for m in masks)
    )
    commonest = int(counts.argmax())
    to_commonest = np.linalg.norm(colours - colours[commonest], axis=1)
    opposite = int(np.argmax(counts * (to_commonest > to_commonest.max() / 2)))
    to_opposite = np.linalg.norm(colours - colours[opposite], axis=1)
    is_solid = inside > _SOLID_SHARE * counts
    is_blend = ~is_solid & (to_commonest > 0) & (to_opposite > 0)
    # Blends lie on both sides of the middle, unlike classes 0, 1, 2 beside a 255 to ignore.
    if not is_solid.any() or len(set((to_commonest <= to_opposite)[is_blend].tolist())) < 2:
        return masks
    pixels, pieces = counts[is_blend].sum(), scraps[is_blend].sum()
    slope_share = sloped[is_blend].sum() / pixels
    in_masks = np.bincount(np.searchsorted(values, np.concatenate(distinct)))
    is_scattered = pieces >= 2 * in_masks[is_blend].sum()
    signs = [is_solid[opposite], pixels < 2 * pieces, slope_share > 0.6]
    is_rim = np.count_nonzero(signs) >= 2
    is_noise = all((is_blend & (to <= _NOISE)).any() for to in (to_commonest, to_opposite))
    if not ((is_scattered or is_rim) and (slope_share > _SLOPE_SHARE or is_noise)):
        return masks
    is_many = is_blend.sum() >= max(_FEWEST_BLENDS_OF_MANY_CLASSES, 3 * is_solid.sum())
    far = to_opposite < to_commonest.max() / 8
    between = ~far & (to_commonest > to_commonest.max() / 8)
    is_common = between & (counts > counts[far].sum() / 2)
    aside = to_commonest + to_opposite > _DETOUR * to_commonest[opposite]
    has_third = (
        (is_solid & (np.minimum(to_commonest, to_opposite) > _NOISE)).any()
        or calm[between].sum() > calm[far].sum() / 5
        or counts[aside].sum() > counts[to_opposite < to_commonest].sum() / 5
        or (is_many and is_common.any())
    )
    if not has_third:
        nearer = values[np.where(to_commonest <= to_opposite, commonest, opposite)]
        return [nearer[np.searchsorted(values, mask)] for mask in masks]
    # Noise surrounds each solid value with others. Thin classes lie that near one only by chance.
    near = [np.linalg.norm(colours - colour, axis=1) <= _NOISE for colour in colours[is_solid]]
    is_surrounded = (is_blend & np.any(near, axis=0)).sum() >= is_solid.sum()
    if is_many or (is_noise and is_surrounded and is_blend.sum() > is_solid.sum()):
        raise ValueError(
            f"The masks have {is_blend.sum():,} values that only blend the edges of their classes"
            " or objects. Resize masks by nearest neighbour, and never save them as JPEG."
        )
    return masks


def _census(mask: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value: its pixels, those inside a patch, nearly so and on a slope; its scraps."""
    from scipy import ndimage

    indices = np.searchsorted(values, mask)
    low, high = ndimage.minimum_filter(mask, 3), ndimage.maximum_filter(mask, 3)
    across, down = mask[:, 1:] == mask[:, :-1], mask[1:] == mask[:-1]

    def count(picked: np.ndarray) -> np.ndarray:
        return np.bincount(picked.ravel(), minlength=len(values))

    pixels = count(indices)
    # Euler's formula counts the connected areas of all values at once, less their holes.
    edges = count(indices[:, 1:][across]) + count(indices[1:][down])
    squares = count(indices[1:, 1:][across[1:] & across[:-1] & down[:, 1:]])
    sloped = count(indices[(low < mask) & (mask < high)])
    calm = count(indices[high - low < _LEAST_CONTRAST])
    return np.stack([pixels, count(indices[low == high]), calm, sloped, pixels - edges + squares])
