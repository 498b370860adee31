"""Finds blended masks among those that are numbered 0, 1, 2 and so on.

There a blend is itself the number of a class or an object, so no stray value gives it away, and it
cannot be undone. Resizing shows as rims of the numbers between two neighbours. JPEG shows by
its blocks of 8 by 8 pixels.
"""

from collections.abc import Sequence

import numpy as np

_SOLID_SHARE = 0.15  # of a number's pixels, whose four neighbours all have that number
_RIM_SHARE, _FEWEST_RIMS = 0.15, 25  # of the places where a row or a column passes over a number
_BLOCK, _BLOCKS_TRIED = 8, 64
_QUALITIES = range(30, 91, 5), range(91, 101)  # coarse and fine
_KEPT_BY_CHANCE = 0.02, 0.05  # The most that those kept of the blocks of simulated clean masks.
_KEPT_SHARE, _FALSE_ALARMS = 0.15, 1e-3
_CRUMB_SHARE = 0.1  # of the pixels of the number below


def with_rims(masks: Sequence[np.ndarray]) -> list[int]:
    """Which masks have, between two numbers, one-pixel rims of a number that lies between them.

    Rims count only if their number is drawn as areas too, unlike an outline, and if those areas do
    not lie round the higher numbers, as cytoplasm does round a nucleus.
    """
    values = np.unique(np.concatenate([np.unique(mask) for mask in masks]))
    if not (values[2:] - values[:-2] == 2).any():
        return []
    totals, own = np.zeros((6, len(values))), []
    for mask in masks:
        counts = _passages(np.searchsorted(values, mask), values)
        totals += counts
        (rimmed,) = counts[0].nonzero()
        own.append((rimmed, counts[0, rimmed], counts[:3].sum()))
    thin, wide, skipped, free, inside, pixels = totals
    lies_apart = 2 * wide < np.maximum(skipped, np.minimum(thin, free))
    is_suspect = lies_apart & (inside > _SOLID_SHARE * pixels)
    rims = np.array([counts[is_suspect[rimmed]].sum() for rimmed, counts, _ in own])
    is_rimmed = rims > _RIM_SHARE * np.array([passages for *_, passages in own])
    # Small masks are too little evidence one by one.
    are_most = is_rimmed.mean() > 0.5 and rims.sum() >= _FEWEST_RIMS
    return np.flatnonzero(is_rimmed & (are_most | (rims >= _FEWEST_RIMS))).tolist()


def once_jpeg(masks: Sequence[np.ndarray]) -> list[int]:
    """Which masks have odd blocks that JPEG keeps exactly, at some quality.

    It does that to what it has written before, and changes what was drawn.
    """
    odd = [_odd_blocks(mask) for mask in masks]
    odds = _FALSE_ALARMS / 10 / len(masks)
    if found := [index for index, kinds in enumerate(odd) if _are_kept(kinds, odds)]:
        return found
    if _are_kept([*map(np.concatenate, zip(*odd, strict=True))], _FALSE_ALARMS):
        return [index for index, kinds in enumerate(odd) if any(map(len, kinds))]
    return []


