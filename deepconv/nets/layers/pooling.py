"""Pooling layers."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import jax

from deepconv import ops
from deepconv.nets.layer import Layer, Shape, require_maps

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class Pool(Layer):
    """Base class of the pools over windows. Output sizes round up.

    Attributes:
        window: The window's side.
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
        height, width, maps = require_maps(shape)
        if min(height, width) < self.window:
            raise ValueError(f"its {self.window}x{self.window} window is larger than the maps")
        return (*(ops.pooled_size(side, self.window, self.step) for side in (height, width)), maps)

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return input_nonnegative


class MaxPool(Pool):
    """`MP2`: the largest value of each 2x2 window."""

    spelling = "MP{window}"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return ops.max_pool(x, **self.geometry(scope))


class AveragePool(Pool):
    """`AP2`: the mean of each window."""

    spelling = "AP{window}"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return ops.average_pool(x, **self.geometry(scope))


class WeightedPool(Pool):
    """`WP3s2`: each value weighted by its share of the window's sum."""

    spelling = "WP{window}"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return ops.weighted_pool(x, **self.geometry(scope))

    def nonnegative(self, input_nonnegative: bool) -> bool:
        if not input_nonnegative:
            raise ValueError(
                f"{self} reads activations as probabilities, but those before it can be negative;"
                f" write RELU before it, as in 64C5-RELU-{self}"
            )
        return True


class StochasticPool(WeightedPool):
    """`SP3s2`: draws a value from each window in training, and weights them at test time."""

    spelling = "SP{window}"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        if scope.train or self.samples_at_test:
            return ops.stochastic_pool(scope.key(), x, **self.geometry(scope))
        return super().__call__(x, scope)


class DrawnPool(StochasticPool):
    """`DP3s2`: stochastic pooling that draws at test time too."""

    spelling = "DP{window}"
    fusible = True
    samples_at_test = True


TEST_POOLS: dict[str, type[Pool]] = {
    "max": MaxPool,
    "average": AveragePool,
    "weighted": WeightedPool,
    "stochastic": DrawnPool,
}
"""The pools that can be swapped in at test time, by name."""


@dataclasses.dataclass(frozen=True)
class GlobalPool(Layer):
    """Base class of the pools that reduce each map to one number."""

    def output_shape(self, shape: Shape) -> Shape:
        return (require_maps(shape)[2],)

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return input_nonnegative


class GlobalMaxPool(GlobalPool):
    """`GMP`: the largest value of each map."""

    spelling = "GMP"

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return x.max((1, 2))


class GlobalAveragePool(GlobalPool):
    """`GAP`: the mean of each map."""

    spelling = "GAP"

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return x.mean((1, 2))
