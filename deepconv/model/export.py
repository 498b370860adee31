"""What a model or a committee computes, as an ONNX file."""

import dataclasses
import functools
import json
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from deepconv import image, nets
from deepconv.data.io import resize
from deepconv.data.io.depth import Depth
from deepconv.interchange import onnx
from deepconv.model import scanning, temperature
from deepconv.model.inference import Inference
from deepconv.tasks import alignment

MAX_WEIGHT_BYTES = 2_000_000_000
"""An ONNX file is one protocol buffer, which cannot reach 2 GiB."""
_TILE = 256


class Member(NamedTuple):
    """The parts of a `Model` that are exported."""

    inference: Inference
    variables: nets.Variables
    temperature: float


def to_onnx(
    members: Sequence[Member],
    mean_temperature: float,
    classes: Sequence[str],
    reading: Mapping[str, Any],
    extras: dict[str, str],
) -> bytes:
    """See `Predictor.export`. The metadata is all that is needed to repeat `deepconv predict`."""
    _check(members)
    first = members[0][0]
    *size, channels = shape = first.input_shape
    depth = Depth(channels, first.peak, reading.get("value_range"))
    metadata = {"classes": json.dumps(classes), "pixels": depth.method, **extras}
    one, tiling = _predictions, None
    if first.task.scans:
        scanners = [scanning.scanner_of(model) for model, *_ in members]
        multiple = math.lcm(*(each.multiple for each in scanners))
        margin = max(size[0] // 2 if each.margin is None else each.margin for each in scanners)
        area = math.ceil(max(_TILE, 4 * margin) / multiple) * multiple
        outputs = len(first.task.output_names(classes))
        taps = alignment.taps(scanning.offset([model for model, *_ in members]))
        tiling = onnx.Tiling(area, margin, channels, outputs, first.task.border == "reflect", taps)
        one, shape = functools.partial(_scan, tiling), tiling.shape
    else:
        metadata["resize"] = resize.method(*size, crop=reading.get("crop", False))

    def mean(images: jax.Array) -> jax.Array:
        each = [temperature.scaled(one(model, own, images), t) for model, own, t in members]
        return temperature.scaled(_mean(each), mean_temperature)

    return onnx.translate(mean, shape, first.pixel_type, metadata, tiling).SerializeToString()


def _predictions(model: Inference, variables: nets.Variables, images: jax.Array) -> jax.Array:
    model = dataclasses.replace(model, net=onnx.with_window_reductions(model.net))
    return model(variables, images, None, np.float32)


def _scan(
    tiling: onnx.Tiling, model: Inference, variables: nets.Variables, tiles: jax.Array
) -> jax.Array:
    """What `scan` computes for a batch of raw tiles."""
    its_scanner = scanning.scanner_of(model)
    scanner = dataclasses.replace(model, net=its_scanner.net, views=image.Views())
    results = []
    for view in scanning.symmetries(model, None):
        rows, columns = (
            slice(tiling.margin - before, tiling.margin + tiling.size + after)
            for before, after in scanning.margins(model, its_scanner, view)
        )
        seen = view.apply(tiles[:, rows, columns])
        results.append(view.undo(_predictions(scanner, variables, seen)))
    return _mean(results)


def _mean(arrays: list[jax.Array]) -> jax.Array:
    return functools.reduce(operator.add, arrays) / len(arrays) if arrays[1:] else arrays[0]


def _check(members: Sequence[Member]) -> None:
    for model, *_ in members:
        for step in model.preprocess:
            if not step.exports:
                raise ValueError(
                    f"the preprocessing step {type(step).__name__} cannot be exported to ONNX."
                    " Train without it; Conorm and GlobalContrastNorm can be exported"
                )
        for layer in model.net.every_layer():
            if layer.samples_at_test:
                raise ValueError(
                    f"{layer} ({type(layer).__name__}) samples at test time, which cannot be"
                    " exported to ONNX. Export the net with deterministic inference, such as"
                    " weighted pooling"
                )
    size = sum(leaf.nbytes for leaf in jax.tree.leaves([member.variables for member in members]))
    if size > MAX_WEIGHT_BYTES:
        raise ValueError(
            f"the weights take {size:,} bytes, and an ONNX file holds {MAX_WEIGHT_BYTES:,}."
            " Export a smaller net, or each of `committee.members` by itself"
        )
