"""Pooling as window reductions, which become ONNX's own operators.

The pools of `deepconv.ops` are shifted slices, which are fast in XLA and slow elsewhere.
"""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import lax

from deepconv import nets

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True, kw_only=True)
class _WindowReduction(nets.Pool):
    """What `original` computes at test time, on NHWC arrays."""

    original: nets.Pool

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        if isinstance(self.original, nets.MaxPool):
            return self._reduce(x, -jnp.inf, lax.max)
        if isinstance(self.original, nets.AveragePool):
            return self._reduce(x) / self._reduce(jnp.ones((1, *x.shape[1:3], 1)))
        x = jnp.maximum(x, 0)
        total = self._reduce(x)
        return self._reduce(x * x) / jnp.where(total > 0, total, 1)

    def _reduce(self, x: jax.Array, start: float = 0.0, join: Any = lax.add) -> jax.Array:
        sizes = zip(x.shape[1:3], self.output_shape(x.shape[1:])[:2], strict=True)
        ends = [(0, max(0, (new - 1) * self.step + self.window - old)) for old, new in sizes]
        window, step = (1, self.window, self.window, 1), (1, self.step, self.step, 1)
        return lax.reduce_window(x, start, join, window, step, [(0, 0), *ends, (0, 0)])

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return self.original.nonnegative(input_nonnegative)

    def __str__(self) -> str:
        return str(self.original)


class _ReducingSubsample(nets.Subsample):
    @property
    def pool(self) -> nets.Layer:
        return _reducing(super().pool, ())


def with_window_reductions(net: nets.Net) -> nets.Net:
    """A net with the same variables and results, whose pools are window reductions."""
    return net.map_layers(_reducing)


def _reducing(layer: nets.Layer, _: nets.Shape) -> nets.Layer:
    if isinstance(layer, nets.Pool):
        return _WindowReduction(layer.window, layer.stride, original=layer)
    return _ReducingSubsample(layer.window) if isinstance(layer, nets.Subsample) else layer
