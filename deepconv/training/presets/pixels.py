"""The default recipes for segmentation and detection."""

import dataclasses
import math

import numpy as np

from deepconv import nets, tasks
from deepconv.data import Dataset
from deepconv.image import Distort
from deepconv.nets.rewrites.convolutional import reach
from deepconv.nets.unet import nearest_scale
from deepconv.tasks.tiles import corners
from deepconv.training.optim.optimizers import Adam, Muon
from deepconv.training.presets import sizes
from deepconv.training.recipe import Recipe

_FIRST_LAYERS = "STD-32C4-MP2-BN-RELU-48C3-MP2-BN-RELU-64C3-BN-RELU-64C3-MP2-BN-RELU"
SEGMENTER = f"63x63-{_FIRST_LAYERS}-64C3-BN-RELU-96N-BN-RELU"
DETECTOR = f"47x47-{_FIRST_LAYERS}-96N-BN-RELU"
_WINDOWS_SEEN = 100_000_000
_MOST_EPOCHS = 300

_TILE = 96
_LEVELS, _MOST_LEVELS = 3, 5
_LARGEST_OBJECT = 48
"""What a net of `_LEVELS` takes in. Each further level doubles it."""
_PIXELS_SEEN = 150_000_000
"""At the net's own scale."""
_IMAGES_SAMPLED = 32
_SIZES = {"detect": sizes.of_objects}


def pixel_recipe(
    task: tasks.PixelTask, data: Dataset, *, scale: float | None = None, net: nets.Net | None = None
) -> Recipe:
    """A recipe that trains in minutes on a laptop: a U-Net that is sized to the labels.

    Args:
        task: `Segment()` or `Instances()`; or `Detect()`, which gets a sliding window. Make it
            `symmetric` where up, down, left and right mean nothing, as under a microscope: tiles
            are then flipped and turned in training too.
        data: The training images.
        scale: As for `nets.unet`. By default, it follows from the size of what is labelled.
        net: Another net to train, with the settings for its kind.
    """
    if isinstance(task, tasks.Detect) and net is None:
        net = nets.parse(f"{data.image_shape[2]}x{DETECTOR}-{len(data.classes)}N")
    if net is not None and scale is not None:
        raise ValueError(
            "scale shapes the default U-Net; a net that you give or go on from keeps its own"
        )
    net = net or _unet(task, data, scale)
    distort = Distort(
        scale=0.15,
        rotate_degrees=10,
        flip=task.symmetric,
        quarter_turns=task.symmetric,
        contrast=0.1,
        brightness=0.05,
    )
    recipe = Recipe(net, task=task, distort=distort, optimizer=Muon(0.02, others=Adam(0.005)))
    if not (net.input_shape and nets.is_fully_convolutional(net)):
        pixels = max(1, int((data.labels >= 0).sum()))
        epochs = min(_MOST_EPOCHS, max(3, round(_WINDOWS_SEEN / pixels)))
        return recipe.replace(epochs=epochs, batch_size=4)
    size = net.input_shape[0]
    tiles = max(1, sum(len(corners(mask, size)) for mask in data.labels))
    epochs = min(_MOST_EPOCHS, math.ceil(_PIXELS_SEEN / tiles / (size * _scale_of(net)) ** 2))
    distort = dataclasses.replace(distort, contrast=0.3, brightness=round(_deviation(data) / 4, 4))
    batch_size = 4 if task.kind == "detect" else 8  # objects gain from twice the steps
    return recipe.replace(distort=distort, epochs=epochs, batch_size=batch_size, ema=0.99)


def facts(recipe: Recipe, data: Dataset) -> dict[str, str]:
    """What the labels of `data` show, and how the recipe's net sees them."""
    net, shape = recipe.net, recipe.net_input_shape(data)
    found = {"Labels": _sizes(recipe.task, data).text}
    if not nets.is_fully_convolutional(net, shape):
        return found | {"Window": f"{shape[0]} pixels"}
    window = f"about {2 * reach(net, shape).margin + 1} pixels, in tiles of {shape[0]}"
    return found | {"Scale": f"{_scale_of(net):.3g}", "Window": window}


def _sizes(task: tasks.Task, data: Dataset) -> sizes.Sizes:
    return _SIZES.get(task.kind, sizes.of_regions)(data)


def _unet(task: tasks.PixelTask, data: Dataset, scale: float | None) -> nets.Network:
    found = _sizes(task, data)
    scale = 1 / found.shrinking if scale is None else float(nearest_scale(scale))
    excess = max(found.largest * scale / _LARGEST_OBJECT, 1)
    levels = min(_LEVELS + math.ceil(math.log2(excess)), _MOST_LEVELS)
    size = min(max(_TILE, 2 * found.largest * scale), 2 * _TILE, max(data.image_shape[:2]) * scale)
    outputs = len(task.output_names(data.classes))
    return nets.unet(data.image_shape[2], outputs, size=math.ceil(size), levels=levels, scale=scale)


def _scale_of(net: nets.Net) -> float:
    """The resolution of the first convolution's output, as a share of the images'."""
    stages = net.require_layers("be scanned").stages()
    first = next((stage for stage in stages if isinstance(stage.layer, nets.Conv)), stages[0])
    return first.output_shape[0] / stages[0].input_shape[0]


def _deviation(data: Dataset) -> float:
    """That of an image's values, as a share of their range: microscopes use little of it."""
    chosen = np.unique(np.linspace(0, len(data) - 1, _IMAGES_SAMPLED).astype(int))
    return float(np.median([data.images[index][::4, ::4].std() for index in chosen])) / data.peak
