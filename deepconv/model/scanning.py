"""Classifies the window around every pixel of an image of any size, tile by tile."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from deepconv import image, nets, ops
from deepconv.model.compiled import Compiled, one_ahead
from deepconv.model.inference import Inference
from deepconv.nets.rewrites.scanning import Scanner, scanner

_TILE_VALUES = {"cpu": 2**26, "accelerator": 2**28}
"""The pixels of a tile times the channels of the widest layer."""
_LONGEST_TILE = {"cpu": 512, "accelerator": 2048}
_MARGINS_IN_A_TILE = 8  # so that a net that shrinks its input does not work mostly on margins
_TILE_STEP = 32  # images of many sizes then share a few compilations


class Symmetry(NamedTuple):
    """One of the eight flips and turns of a square."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def apply(self, x: Any) -> Any:
        x = self._flip(x)
        return x.swapaxes(-3, -2) if self.transpose else x

    def undo(self, x: Any) -> Any:
        return self._flip(x.swapaxes(-3, -2) if self.transpose else x)

    def _flip(self, x: Any) -> Any:
        return x[..., :: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1, :]


def scan(
    members: Sequence[Compiled],
    pixels: np.ndarray,
    channels: int,
    *,
    symmetric: bool | None,
    tile: int | None,
    precision: str,
) -> np.ndarray:
    """See `Predictor.scan`."""
    if tile is not None and (not isinstance(tile, int) or tile < 1):
        raise ValueError(f"tile must be a whole number of pixels, at least 1; got {tile!r}")
    plans = [(m, scanner_of(m.inference), symmetries(m.inference, symmetric)) for m in members]
    total = np.zeros((*pixels.shape[:2], channels), np.float32)
    for member, its_scanner, views in plans:
        share = 1 / (len(members) * len(views))
        _add(total, share, member, its_scanner, views, pixels, tile, ops.compute_dtype(precision))
    return total


def offset(models: Sequence[Inference]) -> tuple[float, float]:
    """How far a scan is moved: the mean of what the tasks say."""
    down, right = np.mean(
        [getattr(m.task, "label_offset", None) or (0, 0) for m in models], 0
    ).tolist()
    return down, right


def scanner_of(model: Inference) -> Scanner:
    """The model's net, rewritten. Raises a ValueError that names whatever cannot be scanned."""
    if model.preprocess:
        raise ValueError(
            f"{model.preprocess[0]} cannot be scanned exactly, since it treats each window by"
            " itself; train without preprocessing, and start the net with STD"
        )
    if model.views.shift_pixels or model.views.corners or model.views.blur:
        raise ValueError(f"{model.views} cannot be scanned exactly; keep only its flip and crop")
    return scanner(model.net, model.net_input_shape)


def symmetries(model: Inference, symmetric: bool | None) -> list[Symmetry]:
    """The views to average: all that keep the window's shape, or else the model's own."""
    if not (getattr(model.task, "symmetric", False) if symmetric is None else symmetric):
        return [Symmetry(), Symmetry(flip_columns=True)][: 1 + model.views.flip]
    height, width, _ = model.net_input_shape
    every = itertools.starmap(Symmetry, itertools.product((False, True), repeat=3))
    return [view for view in every if height == width or not view.transpose]


def margins(model: Inference, its_scanner: Scanner, view: Symmetry) -> list[tuple[int, int]]:
    """How many pixels the net sees before and after the one that it classifies, along each axis."""
    if (margin := its_scanner.margin) is not None:
        return [(margin, margin)] * 2
    result = []
    flips = view.flip_rows, view.flip_columns
    for raw, seen, flipped in zip(model.input_shape, model.net_input_shape, flips, strict=False):
        before = raw // 2 - (raw - seen) // 2
        after = seen - 1 - before
        # A pixel's net must find that pixel in its place, which flipping an even window would move.
        about_pixel = flipped and model.task.scans
        result.append((after, before) if about_pixel else (before, after))
    return result


def _add(
    total: np.ndarray,
    share: float,
    member: Compiled,
    its_scanner: Scanner,
    views: list[Symmetry],
    pixels: np.ndarray,
    tile: int | None,
    dtype: np.dtype,
) -> None:
    model = member.inference
    sizes = [_tile_size(length, model, its_scanner, tile) for length in pixels.shape[:2]]
    edges = {view: margins(model, its_scanner, view) for view in views}
    shown = {view: _padded(total.shape, sizes, edges[view], model.task.border) for view in views}
    height, width = (size + sum(both) for size, both in zip(sizes, edges[views[0]], strict=True))
    inference = dataclasses.replace(model, net=its_scanner.net, views=image.Views())

    def start(top: int, left: int, view: Symmetry) -> tuple[np.ndarray, Symmetry, jax.Array]:
        rows, columns = shown[view]
        raw = view.apply(pixels[np.ix_(rows[top : top + height], columns[left : left + width])])
        stack = np.ascontiguousarray(raw)[None, None]
        result = member.function(stack.shape, None, dtype, inference)(stack, None, None)
        return total[top : top + sizes[0], left : left + sizes[1]], view, result

    jobs = itertools.product(*map(range, (0, 0), total.shape, sizes, strict=False), views)
    for area, view, result in one_ahead(itertools.starmap(start, jobs)):
        area += share * view.undo(np.asarray(result)[0])[: area.shape[0], : area.shape[1]]


def _padded(
    shape: nets.Shape, sizes: list[int], edges: list[tuple[int, int]], border: Any
) -> list[np.ndarray]:
    """Along each axis, the pixel that each position shows, on to the end of the last tile."""
    return [
        np.pad(np.arange(length), (before, after + -length % size), border)
        for length, size, (before, after) in zip(shape, sizes, edges, strict=False)
    ]


def _tile_size(length: int, model: Inference, its_scanner: Scanner, tile: int | None) -> int:
    multiple = its_scanner.multiple
    if tile is None:
        machine = "cpu" if ops.native_platform() == "cpu" else "accelerator"
        stages = model.net.require_layers("be scanned").stages(model.net_input_shape)
        widest = max(stage.output_shape[-1] for stage in stages)
        longest = min(_LONGEST_TILE[machine], math.isqrt(_TILE_VALUES[machine] // widest))
        longest = max(longest, _MARGINS_IN_A_TILE * (its_scanner.margin or 0))
        count = math.ceil(length / longest)
        tile = math.ceil(length / count / _TILE_STEP) * _TILE_STEP
    return math.ceil(min(tile, length + _TILE_STEP) / multiple) * multiple
