"""Classifies the window around every pixel of an image of any size, tile by tile."""

import itertools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from deepconv import nets, ops, tasks
from deepconv.model.inference import Inference, one_ahead
from deepconv.nets.rewrites.scanning import Scanner, scanner

if TYPE_CHECKING:
    from deepconv.model.model import Model
    from deepconv.model.predictor import Predictor

MAX_RESULT_BYTES = 8 << 30
_TILE_VALUES = {"cpu": 2**26, "accelerator": 2**28}
"""The pixels of a tile times the maps of the widest layer."""
_LONGEST_TILE = {"cpu": 512, "accelerator": 2048}
_TILE_STEP = 32  # images of many sizes then share a few compilations


class Symmetry(NamedTuple):
    """One of the eight flips and turns of a square."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def apply(self, picture: Any) -> Any:
        picture = self._flip(picture)
        return picture.swapaxes(-3, -2) if self.transpose else picture

    def undo(self, picture: Any) -> Any:
        return self._flip(picture.swapaxes(-3, -2) if self.transpose else picture)

    def _flip(self, picture: Any) -> Any:
        return picture[..., :: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1, :]


def scan(
    predictor: "Predictor",
    picture: Any,
    *,
    symmetric: bool | None,
    tile: int | None,
    precision: str,
) -> np.ndarray:
    """See `Predictor.scan`."""
    picture = check_picture(predictor, picture)
    if tile is not None and (not isinstance(tile, int) or tile < 1):
        raise ValueError(f"tile must be a whole number of pixels, at least 1; got {tile!r}")
    members = predictor.members
    plans = [(member, scanner_of(member), symmetries(member, symmetric)) for member in members]
    total = np.zeros((*picture.shape[:2], len(predictor.classes)), np.float32)
    for member, its_scanner, views in plans:
        share = 1 / (len(members) * len(views))
        _add(total, share, member, its_scanner, views, picture, tile, ops.compute_dtype(precision))
    return total


def scanner_of(model: "Model") -> Scanner:
    """The model's net, rewritten. Raises a ValueError that names whatever cannot be scanned."""
    if model.preprocess:
        raise ValueError(
            f"{model.preprocess[0]} cannot be scanned exactly, since it treats each window by"
            " itself; train without preprocessing, and start the net with STD"
        )
    if model.views.shift_pixels or model.views.corners:
        raise ValueError(f"{model.views} cannot be scanned exactly; keep only its flip and crop")
    return scanner(model.net, model.net_input_shape)


def symmetries(model: "Model", symmetric: bool | None) -> list[Symmetry]:
    """The views to average: all that keep the window's shape, or else the model's own."""
    if not (getattr(model.task, "symmetric", False) if symmetric is None else symmetric):
        return [Symmetry(), Symmetry(flip_columns=True)][: 1 + model.views.flip]
    height, width, _ = model.net_input_shape
    every = itertools.starmap(Symmetry, itertools.product((False, True), repeat=3))
    return [view for view in every if height == width or not view.transpose]


def margins(model: "Model", view: Symmetry) -> list[tuple[int, int]]:
    """How many pixels the net sees before and after a window's centre, along each axis."""
    result = []
    flips = view.flip_rows, view.flip_columns
    for raw, seen, flipped in zip(model.input_shape, model.net_input_shape, flips, strict=False):
        before = raw // 2 - (raw - seen) // 2
        after = seen - 1 - before
        # A pixel's net must find that pixel in its place, which flipping an even window would move.
        about_pixel = flipped and isinstance(model.task, tasks.PixelTask)
        result.append((after, before) if about_pixel else (before, after))
    return result


def _add(
    total: np.ndarray,
    share: float,
    model: "Model",
    its_scanner: Scanner,
    views: list[Symmetry],
    picture: np.ndarray,
    tile: int | None,
    dtype: np.dtype,
) -> None:
    sides = [_tile_side(length, model, its_scanner.multiple, tile) for length in picture.shape[:2]]
    shown = {view: _mirrored(total.shape, sides, margins(model, view)) for view in views}
    height, width = (
        side + seen - 1 for side, seen in zip(sides, model.net_input_shape, strict=False)
    )
    inference = Inference(its_scanner.net, peak=model.peak)

    def start(top: int, left: int, view: Symmetry) -> tuple[np.ndarray, Symmetry, jax.Array]:
        rows, columns = shown[view]
        raw = view.apply(picture[np.ix_(rows[top : top + height], columns[left : left + width])])
        stack = np.ascontiguousarray(raw)[None, None]
        result = model.compiled(stack.shape, None, dtype, inference)(stack, None, None)
        return total[top : top + sides[0], left : left + sides[1]], view, result

    jobs = itertools.product(*map(range, (0, 0), total.shape, sides), views)
    for area, view, result in one_ahead(itertools.starmap(start, jobs)):
        area += share * view.undo(np.asarray(result)[0])[: area.shape[0], : area.shape[1]]


def _mirrored(
    shape: nets.Shape, sides: list[int], edges: list[tuple[int, int]]
) -> list[np.ndarray]:
    """Along each axis, the pixel that each position shows, on to the end of the last tile."""
    return [
        np.pad(np.arange(length), (before, after + -length % side), "reflect")
        for length, side, (before, after) in zip(shape, sides, edges, strict=False)
    ]


def _tile_side(length: int, model: "Model", multiple: int, tile: int | None) -> int:
    if tile is None:
        machine = "cpu" if ops.native_platform() == "cpu" else "accelerator"
        stages = model.net.stages(model.net_input_shape)
        widest = max(stage.output_shape[-1] for stage in stages)
        longest = min(_LONGEST_TILE[machine], math.isqrt(_TILE_VALUES[machine] // widest))
        count = math.ceil(length / longest)
        tile = math.ceil(length / count / _TILE_STEP) * _TILE_STEP
    return math.ceil(min(tile, length + _TILE_STEP) / multiple) * multiple


def check_picture(predictor: "Predictor", picture: Any) -> np.ndarray:
    """Returns `picture` with three axes, or raises with the remedy if it cannot be scanned."""
    picture, maps = np.asarray(picture), predictor.input_shape[2]
    picture = picture[..., None] if picture.ndim == 2 else picture
    predictor.check_images(np.empty((0, *predictor.input_shape), picture.dtype))
    if picture.ndim != 3 or picture.shape[2] != maps or not picture.size:
        raise ValueError(
            f"scan takes one image of shape (height, width, {maps}), not {picture.shape};"
            " deepconv.data.read_picture reads a file in that form"
        )
    if (size := 4 * math.prod(picture.shape[:2]) * len(predictor.classes)) > MAX_RESULT_BYTES:
        raise ValueError(
            f"the probabilities would take {size:,} bytes, and the limit is {MAX_RESULT_BYTES:,};"
            " scan the image in parts"
        )
    return picture
