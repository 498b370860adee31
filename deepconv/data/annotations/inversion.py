"""Finds masks of two classes in which those are swapped, by comparing them with the others.

Three measures change their sign when a mask is inverted: its contrast in the image, the log-odds
of its classes' areas, and the log-ratio of their numbers of regions. An image of another kind
changes only the first, and a crowded or empty one only the others. So a mask is found only if its
contrast and its shapes both disagree with those of the other masks.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from deepconv.data.annotations.objects import regions

_FEWEST_OTHERS = 3
_MOST_COMPARED = 100
_SAMPLED_SIZE = 256
_WINDOWS_ACROSS = 4, 24  # The small ones find thin lines under uneven light.
_LEAST_CONTRAST = 0.3  # of the usual one
_LEAST_AGREEMENT = 0.9
_CONFIDENCE = 0.999  # that the usual contrast is no chance
_LEAST_SPREAD = 0.25
_LEAST_EVIDENCE = 4
_Measure = Callable[[int], np.ndarray]


def inverted(images: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> list[int]:
    """The indices of such masks. Each holds 0, 1, and -1 for pixels to ignore."""
    rows = [row for row, mask in enumerate(masks) if (mask == 0).any() and (mask == 1).any()]
    if len(rows) <= _FEWEST_OTHERS:
        return []
    shapes = functools.cache(lambda row: _shapes(masks[row]))
    for parts in _WINDOWS_ACROSS:
        contrast = functools.cache(lambda row, n=parts: _contrast(images[row], masks[row], n))
        if found := _reversed(rows, contrast, shapes):
            return found
    return []


def _reversed(rows: list[int], contrast: _Measure, shapes: _Measure) -> list[int]:
    """A sample shows what is usual. Beyond it, only a mask of odd shapes needs its contrast."""
    from scipy import special

    sample = np.random.default_rng(0).permutation(rows)[:_MOST_COMPARED].tolist()
    contrasts = np.array([*map(contrast, sample)])
    direction = np.linalg.svd(contrasts, full_matrices=False)[2][0]
    direction *= -1 if 2 * (contrasts @ direction < 0).sum() > len(sample) else 1
    along = contrasts @ direction
    least = _LEAST_CONTRAST * np.median(abs(along))
    agrees = along > least
    if agrees.sum() < _FEWEST_OTHERS or (along >= -least).sum() == len(rows):
        return []
    usual = np.array([*map(shapes, itertools.compress(sample, agrees))])
    is_odd = _evidence(np.array([*map(shapes, rows)]), usual) > _LEAST_EVIDENCE
    found = [row for row in itertools.compress(rows, is_odd) if contrast(row) @ direction < -least]
    # Where the contrast goes either way, as in photographs, it says nothing.
    rest = along[~np.isin(sample, found)]
    margin = special.stdtrit(len(rest) - 1, _CONFIDENCE) * rest.std(ddof=1) / math.sqrt(len(rest))
    is_regular = agrees.sum() >= _LEAST_AGREEMENT * len(rest) and rest.mean() > margin
    return found if is_regular else []


def _contrast(image: np.ndarray, mask: np.ndarray, parts: int) -> np.ndarray:
    """Each channel's correlation with the mask, both less their local means."""
    from scipy import ndimage

    rows, columns = (slice(None, None, math.ceil(size / _SAMPLED_SIZE)) for size in mask.shape)
    planes = [mask[rows, columns], *np.moveaxis(image[rows, columns], -1, 0)]
    used = (planes[0] >= 0).astype(np.float32)
    both = np.array(planes, np.float32) * used
    window = [max(7, size // parts) for size in used.shape]
    means = ndimage.uniform_filter(both, [1, *window])
    if not used.all():
        means *= used / np.maximum(ndimage.uniform_filter(used, window), 1e-6)
    detail = (both - means).reshape(len(both), -1)
    norms = np.linalg.norm(detail, axis=1)
    return detail[1:] @ detail[0] / np.maximum(norms[0] * norms[1:], 1e-6)


def _shapes(mask: np.ndarray) -> np.ndarray:
    parts = [mask == label for label in (0, 1)]
    first, second = np.log([(part.sum(), regions(1 * part).max()) for part in parts])
    return second - first


def _evidence(shapes: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """By how many of their deviations each row of `shapes` is nearer the `usual` when negated."""
    middle = np.median(usual, axis=0)
    spread = np.maximum(usual.std(axis=0, ddof=1), _LEAST_SPREAD)
    return ((abs(shapes - middle) - abs(shapes + middle)) / spread).sum(axis=1)
