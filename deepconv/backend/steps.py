"""The kinds of operation that a backend can run. `deepconv.ops` says what each computes.

A step is a frozen value. Calling it gives its plain definition, and its other methods give the same
arithmetic one number at a time, for a kernel to trace.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Step:
    """Base class.

    Attributes:
        affine: Whether the gradient can be found without the input.
        increasing: Whether a larger input never gives a smaller output at the same pixel, so that
            the step can wait until after max pooling.
        idempotent: Whether the output can stand in for the input when the gradient is found.
    """

    affine: ClassVar[bool] = False
    increasing: ClassVar[bool] = False
    idempotent: ClassVar[bool] = False

    def __call__(self, x: jax.Array, /, *parameters: jax.Array) -> jax.Array:
        """The plain definition."""
        raise NotImplementedError

    def output_shape(self, shape: Shape, /, *parameters: Shape) -> Shape:
        return shape

    @property
    def traceable(self) -> bool:
        """Whether a kernel can trace the step with these settings."""
        return True


@dataclasses.dataclass(frozen=True)
class Convolution(Step):
    """Its parameter is a kernel of (height, width, input channels of a group, output channels)."""

    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1

    def output_shape(self, shape: Shape, /, *parameters: Shape) -> Shape:
        (kernel,) = parameters
        height, width = (
            (size + 2 * self.padding - (taps - 1) * self.dilation - 1) // self.stride + 1
            for size, taps in zip(shape[1:3], kernel[:2], strict=True)
        )
        return shape[0], height, width, kernel[3]


@dataclasses.dataclass(frozen=True)
class Product(Step):
    """The last axis times a matrix, or a stack of matrices times another."""

    def output_shape(self, shape: Shape, /, *parameters: Shape) -> Shape:
        return (*shape[:-1], parameters[0][-1])


@dataclasses.dataclass(frozen=True)
class MaskedProduct(Step):
    """(groups, 32, inputs) float32 times a kernel, of which each example sees only some weights.

    Its parameters are the kernel and, for each group, a row of words that `words` takes.
    """

    group: ClassVar[int] = 32

    def words(self, position: jax.Array, seeds: Sequence[jax.Array]) -> jax.Array:
        """For the weight at `position` in the kernel, a bit for each example of a group."""
        raise NotImplementedError

    def output_shape(self, shape: Shape, /, *parameters: Shape) -> Shape:
        return (*shape[:-1], parameters[0][-1])


@dataclasses.dataclass(frozen=True)
class Elementwise(Step):
    """A function of each value by itself, and of parameters with one value for each channel.

    Attributes:
        rectifies: Whether it is max(x, 0).
        lengthy: Whether it is a long chain of arithmetic with no parameters, so that a kernel
            gains from working on several vectors side by side.
    """

    rectifies: ClassVar[bool] = False
    lengthy: ClassVar[bool] = False

    def function(self, x: jax.Array, /, *parameters: jax.Array) -> jax.Array:
        raise NotImplementedError

    def __call__(self, x: jax.Array, /, *parameters: jax.Array) -> jax.Array:
        # Keeping only the inputs for the gradient spares several float32 arrays.
        plain = self._plain if self.affine else jax.checkpoint(self._plain, prevent_cse=False)
        return plain(x, *parameters)

    def _plain(self, x: jax.Array, *parameters: jax.Array) -> jax.Array:
        spread = (jnp.broadcast_to(parameter, x.shape) for parameter in parameters)
        return self.function(widened(x), *spread).astype(x.dtype)


@dataclasses.dataclass(frozen=True)
class ChannelWindow(Step):
    """A function of each value, and of the sum of squares over the channels around it."""

    before: int
    after: int

    def function(self, x: jax.Array, squares: jax.Array) -> jax.Array:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class ChannelMoments(Step):
    """Centres the channels of each pixel, and multiplies them by a function of their variance."""

    def factor(self, variance: jax.Array) -> jax.Array:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class ChannelChoice(Step):
    """Cuts the channels into `pieces` equal runs, and keeps one value from each place in them."""

    pieces: int

    def function(self, pieces: Sequence[jax.Array]) -> jax.Array:
        raise NotImplementedError

    def output_shape(self, shape: Shape, /, *parameters: Shape) -> Shape:
        return (*shape[:-1], shape[-1] // self.pieces)


@dataclasses.dataclass(frozen=True)
class Pooling(Step):
    """A function of the cells of each square window. The last windows may overhang the image.

    A pool that samples has one parameter: for each example, the two words that `uniform` takes.

    Attributes:
        outside: What a cell beyond the image holds.
        picks: Whether it has `pick`, which keeps one cell, in place of `mix`.
        largest: Whether it keeps the largest cell.
        rectifies: Whether it counts negative cells as 0.
    """

    window: int
    stride: int

    outside: ClassVar[float] = 0.0
    picks: ClassVar[bool] = False
    largest: ClassVar[bool] = False
    rectifies: ClassVar[bool] = False

    def pick(
        self, cells: Sequence[jax.Array], /, *uniform: Any
    ) -> tuple[jax.Array, list[jax.Array]]:
        """The value, and a test for each cell. The gradient goes to the first that passes."""
        raise NotImplementedError

    def choose(self, cells: Sequence[jax.Array], /, *uniform: Any) -> tuple[jax.Array, jax.Array]:
        """The picked value and its cell's number, which is one past the last if no cell passes."""
        value, hits = self.pick(cells, *uniform)
        *places, nowhere = np.arange(len(hits) + 1, dtype=np.int32)
        return value, first_hit(hits, places, nowhere)

    def mix(self, cells: Sequence[jax.Array], area: jax.Array) -> jax.Array:
        """The value, where `area` of the cells lie inside the image."""
        raise NotImplementedError

    def uniform(self, counter: jax.Array, salt: jax.Array) -> jax.Array:
        """The random number of one output: its example's counter plus its place in the example."""
        raise NotImplementedError

    def cells(self, x: jax.Array, outside: float) -> list[jax.Array]:
        """For each cell of a window, row by row, what all the windows hold there."""
        raise NotImplementedError

    def areas(self, shape: Shape) -> Any:
        """The `area` of all the windows over images of `shape`."""
        raise NotImplementedError

    def uniforms(self, shape: Shape, *seeds: jax.Array) -> list[jax.Array]:
        """The `uniform` of all the windows, if the pool samples."""
        raise NotImplementedError

    def output_shape(self, shape: Shape, /, *parameters: Shape) -> Shape:
        height, width = (pooled_size(size, self.window, self.stride) for size in shape[1:3])
        return shape[0], height, width, shape[3]


def pooled_size(side: int, window: int, stride: int) -> int:
    """How many windows cover `side` cells. The last may overhang, but none lies wholly outside.

    Example:
        >>> pooled_size(32, 3, 2), pooled_size(6, 2, 3)
        (16, 2)
    """
    return min(max(0, -((window - side) // stride)), (side - 1) // stride) + 1


def first_hit(hits: Sequence[jax.Array], options: Sequence[Any], otherwise: Any) -> jax.Array:
    """The option of the first hit. Unlike `jnp.select` it stacks nothing, so it stays one loop."""
    for hit, option in zip(hits[::-1], options[::-1], strict=True):
        otherwise = jnp.where(hit, option, otherwise)
    return otherwise


def widened(x: jax.Array) -> jax.Array:
    """`x` in float32, unless it is wider already."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def channel_sums(x: jax.Array) -> jax.Array:
    """(batch, 2, channels): each example's sum of values and sum of squares."""
    x, axes = widened(x), tuple(range(1, x.ndim - 1))
    return jnp.stack([x.sum(axes), (x * x).sum(axes)], 1)
