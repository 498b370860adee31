"""Fully convolutional nets: which tiles give the same logits as a whole image would.

Such a net pads its layers with zeros, which reach a known distance into its output. A tile with
that margin, which starts on the grid of the net's coarsest level, has no seam.
"""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

import jax

from deepconv.nets import sequence
from deepconv.nets.layer import Layer, Shape, is_built_in, spell_shape
from deepconv.nets.layers.activations import Activation, Dropout, Scale
from deepconv.nets.layers.concatenate import Concatenate
from deepconv.nets.layers.fitted import Standardize
from deepconv.nets.layers.maxout import Maxout
from deepconv.nets.layers.normalization import BatchNorm, LayerNorm, LayerScale, ResponseNorm
from deepconv.nets.layers.pooling import PaddedPool
from deepconv.nets.layers.residual import Residual
from deepconv.nets.layers.upsampling import Upsample
from deepconv.nets.layers.weighted import Conv
from deepconv.nets.net import Net

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope

PIXELWISE = (
    Activation,
    Maxout,
    Scale,
    Dropout,
    BatchNorm,
    LayerNorm,
    LayerScale,
    ResponseNorm,
    Standardize,
)
"""The layers that read one pixel, and treat all pixels alike."""


class Reach(NamedTuple):
    """How a run of layers depends on where its input was cut.

    Attributes:
        margin: How many of its output's pixels, from each edge, feel the padding.
        step: The input pixels to each of those.
        multiple: What the input's size and position must be multiples of.
    """

    margin: int = 0
    step: Fraction = Fraction(1)
    multiple: int = 1


def is_fully_convolutional(net: Net, shape: Shape | None = None) -> bool:
    """Whether `net` gives an image of logits, and not one set for its whole input.

    The `shape` of that input is by default the one that its notation starts with.
    """
    shape = shape or net.input_shape
    return shape is not None and len(net.output_shape(shape)) == 3


def reach(net: Net, shape: Shape) -> Reach:
    """That of a net whose output has the height and width of its input of `shape`.

    Raises:
        ValueError: Naming the first layer that would leave seams between tiles.

    Example:
        >>> from deepconv.nets import parse
        >>> found = reach(parse("4C3p1-R(MP2-4C3p1-UP2)-2C1"), (8, 8, 1))
        >>> found.margin, found.multiple
        (4, 2)
    """
    if (output := net.output_shape(shape))[:2] != tuple(shape[:2]):
        raise ValueError(
            f"{net} cannot be scanned: it makes {spell_shape(output)} of {spell_shape(shape)}. End"
            " it with one output per class, as in 2N, or keep the input's height and width"
        )
    return _through(net.require_layers("be scanned").layers, shape, Reach())


def unknown(layer: Layer) -> str | None:
    """Why no scanner can know what `layer` does to a pixel, if none can."""
    if layer.samples_at_test:
        return "it samples afresh for each window"
    if not (is_built_in(layer) or isinstance(layer, Activation)):
        return f"{type(layer).__name__} is a layer of your own, which may read the whole window"
    return None


def _through(layers: Sequence[Layer], shape: Shape, found: Reach) -> Reach:
    for stage in sequence.stages(layers, shape):
        found = _after(stage, found)
    return found


def _after(stage: sequence.Stage, before: Reach) -> Reach:
    layer, shape, output = stage
    margin, step, multiple = before

    def refusal(reason: str) -> ValueError:
        return ValueError(f"the layer {layer} cannot be scanned exactly: {reason}")

    if reason := unknown(layer):
        raise refusal(reason)
    if isinstance(layer, PIXELWISE):
        return before
    if isinstance(layer, Residual | Concatenate):
        paths = (layer.layers, layer.shortcut) if isinstance(layer, Residual) else layer.branches
        margins, steps, multiples = zip(*(_through(p, shape, before) for p in paths), strict=True)
        return Reach(max(margins), steps[0], math.lcm(*multiples))
    if isinstance(layer, Upsample):
        factor = layer.factor
        return Reach(margin * factor + layer.bilinear * (factor // 2), step / factor, multiple)
    if not isinstance(layer, Conv | PaddedPool):
        raise refusal("what it does to a pixel depends on the tile around it")
    size, stride = (
        (layer.size, layer.stride) if isinstance(layer, Conv) else (layer.window, layer.step)
    )
    if (output[0] * stride, output[1] * stride) != shape[:2]:
        raise refusal(
            f"it makes {spell_shape(output)} of {spell_shape(shape)}. Pad it so that it keeps the"
            " size, or divides it by its stride"
        )
    overhang = max(layer.padding, size - stride - layer.padding)
    step *= stride
    return Reach(math.ceil((margin + overhang) / stride), step, math.lcm(multiple, step.numerator))


@dataclasses.dataclass(frozen=True)
class Trim(Layer):
    """Cuts a margin off every side."""

    margin: int

    may_be_zero = ("margin",)

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        margin = self.margin
        return x[:, margin : x.shape[1] - margin, margin : x.shape[2] - margin]

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0] - 2 * self.margin, shape[1] - 2 * self.margin, shape[2])
