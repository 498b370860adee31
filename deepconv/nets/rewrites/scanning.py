"""Rewrites a window classifier into a net that classifies every window of an image at once.

A pool of stride 2 keeps one of four offsets. The rewritten net keeps all four, as separate small
images called fragments, and carries them along the batch axis, so that every later layer runs as it
is. At the end they are interleaved into one image (Giusti et al., 2013, "Fast image scanning with
deep max-pooling convolutional neural networks").
"""

import dataclasses
import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.nets import sequence
from deepconv.nets.layer import Layer, Shape
from deepconv.nets.layers.fitted import Whiten
from deepconv.nets.layers.pooling import GlobalMaxPool, GlobalPool, PaddedPool, Pool
from deepconv.nets.layers.residual import Residual
from deepconv.nets.layers.weighted import Conv, Dense
from deepconv.nets.net import Net
from deepconv.nets.network import Network
from deepconv.nets.rewrites import convolutional

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


class Scanner(NamedTuple):
    """A net from images to the logits at each pixel, with the window classifier's variables.

    Attributes:
        net: For `n` windows along an axis, it takes `(n - 1) * stride + window` pixels.
        stride: The distance between the windows that are classified.
        multiple: What `n` must be a multiple of.
        margin: For a fully convolutional net, which has no window: it takes `n + 2 * margin`.
    """

    net: Network
    stride: int
    multiple: int
    margin: int | None = None


def scanner(net: Net, window: Shape, *, stride: int = 1) -> Scanner:
    """Rewrites `net`, which classifies images of the shape `window`.

    A fully convolutional net stays as it is, but for the margin that is cut off its output.

    Args:
        net: The classifier.
        window: (height, width, channels).
        stride: The most pixels between classified windows. The first pools and strides, up to this
            product, stay as they are.

    Raises:
        ValueError: Naming the first layer that would not give exactly the windows' logits.

    Example:
        >>> from deepconv.nets import parse
        >>> scanner(parse("4C4-MP2-2N"), (9, 9, 1)).net.output_shape((28, 28, 1))
        (20, 20, 2)
    """
    network = net.require_layers("be scanned")
    if convolutional.is_fully_convolutional(net, window):
        margin, _, multiple = convolutional.reach(net, window)
        margin += -margin % multiple
        return Scanner(Network((*network.layers, convolutional.Trim(margin))), 1, multiple, margin)
    for number, (layer, shape, _) in enumerate(network.stages(window), 1):
        if reason := _obstacle(layer, shape):
            raise ValueError(f"layer {number}, {layer}, cannot be scanned exactly: {reason}")
    layers: list[Layer] = []
    splits: list[int] = []
    kept = 1
    for layer in sequence.map_layers(net.steps, _sliding, window):
        step = layer.step if isinstance(layer, Pool) else getattr(layer, "stride", 1)
        if step == 1 or (not splits and kept * step <= stride):
            layers.append(layer)
            kept *= step
        else:
            layers += [dataclasses.replace(layer, stride=1), Fragment(step)]  # type: ignore[call-arg]
            splits.append(step)
    layers += map(Interleave, reversed(splits))
    return Scanner(Network(tuple(layers)), kept, math.prod(splits))


def _obstacle(layer: Layer, shape: Shape) -> str | None:
    """Why `layer` treats a pixel differently according to its place in the window, if it does."""
    if reason := convolutional.unknown(layer):
        return reason
    if isinstance(layer, Conv | PaddedPool) and layer.padding:
        return "it pads each window with zeros; use no padding"
    if isinstance(layer, Pool):
        for size, count in zip(shape[:2], layer.output_shape(shape), strict=False):
            if (needed := (count - 1) * layer.step + layer.window) > size:
                return (
                    f"its last window overhangs an input of size {size}; change a kernel or the"
                    f" image size so that this input has size {needed}"
                )
        return None
    if isinstance(layer, Residual):
        if layer.shortcut:
            return "only a block that adds its own input can be; leave out its shortcut"
        for inner in layer.layers:
            if reason := _obstacle(inner, shape):
                return f"in it, {inner}: {reason}"
            shape = inner.output_shape(shape)
        return None
    if isinstance(layer, (Conv, Dense, GlobalPool, Whiten, *convolutional.PIXELWISE)):
        return None
    return "what it does to a pixel depends on the window around it"


def _sliding(layer: Layer, shape: Shape) -> Layer:
    """A layer that reads a whole window, as one that slides over the image."""
    extent = (shape[0], shape[1]) if len(shape) == 3 else (1, 1)
    if isinstance(layer, Dense):
        return SlidingDense(layer.units, extent)
    if isinstance(layer, GlobalPool):
        return SlidingPool(isinstance(layer, GlobalMaxPool), extent)
    return layer


@dataclasses.dataclass(frozen=True)
class SlidingDense(Layer):
    """A dense layer as the convolution whose kernel covers `extent`."""

    units: int
    extent: tuple[int, int]

    name = Dense.name
    fusible = True
    wants_activation = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        inputs = math.prod(self.extent) * x.shape[-1]
        kernel = scope.kernel((inputs, self.units), fan_in=inputs)
        if self.extent == (1, 1):
            return scope.add_bias(ops.dense(x, kernel))
        kernel = kernel.reshape(*self.extent, -1, self.units)
        return scope.add_bias(ops.convolve(x, kernel))

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0] - self.extent[0] + 1, shape[1] - self.extent[1] + 1, self.units)


@dataclasses.dataclass(frozen=True)
class SlidingPool(Layer):
    """A global pool as the largest value, or the mean, of `extent` at every position."""

    largest: bool
    extent: tuple[int, int]

    may_be_zero = ("largest",)

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        for axis, size in zip((1, 2), self.extent, strict=True):
            count = x.shape[axis] - size + 1
            cells = jnp.stack([jax.lax.slice_in_dim(x, i, i + count, 1, axis) for i in range(size)])
            x = cells.max(0) if self.largest else cells.mean(0)
        return x

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0] - self.extent[0] + 1, shape[1] - self.extent[1] + 1, shape[2])


# The offsets come after the batch axis, so that a batch that is split over devices stays in place.


@dataclasses.dataclass(frozen=True)
class Fragment(Layer):
    """Makes each image into `step` x `step` images, one for each offset."""

    step: int

    name = "fragment"  # so that the layers after it keep their numbers

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        step, channels = self.step, x.shape[-1]
        rows, columns = x.shape[1] // step, x.shape[2] // step
        x = x[:, : rows * step, : columns * step].reshape(-1, rows, step, columns, step, channels)
        return x.transpose(0, 2, 4, 1, 3, 5).reshape(-1, rows, columns, channels)

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0] // self.step, shape[1] // self.step, shape[2])

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return input_nonnegative


@dataclasses.dataclass(frozen=True)
class Interleave(Layer):
    """The inverse of `Fragment`."""

    step: int

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        step, channels = self.step, x.shape[-1]
        rows, columns = x.shape[1:3]
        x = x.reshape(-1, step, step, rows, columns, channels).transpose(0, 3, 1, 4, 2, 5)
        return x.reshape(-1, rows * step, columns * step, channels)

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0] * self.step, shape[1] * self.step, shape[2])
