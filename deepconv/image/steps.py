"""Preprocessing steps, and running them on a batch or on a whole data set."""

import abc
import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import compilation
from deepconv.image.checks import check_axes, check_batch
from deepconv.settings import Registered, is_built_in

# Values in one chunk of a data set: few enough for a CPU's cache, enough to occupy a GPU briefly.
_CHUNK_VALUES = 2**19
_CHUNK_IMAGES = 512  # histograms take the same room however small the image


@dataclasses.dataclass(frozen=True)
class Step(Registered, abc.ABC):
    """A fixed, pure function of each image, independent of the rest of the batch.

    A subclass is a frozen dataclass of plain values that defines `apply`.
    """

    exports = True
    """Whether a model with this step can be exported to ONNX."""

    def __call__(self, images: jax.Array) -> jax.Array:
        """Transforms a float batch, (count, height, width, channels), into a float32 one."""
        check_batch(images)
        # A kept trace would outlive an edit of `apply`.
        if isinstance(images, jax.core.Tracer) or not is_built_in(type(self)):
            return self.apply(jnp.asarray(images, jnp.float32))
        return _apply(self, images)

    @abc.abstractmethod
    def apply(self, images: jax.Array) -> jax.Array:
        """Transforms a float32 batch that has been checked."""


@jax.jit(static_argnums=0)
def _apply(step: Step, images: jax.Array) -> jax.Array:
    return step.apply(images.astype(jnp.float32))


def to_float(images: jax.Array | np.ndarray, peak: float = 255) -> jax.Array:
    """Scales raw images to float32 in [0, 1].

    Args:
        images: uint8 or uint16, of any shape.
        peak: The raw value that becomes 1. Brighter pixels saturate.

    Example:
        >>> to_float(np.array([0, 1000, 4000], np.uint16), 4000).tolist()
        [0.0, 0.25, 1.0]
    """
    if images.dtype not in (np.uint8, np.uint16):
        raise TypeError(
            f"raw images must be uint8 or uint16, got {images.dtype}; "
            "for floats in [0, 1], pass (255 * images).round().astype('uint8')"
        )
    if isinstance(peak, int | float) and not peak > 0:
        raise ValueError(f"peak must be above 0, got {peak!r}; 8-bit images have 255")
    return jnp.minimum(jnp.asarray(images).astype(jnp.float32) / peak, 1)


def preprocess(steps: Sequence[Step], images: jax.Array) -> jax.Array:
    """Applies steps, in order, to a float batch of shape (count, height, width, channels)."""
    for step in steps:
        if not isinstance(step, Step):
            raise TypeError(f"steps must be values such as Histeq() or Pad(29), got {step!r}")
        images = step(images)
    return images


def preprocess_all(steps: Sequence[Step], images: np.ndarray, *, peak: float = 255) -> np.ndarray:
    """Scales and preprocesses any number of raw images, chunk by chunk, on the default device.

    It compiles once, and needs a fixed amount of memory beside its input and its result.

    Args:
        steps: Applied in order.
        images: uint8 or uint16, (count, height, width, channels). It may be a memory map.
        peak: The raw value that stands for 1.

    Returns:
        A float32 NumPy array, (count, new height, new width, new channels).
    """
    check_axes(images)
    steps, shape = tuple(steps), images.shape[1:]
    one_image = jax.ShapeDtypeStruct((1, *shape), images.dtype)
    from_raw = compilation.jit(_from_raw, steps, peak)
    new_shape = from_raw.eval_shape(one_image).shape[1:]
    fit = _CHUNK_VALUES // max(math.prod(shape), math.prod(new_shape))
    size = max(1, min(len(images), fit, _CHUNK_IMAGES))
    result = np.empty((len(images), *new_shape), np.float32)
    # The last chunk overlaps the one before it, so that all have one shape.
    starts = [min(start, len(images) - size) for start in range(0, len(images), size)]
    run = compilation.compiled(from_raw, images[:size]) if starts else from_raw
    chunks = (run(images[start : start + size]) for start in starts)
    ahead = next(chunks, None)
    for start in starts:
        chunk, ahead = ahead, next(chunks, None)  # computed while this one is copied
        result[start : start + size] = chunk
    return result


def _from_raw(steps: tuple[Step, ...], peak: float, images: jax.Array) -> jax.Array:
    return preprocess(steps, to_float(images, peak))
