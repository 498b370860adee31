"""Finds masks of two classes in which those are swapped, by comparing them with the others.

Three measures change their sign when a mask is inverted: its contrast in the image, the log-odds
of its classes' areas, and the log-ratio of their numbers of regions. An image of another kind
changes only the first, and a crowded or empty one only the others. So a mask is found only if its
contrast and its shapes both disagree with those of the other masks.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from deepconv.data.annotations.objects import regions

_FEWEST_OTHERS = 3
_SAMPLED_SIZE = 256
_WINDOWS_ACROSS = 4, 24  # The small ones find thin lines under uneven light.
_LEAST_CONTRAST = 0.3  # of the usual one
_LEAST_AGREEMENT = 0.9
_CONFIDENCE = 0.999  # that the usual contrast is no chance
_LEAST_SPREAD = 0.25
_LEAST_EVIDENCE = 4


def inverted(images: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> list[int]:
    """The indices of such masks. Each holds 0, 1, and -1 for pixels to ignore."""
    rows = [row for row, mask in enumerate(masks) if (mask == 0).any() and (mask == 1).any()]
    if len(rows) <= _FEWEST_OTHERS:
        return []
    shapes = functools.cache(lambda: np.array([_shapes(masks[row]) for row in rows]))
    for parts in _WINDOWS_ACROSS:
        contrasts = np.array([_contrast(images[row], masks[row], parts) for row in rows])
        if found := _reversed(contrasts, shapes):
            return [rows[index] for index in found]
    return []


def _reversed(contrasts: np.ndarray, shapes: Callable[[], np.ndarray]) -> list[int]:
    from scipy import special

    along = contrasts @ np.linalg.svd(contrasts, full_matrices=False)[2][0]
    along *= -1 if 2 * (along < 0).sum() > len(along) else 1
    least = _LEAST_CONTRAST * np.median(abs(along))
    agrees, differs = along > least, along < -least
    if not differs.any() or agrees.sum() < _FEWEST_OTHERS:
        return []
    found = differs & (_evidence(shapes(), shapes()[agrees]) > _LEAST_EVIDENCE)
    # Where the contrast goes either way, as in photographs, it says nothing.
    rest = along[~found]
    margin = special.stdtrit(len(rest) - 1, _CONFIDENCE) * rest.std(ddof=1) / math.sqrt(len(rest))
    is_regular = agrees.sum() >= _LEAST_AGREEMENT * len(rest) and rest.mean() > margin
    return np.flatnonzero(found).tolist() if is_regular else []


def _contrast(image: np.ndarray, mask: np.ndarray, parts: int) -> np.ndarray:
    """Each channel's correlation with the mask, both less their local means."""
    from scipy import ndimage

    rows, columns = (slice(None, None, math.ceil(size / _SAMPLED_SIZE)) for size in mask.shape)
    both = np.dstack([mask[rows, columns], image[rows, columns]]).astype(np.float32)
    used = both[..., 0] >= 0
    window = [max(7, size // parts) for size in used.shape]
    sums = ndimage.uniform_filter(both * used[..., None], [*window, 1])[used]
    detail = both[used] - sums / ndimage.uniform_filter(1.0 * used, window)[used][:, None]
    norms = np.linalg.norm(detail, axis=0)
    return detail[:, 0] @ detail[:, 1:] / np.maximum(norms[0] * norms[1:], 1e-6)


def _shapes(mask: np.ndarray) -> np.ndarray:
    parts = [mask == label for label in (0, 1)]
    first, second = np.log([(part.sum(), regions(1 * part).max()) for part in parts])
    return second - first


def _evidence(shapes: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """By how many of their deviations each row of `shapes` is nearer the `usual` when negated."""
    middle = np.median(usual, axis=0)
    spread = np.maximum(usual.std(axis=0, ddof=1), _LEAST_SPREAD)
    return ((abs(shapes - middle) - abs(shapes + middle)) / spread).sum(axis=1)
