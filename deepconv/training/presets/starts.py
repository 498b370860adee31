"""Whether to start from a pretrained net, from which, and at what size."""

import math
from typing import NamedTuple

import numpy as np

from deepconv.data import Dataset, limits, splits
from deepconv.model import Predictor


class Weights(NamedTuple):
    """A pretrained net on the hub, and what to tell of it before it is downloaded."""

    name: str
    megabytes: int
    licence: str


STRONG = Weights("hf:timm/convnext_tiny.in12k_ft_in1k", 114, "apache-2.0")
FAST = Weights("hf:timm/convnext_atto.d2_in1k", 15, "apache-2.0")
MOST_IMAGES_FOR_STRONG = 10_000
LEAST_SIZE = 64
_IMAGES_SURVEYED = 64
_BLANK_SHARE = 0.6
_WHITE_SHARE_OF_STROKES = 0.1
_GRID = 32
_MORE_DETAIL, _MOST_IMAGES_IN_DETAIL = 288 / 224, 1000


def default_weights(train: Dataset) -> tuple[Weights | None, str]:
    """The pretrained net that suits `train`, or None for a net from nothing; and the reason."""
    height, width, channels = train.image_shape
    if channels not in (1, 3):
        return None, f"the images have {channels} channels"
    if min(train.original_size or (height, width)) < LEAST_SIZE:
        return None, f"the images have a side of under {LEAST_SIZE} pixels"
    if _is_line_art(train):
        return None, "the images seem to be characters or drawings on a blank ground"
    if len(train) > MOST_IMAGES_FOR_STRONG:
        return FAST, f"there are over {MOST_IMAGES_FOR_STRONG:,} photographs"
    return STRONG, "the images seem to be photographs"


def input_size(start: Predictor, train: Dataset) -> tuple[int, int]:
    """The (height, width) at which to read `train` again for the pretrained net `start`.

    It has the images' proportions, so that little is margin and nothing is cut off, and the area
    that the net was trained on. Up to 1,000 images can afford more detail, if their files have it:
    up to 288x288 for 224x224.
    """
    area = native = math.prod(start.input_shape[:2])
    if len(train) <= _MOST_IMAGES_IN_DETAIL:
        own = math.prod(train.original_size or train.image_shape[:2])
        area = np.clip(own, native, native * _MORE_DETAIL**2)
    factor = math.sqrt(area / math.prod(train.image_shape[:2]))
    factor = min(factor, limits.MAX_INPUT_SIZE / max(train.image_shape[:2]))
    height, width = (max(1, round(size * factor / _GRID)) * _GRID for size in train.image_shape[:2])
    return height, width


def _is_line_art(train: Dataset) -> bool:
    """Whether the usual image has no colour, and is mostly white, or black with white strokes.

    Micrographs and scans are often mostly black too, but what they show is grey.
    """
    rows = np.sort(splits.spread(train.labels, _IMAGES_SURVEYED))
    pixels = np.asarray(train.images[rows], np.float32) / train.peak
    white, black = (pixels > 0.98).mean((1, 2, 3)), (pixels < 0.02).mean((1, 2, 3))
    is_ink = (pixels > 0.9).mean((1, 2, 3)) > _WHITE_SHARE_OF_STROKES * (1 - black)
    blank = np.maximum(white, black * is_ink)
    colour = np.ptp(pixels, axis=3).mean((1, 2))
    return bool(np.median(blank) > _BLANK_SHARE and np.median(colour) < 0.01)
