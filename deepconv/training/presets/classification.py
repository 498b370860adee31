"""A recipe that suits a data set, from its size, its images' shape and its classes."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from deepconv import image, nets, tasks
from deepconv.data import Dataset, Seen
from deepconv.model import Predictor
from deepconv.model.inference import net_input_shape
from deepconv.nets import modern
from deepconv.training import transfer
from deepconv.training.optim.optimizers import Adam, Muon
from deepconv.training.optim.schedules import Linear
from deepconv.training.presets import fine_tuning
from deepconv.training.pretrained import backbone
from deepconv.training.recipe import Recipe

VALIDATION_SHARE = 0.1
MOST_VALIDATION_IMAGES = 2500
_LARGE_SET = 10_000
_MOST_PIXELS_IN_A_STAGE = 40 * 40
_MOST_WHITENED_MAPS = 4
_EPOCHS_THAT_NEED_WARPS = 20
_NORM = "BNm0.8"  # a short memory, since Muon moves the weights fast


def default_recipe(train: Dataset, *, start: Predictor | None = None, **settings: Any) -> Recipe:
    """How to train a classifier on `train`. Images are never mirrored or cropped.

    Args:
        train: The examples.
        start: The model that `fit` will go on from. Its layers and preprocessing are kept.
            One that is pretrained, or was trained from such, is fine-tuned briefly and gently.
        **settings: Fields of `Recipe` to fix. The others adapt to them.

    Example:
        >>> from deepconv import data
        >>> recipe = default_recipe(data.load("mnist_sample")[0], epochs=3)
        >>> recipe.batch_size, recipe.distort
        (64, Distort(shift_pixels=2))
    """
    if start is not None:
        settings = _inherited(start, train) | settings
    counted = {"epochs": _epochs(len(train)), "batch_size": _batch_size(len(train))}
    # A recipe checks and normalises what the caller gave; the net here only stands in.
    given = Recipe(**{"net": "1N", **counted, **settings})
    prepared = net_input_shape(train.image_shape, given.preprocess, image.Views())
    seen = net_input_shape(train.image_shape, given.preprocess, given.test_views)
    net = given.net if "net" in settings else _network(seen, len(train), len(train.classes))
    crop = start.members[0].views.crop if start is not None else None
    chosen: dict[str, Any] = {
        "net": net,
        "distort": dataclasses.replace(_distortions(prepared, given.epochs), crop=crop),
        "task": tasks.Classify(label_smoothing=0.1, balance=0.5),
    }
    if _is_modern(net):
        steps = given.epochs * math.ceil(len(train) / given.batch_size)
        chosen["optimizer"] = _muon(steps, gentle=start is not None)
        chosen["init"] = nets.Init("identity", 0.58)
    elif _hidden_layers(net) == 0:
        # Muon would have nothing to train. Each of Adam's steps moves every weight by the rate.
        weights = max(1, net.parameter_count(seen) / len(train.classes))
        chosen["optimizer"] = Adam(float(f"{0.3 / math.sqrt(weights):.2g}"))
    return given.replace(**{name: value for name, value in chosen.items() if name not in settings})


def hold_out(train: Dataset, *, seen: Seen | None = None) -> tuple[Dataset, Dataset | None]:
    """Splits off a tenth of each class for validation, but at most about 2,500 images.

    What a teacher or a model to start from has `seen` stays in the first part. The second is None
    if no image can be spared.
    """
    keep = transfer.never_held_out(train, seen)
    try:
        return train.split(min(VALIDATION_SHARE, MOST_VALIDATION_IMAGES / len(train)), keep=keep)
    except ValueError:
        if count := np.count_nonzero(keep):
            warnings.warn(
                "nothing is held out for validation, since a teacher or the model to start from has"
                f" seen {count:,} of these {len(train):,} images, or their copies or groups; add"
                " new images, give a validation set, or rename groups that only share a name with"
                " that model's",
                stacklevel=2,
            )
        return train, None


def _epochs(count: int) -> int:
    """Four times the images get half the epochs: 63 for 1,000 and 9 for 50,000."""
    return int(np.clip(round(2000 / math.sqrt(count)), 5, 100))


def _batch_size(count: int) -> int:
    return 256 if count >= _LARGE_SET else 64 if count >= 500 else 32


def _network(shape: nets.Shape, count: int, classes: int) -> nets.Network:
    """Three stages on at most 40x40 pixels. Strided convolutions bring larger images down."""
    height, width, maps = shape
    stem: list[str] = []
    while height * width > _MOST_PIXELS_IN_A_STAGE:
        stem.append(f"32C{'3s2p1' if stem else '5s2p2'}-{_NORM}-GELU")
        height, width = -(-height // 2), -(-width // 2)
    if not stem and maps <= _MOST_WHITENED_MAPS and min(height, width) > 1:
        stem, height, width = [modern.WHITENING], height - 1, width - 1
    widths = [32, 96, 192] if count >= _LARGE_SET else [32, 64, 128]
    # The last stage's maps are all that tells the classes apart.
    widths[-1] = max(widths[-1], min(512, 64 * math.ceil(classes / 32)))
    stages = []
    for stage_maps in widths:
        pool = min(height, width) >= 4
        stages.append(modern.stage(stage_maps, pool=pool, norm=_NORM))
        height, width = (-(-height // 2), -(-width // 2)) if pool else (height, width)
    return modern.network(stages, classes, stem="-".join(stem) or f"32C1-{_NORM}-GELU")


def _distortions(shape: nets.Shape, epochs: int) -> image.Distort:
    """Warps pay only where each image is seen many times; a short run just shifts."""
    if epochs < _EPOCHS_THAT_NEED_WARPS:
        return image.Distort(shift_pixels=round(min(shape[:2]) / 16))
    squareness = min(shape[:2]) / max(shape[:2])  # a full turn would swing a strip's ends outside
    turn, shear = round(10 * squareness, 1), round(8 * squareness, 1)
    return image.Distort(translate=0.08, rotate_degrees=turn, scale=0.12, shear_degrees=shear)


def _is_modern(net: nets.Net) -> bool:
    """Whether every hidden kernel is normalised away, and the head is `modern.network`'s."""
    layers = list(net.every_layer())
    norms = sum(isinstance(layer, nets.BatchNorm) for layer in layers)
    return 0 < _hidden_layers(net) <= norms and isinstance(layers[-2], nets.Scale)


def _hidden_layers(net: nets.Net) -> int:
    return sum(layer.wants_activation for layer in net.every_layer()) - 1


def _muon(steps: int, *, gentle: bool) -> Muon:
    """Filters of a fixed norm turn by the rate in each step, so a longer run takes smaller ones."""
    rate = min(0.2, 3.4 / math.sqrt(steps)) / (3 if gentle else 1)
    schedule = Linear(warmup=0.05)
    others = Adam(0.01, schedule=schedule, bias_rate_factor=2, output_rate_factor=5)
    return Muon(
        round(rate, 4),
        schedule=schedule,
        momentum=0.7,
        weight_decay=0,
        unit_norm=True,
        others=others,
    )


def _inherited(start: Predictor, train: Dataset) -> dict[str, Any]:
    model = start.members[0]
    net = transfer.with_outputs(model.net, len(train.classes))
    views = dataclasses.replace(model.views, crop=None, corners=False)
    gentle = fine_tuning.settings(model, len(train)) if backbone.is_pretrained(model) else {}
    return {"net": net, "preprocess": model.preprocess, "views": views} | gentle
