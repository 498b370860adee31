"""Contrast methods that remap intensities (Ciresan et al., Neural Networks, 2012).

Images with three channels are taken for sRGB, and only their Lab lightness changes. In any others
each channel is treated alone. Inputs and results lie in [0, 1].
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from deepconv.image.checks import check_real, check_whole
from deepconv.image.lab import map_intensity
from deepconv.image.steps import Step

_BINS = 256
_FLAT = 1e-5  # a range below one 16-bit level is rounding error, and is not stretched


@dataclasses.dataclass(frozen=True)
class Imadjust(Step):
    """Stretches intensity linearly to fill [0, 1]. An image with no range is left alone.

    Attributes:
        saturate: The share of pixels that becomes black, and the share that becomes white.

    Example:
        >>> Imadjust(0)(jnp.array([0.25, 0.375, 0.5]).reshape(1, 1, 3, 1)).ravel().tolist()
        [0.0, 0.5, 1.0]
    """

    saturate: float = 0.01

    exports = False

    def __post_init__(self) -> None:
        check_real(self, "saturate", below=0.5)

    def apply(self, images: jax.Array) -> jax.Array:
        return map_intensity(jax.vmap(self._stretch), images)

    def _stretch(self, plane: jax.Array) -> jax.Array:
        low = -_upper_quantile(-plane.ravel(), self.saturate)
        span = _upper_quantile(plane.ravel(), self.saturate) - low
        return jnp.where(
            span > _FLAT, jnp.clip((plane - low) / jnp.maximum(span, _FLAT), 0, 1), plane
        )


@dataclasses.dataclass(frozen=True)
class Histeq(Step):
    """Equalises the histogram of intensity, as `skimage.exposure.equalize_hist` does for floats.

    Its 256 bins span the image's own range. An image with no range is left alone.
    """

    exports = False

    def apply(self, images: jax.Array) -> jax.Array:
        return map_intensity(jax.vmap(_equalise), images)


@dataclasses.dataclass(frozen=True)
class Clahe(Step):
    """Contrast-limited adaptive histogram equalisation: the paper's "Adapthisteq".

    It agrees with OpenCV's `createCLAHE(256 * clip_share, (tiles, tiles))` on 256 levels.

    Attributes:
        tiles: Tiles along each side. A side that it does not divide is extended by mirroring.
        clip_share: The largest share of a tile's pixels that one of the 256 bins may hold, though
            never less than one pixel. The excess is spread over all bins.
    """

    tiles: int = 8
    clip_share: float = 0.01

    exports = False

    def __post_init__(self) -> None:
        check_whole(self, "tiles")
        check_real(self, "clip_share", positive=True, below=1)

    def apply(self, images: jax.Array) -> jax.Array:
        return map_intensity(jax.vmap(self._equalise), images)

    def _equalise(self, plane: jax.Array) -> jax.Array:
        levels = jnp.round(plane * (_BINS - 1)).astype(jnp.int32)
        grid = [min(self.tiles, length) for length in plane.shape]
        tile = [math.ceil(length / count) for length, count in zip(plane.shape, grid, strict=True)]
        tables = self._tables(levels, grid, tile).ravel()
        result = jnp.zeros_like(plane)
        for row, row_weight in _nearest_tiles(plane.shape[0], grid[0], tile[0]):
            for column, weight in _nearest_tiles(plane.shape[1], grid[1], tile[1]):
                start = (jnp.asarray(row)[:, None] * grid[1] + column[None]) * _BINS
                result += _look_up(tables, start + levels) * row_weight[:, None] * weight[None]
        return result

    def _tables(self, levels: jax.Array, grid: list[int], tile: list[int]) -> jax.Array:
        """Returns what each level becomes in each tile, (tiles, 256)."""
        spare = [(0, grid[axis] * tile[axis] - levels.shape[axis]) for axis in (0, 1)]
        tiles = jnp.pad(levels, spare, "reflect").reshape(grid[0], tile[0], grid[1], tile[1])
        area = math.prod(tile)
        counts = jax.vmap(_histogram)(tiles.swapaxes(1, 2).reshape(-1, area))
        kept = jnp.cumsum(jnp.minimum(counts, max(1, int(self.clip_share * area))), axis=1)
        # Whole rounds of the excess go to every bin, and the rest to evenly spaced bins.
        rounds, rest = jnp.divmod(area - kept[:, -1:], _BINS)
        spacing = _BINS // jnp.maximum(rest, 1)
        level = jnp.arange(_BINS, dtype=jnp.float32)[None]
        spread = rounds * (level + 1) + jnp.minimum(jnp.floor((level + 0.5) / spacing) + 1, rest)
        return (kept + spread) / area


def _upper_quantile(values: jax.Array, share: float) -> jax.Array:
    """Returns `quantile(values, 1 - share)` without sorting all the values."""
    rank = share * (len(values) - 1)
    # Without the barrier XLA merges the slices below into top_k, and falls back on a full sort.
    largest = jax.lax.optimization_barrier(jax.lax.top_k(values, math.ceil(rank) + 1))[0]
    above = largest[math.floor(rank)]
    return above + (rank % 1) * (largest[-1] - above)


def _histogram(bins: jax.Array) -> jax.Array:
    return jnp.zeros(_BINS, jnp.int32).at[bins].add(1)


def _look_up(table: jax.Array, index: jax.Array) -> jax.Array:
    return table.at[index].get(mode="clip", wrap_negative_indices=False)


def _equalise(plane: jax.Array) -> jax.Array:
    low = plane.min()
    span = plane.max() - low
    position = (plane - low) * (_BINS / jnp.maximum(span, _FLAT))
    bins = jnp.minimum(position.astype(jnp.int32), _BINS - 1)
    table = jnp.cumsum(_histogram(bins.ravel())) / plane.size
    from_centre = jnp.maximum(position - 0.5, 0)
    lower = from_centre.astype(jnp.int32)
    first = _look_up(table, lower)
    blended = first + (from_centre - lower) * (_look_up(table, lower + 1) - first)
    return jnp.where(span > _FLAT, blended, plane)


def _nearest_tiles(size: int, count: int, length: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns, along one axis, the tiles before and after each pixel, and their weights."""
    before, weight = np.divmod(np.arange(size, dtype=np.float32) / length - 0.5, 1)
    return [
        (np.clip(before + step, 0, count - 1).astype(np.int32), share)
        for step, share in enumerate([1 - weight, weight])
    ]
