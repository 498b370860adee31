"""Pooling layers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.backend import fusion
from deepconv.nets.layer import Layer, Shape, require_image

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class Pool(Layer):
    """Base class of the pools over windows. Output sizes round up.

    Attributes:
        window: The window's height and width.
        stride: `s2`; without it, windows do not overlap.
    """

    window: int
    stride: int | None = None

    options: ClassVar = {"s": "stride"}
    name = "pool"

    @property
    def step(self) -> int:
        """The distance between windows."""
        return self.stride or self.window

    def geometry(self, scope: "Scope") -> dict[str, Any]:
        """The keyword arguments that every pooling operation takes."""
        return {"window": self.window, "stride": self.step}

    def output_shape(self, shape: Shape) -> Shape:
        height, width, channels = require_image(shape)
        if min(height, width) < self.window:
            raise ValueError(f"its {self.window}x{self.window} window is larger than the input")
        sizes = (ops.pooled_size(size, self.window, self.step) for size in (height, width))
        return (*sizes, channels)

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return input_nonnegative


@dataclasses.dataclass(frozen=True)
class PaddedPool(Pool):
    """Base class of the built-in pools, whose windows may start outside the image.

    Attributes:
        padding: `p1`: cells on every side that count for nothing. With any, output sizes round
            down, as a convolution's do.
    """

    padding: int = dataclasses.field(default=0, kw_only=True)

    options: ClassVar = {"s": "stride", "p": "padding"}
    may_be_zero = ("padding",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if 2 * self.padding > self.window:
            raise ValueError(f"{self}: padding must be at most half of the window")

    def output_shape(self, shape: Shape) -> Shape:
        if not self.padding:
            return super().output_shape(shape)
        height, width, channels = require_image(shape)
        spans = (size + 2 * self.padding - self.window for size in (height, width))
        return (*(span // self.step + 1 for span in spans), channels)

    def margins(self, shape: Shape) -> list[tuple[int, int]]:
        """How far the windows reach before and after the rows, and the columns, of `shape`."""
        return [
            (self.padding, max(0, (count - 1) * self.step + self.window - self.padding - size))
            for size, count in zip(shape[:2], self.output_shape(shape), strict=False)
        ]

    def pooled(self, pool: Callable[..., jax.Array], x: Any, fill: float, scope: "Scope") -> Any:
        """The operation `pool` on `x`, whose padding holds `fill`."""
        if not self.padding:
            return pool(x, **self.geometry(scope))
        x = fusion.computed(x)
        height, width, _ = self.output_shape(x.shape[1:])
        padded = jnp.pad(x, [(0, 0), *self.margins(x.shape[1:]), (0, 0)], constant_values=fill)
        return pool(padded, **self.geometry(scope))[:, :height, :width]


class MaxPool(PaddedPool):
    """`MP2`: the largest value of each 2x2 window."""

    spelling = "MP{window}"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return self.pooled(ops.max_pool, x, -jnp.inf, scope)


class AveragePool(PaddedPool):
    """`AP2`: the mean of each window."""

    spelling = "AP{window}"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        mean = self.pooled(ops.average_pool, x, 0, scope)
        if not self.padding:
            return mean
        inside = self.pooled(
            ops.average_pool, jnp.ones((1, *x.shape[1:3], 1), jnp.float32), 0, scope
        )
        return (mean / inside).astype(mean.dtype)


class WeightedPool(PaddedPool):
    """`WP3s2`: each value weighted by its share of the window's sum."""

    spelling = "WP{window}"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return self.pooled(ops.weighted_pool, x, 0, scope)

    def nonnegative(self, input_nonnegative: bool) -> bool:
        if not input_nonnegative:
            raise ValueError(
                f"{self} reads activations as probabilities, but those before it can be negative;"
                f" write RELU before it, as in 64C5-RELU-{self}"
            )
        return True


class StochasticPool(WeightedPool):
    """`SP3s2`: samples a value from each window in training, and weights them at test time."""

    spelling = "SP{window}"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        if scope.train or self.samples_at_test:
            return self.pooled(functools.partial(ops.stochastic_pool, scope.key()), x, 0, scope)
        return super().__call__(x, scope)


class DrawnPool(StochasticPool):
    """`DP3s2`: stochastic pooling that samples at test time too."""

    spelling = "DP{window}"
    fusible = True
    samples_at_test = True


TEST_POOLS: dict[str, type[PaddedPool]] = {
    "max": MaxPool,
    "average": AveragePool,
    "weighted": WeightedPool,
    "stochastic": DrawnPool,
}
"""The pools that can be swapped in at test time, by name."""


@dataclasses.dataclass(frozen=True)
class GlobalPool(Layer):
    """Base class of the pools that reduce each channel to one number."""

    def output_shape(self, shape: Shape) -> Shape:
        return (require_image(shape)[2],)

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return input_nonnegative


class GlobalMaxPool(GlobalPool):
    """`GMP`: the largest value of each channel."""

    spelling = "GMP"

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return x.max((1, 2))


class GlobalAveragePool(GlobalPool):
    """`GAP`: the mean of each channel."""

    spelling = "GAP"

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return x.mean((1, 2))
