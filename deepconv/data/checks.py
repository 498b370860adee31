"""Checks the arrays that a `Dataset` is given, and says how to mend them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deepconv.data import lazy, limits
from deepconv.data.lazy import LazyImages

_MOST_CHANNELS_OF_A_PHOTO = 4


def checked_images(images: Any) -> np.ndarray | LazyImages:
    """Returns raw images, (count, height, width, channels); `LazyImages` are not read."""
    if not isinstance(images, lazy.OnDemand):
        images = lazy.External(images) if _is_read_on_demand(images) else np.asanyarray(images)
    if images.dtype not in (np.uint8, np.uint16):
        raise TypeError(
            f"images must be uint8 or uint16, not {images.dtype}. For values from 0 to 1, use "
            "(images * 255).round().astype('uint8'); from 0 to 255, images.astype('uint8')."
        )
    if len(images.shape) != 4:
        raise ValueError(
            f"images must have shape (count, height, width, channels), not {images.shape}. "
            "For grey images, use images[..., None]."
        )
    if 0 in images.shape:
        raise ValueError(f"images has shape {images.shape}; a data set needs at least one image.")
    _, height, width, channels = images.shape
    if height <= _MOST_CHANNELS_OF_A_PHOTO < min(width, channels):
        raise ValueError(
            f"images has shape {images.shape}, which looks like channels first. Use "
            "images.transpose(0, 2, 3, 1) to get (count, height, width, channels)."
        )
    return images


def checked_labels(
    given: ArrayLike, names: Sequence[str] | None, shape: tuple[int, ...]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns int32 labels or masks for images of `shape`, and the names of the classes."""
    labels = np.asarray(given)
    if labels.dtype.kind not in "iub":
        raise TypeError(
            f"labels must be integers, not {labels.dtype}. For names, use "
            "classes, labels = np.unique(names, return_inverse=True)."
        )
    if labels.shape not in (shape[:1], shape[:3]):
        raise ValueError(
            f"labels must have shape {shape[:1]}, or {shape[:3]} for masks, not {labels.shape}. "
            "For one-hot rows, use labels.argmax(1); for a column, labels.ravel()."
        )
    count = max(0, int(labels.max())) + 1 if names is None else len(names)
    limits.check_class_count(count)
    lowest = 0 if labels.ndim == 1 else -1
    if labels.min() < lowest or labels.max() >= count:
        where = np.argwhere((labels < lowest) | (labels >= count))[0]
        raise ValueError(
            f"labels[{', '.join(map(str, where))}] is {labels[tuple(where)]}, but with {count:,} "
            f"classes a label must lie from {lowest} to {count - 1}. Correct or remove it."
        )
    classes = tuple(map(str, range(count) if names is None else names))
    if repeated := [name for name, times in Counter(classes).items() if times > 1]:
        raise ValueError(f"classes repeats {repeated[0]!r}; give each class its own name.")
    return labels.astype(np.int32, copy=False), classes


def checked_groups(given: ArrayLike | None, count: int) -> np.ndarray | None:
    """Returns a group for each of `count` images."""
    if given is None:
        return None
    groups = np.asarray(given)
    if groups.shape != (count,):
        raise ValueError(
            f"groups has shape {groups.shape}; give one value for each of the {count:,} images."
        )
    return groups


def checked_instances(given: ArrayLike | None, labels: np.ndarray) -> np.ndarray | None:
    """Returns int32 object numbers that agree with the masks."""
    if given is None:
        return None
    instances = np.asarray(given)
    fits = instances.dtype.kind in "iu" and instances.shape == labels.shape and labels.ndim == 3
    if not fits or instances.min() < 0 or ((instances > 0) != (labels > 0)).any():
        raise ValueError(
            "instances must be whole numbers of the masks' shape, above 0 exactly where the labels "
            "are. For one class, use labels=instances > 0."
        )
    return instances.astype(np.int32, copy=False)


def _is_read_on_demand(images: Any) -> bool:
    """Whatever converts to an array, as an HDF5 data set does, is read whole if it is small."""
    if isinstance(images, np.ndarray) or not isinstance(images, LazyImages):
        return False
    if not hasattr(images, "__array__"):
        return True
    is_numpy = isinstance(images.dtype, np.dtype)
    return is_numpy and math.prod(images.shape) * images.dtype.itemsize > limits.MEMORY_BUDGET