def _passages(ranks: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(6, values): how rows and columns meet each value, and how many pixels it has.

    On the way between a lower and a higher value, they pass it in one pixel, pass through one of
    its areas, or skip it. Or they cross one of its areas on no such way. The last rows
    count the pixels inside its areas, and all.
    """
    padded = np.pad(ranks, 1, "edge")
    is_inside = (ranks == padded[:-2, 1:-1]) & (ranks == padded[2:, 1:-1])
    is_inside &= (ranks == padded[1:-1, :-2]) & (ranks == padded[1:-1, 2:])
    found = []
    for lines, inside in (ranks, is_inside), (ranks.T, is_inside.T):
        line, place = np.nonzero(lines[:, 1:] != lines[:, :-1])
        before, after = lines[line, place], lines[line, place + 1]
        # A step across a gap in the numbers would have been blended into stray values.
        step = np.where(values[after] - values[before] == after - before, after - before, 0)
        runs, is_run = after[:-1], line[1:] == line[:-1]
        is_area = is_run & inside[line[1:], (place[:-1] + place[1:] + 1) // 2]
        goes_on = is_run & (step[:-1] * step[1:] > 0)
        thin, wide = runs[goes_on & (np.diff(place) == 1)], runs[goes_on & is_area]
        skipped = np.minimum(before, after)[abs(step) > 1] + 1
        found.append([thin, wide, skipped, runs[is_area & ~goes_on]])
    kinds = [*map(np.concatenate, zip(*found, strict=True)), ranks[is_inside], ranks.ravel()]
    return np.stack([np.bincount(kind, minlength=len(values)) for kind in kinds])


def _odd_blocks(mask: np.ndarray) -> list[np.ndarray]:
    """Twice (count, 8, 8): some blocks such as a coarse JPEG leaves, and such as a fine one does.

    In the first, a row or a column steps by 1 twice. The others have a speck, or crumbs of a
    highest number that lies only in blocks with an edge.
    """
    rows, columns = (size // _BLOCK for size in mask.shape)
    whole = mask[: rows * _BLOCK, : columns * _BLOCK].reshape(rows, _BLOCK, columns, _BLOCK)
    blocks = whole.swapaxes(1, 2).reshape(-1, _BLOCK, _BLOCK)
    low, high, top = blocks.min(axis=(1, 2)), blocks.max(axis=(1, 2)), int(mask.max())
    is_rare = np.count_nonzero(mask == top) < _CRUMB_SHARE * np.count_nonzero(mask == top - 1)
    is_crumb = is_rare and np.sum(low[high == top] < top - 1) > 0.8 * np.sum(high == top)
    blocks = _some(blocks[(low >= 0) & (low < high) & (high <= 255)], 16 * _BLOCKS_TRIED)
    steps = np.stack([abs(np.diff(blocks.astype(int), axis=a)).swapaxes(1, a) for a in (1, 2)])
    has_crumb = is_crumb & (blocks == top).any(axis=(1, 2))
    # JPEG also keeps some plain stripes, as the sides of rectangles make them.
    is_stripe = ~has_crumb & ~steps.any(axis=(2, 3)).all(axis=0)
    is_odd = (steps == 1).sum(axis=2).max(axis=(0, 2)) >= 2 + is_stripe
    blocks, has_crumb = blocks[is_odd].astype(np.uint8), has_crumb[is_odd]
    middle = blocks[:, 1:-1, 1:-1]
    around = blocks[:, :-2, 1:-1], blocks[:, 2:, 1:-1], blocks[:, 1:-1, :-2], blocks[:, 1:-1, 2:]
    has_speck = ((middle > np.max(around, 0)) | (middle < np.min(around, 0))).any(axis=(1, 2))
    return [_some(kind, 2 * _BLOCKS_TRIED) for kind in (blocks, blocks[has_speck | has_crumb])]


def _are_kept(kinds: Sequence[np.ndarray], odds: float) -> bool:
    """Whether JPEG keeps so many of the `_odd_blocks` that chance has less than these odds."""
    import imagecodecs
    from scipy import special

    for blocks, qualities, chance in zip(kinds, _QUALITIES, _KEPT_BY_CHANCE, strict=True):
        tried = _some(np.unique(_some(blocks, 16 * _BLOCKS_TRIED), axis=0), _BLOCKS_TRIED)
        for quality in qualities if chance ** len(tried) < odds else ():
            saved = imagecodecs.jpeg8_encode(tried.reshape(-1, _BLOCK), level=quality)
            kept = (imagecodecs.jpeg8_decode(saved).reshape(tried.shape) == tried).all((1, 2)).sum()
            is_many = kept >= max(3, _KEPT_SHARE * len(tried))
            if is_many and special.bdtrc(kept - 1, len(tried), chance) < odds:
                return True
    return False


def _some(blocks: np.ndarray, most: int) -> np.ndarray:
    return blocks[np.linspace(0, len(blocks) - 1, min(most, len(blocks))).astype(int)]
