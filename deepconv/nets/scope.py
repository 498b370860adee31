"""What a layer sees while it runs. Importing this imports Flax, which is slow."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from deepconv.backend import fusion
from deepconv.ops.affine import add_bias

Shape = tuple[int, ...]


def _initial_value(name: str, start: Callable[[], jax.Array]) -> jax.Array:
    if not callable(start):
        raise TypeError(
            f"the initial value of {name!r} must come from a function of no arguments, such as"
            " `lambda: jax.random.normal(scope.key(), shape)`"
        )
    value = start()
    # Under `jax_enable_x64`, `jnp.zeros` is float64, but a model must load in either mode.
    return value.astype(jnp.float32) if getattr(value, "dtype", None) == np.float64 else value


class Scope(nn.Module):
    """What a layer sees while it runs: its own variables, random keys and the mode.

    It is a Linen module. Random layers use the stream "dropout", and running statistics the
    collection "state".

    Attributes:
        train: Whether this is a training step.
        initializer: What gives new kernels their initial values.
        weights: 1 for each real example of the batch and 0 for padding; None if all are real.
        axis_name: That of a `pmap` or `shard_map` over whose devices the batch extends.
    """

    train: bool
    initializer: Callable[[jax.Array, Shape, int], jax.Array]
    weights: jax.Array | None
    axis_name: str | None = None

    @nn.compact
    def __call__(self, function: Callable[[jax.Array, "Scope"], jax.Array], x: Any) -> jax.Array:
        return function(x, self)

    def child(self, name: str) -> "Scope":
        """The scope of a layer inside this one."""
        return Scope(self.train, self.initializer, self.weights, self.axis_name, name=name)

    def kernel(self, shape: Shape, *, fan_in: int) -> jax.Array:
        """Trainable weights from the recipe's initializer, with outputs on the last axis."""
        start = self.initializer
        return self.parameter("kernel", lambda: start(self.make_rng("params"), shape, fan_in))

    def add_bias(self, x: jax.Array) -> jax.Array:
        """Adds a trainable bias to each channel."""
        return add_bias(x, self.parameter("bias", lambda: jnp.zeros(x.shape[-1:])))

    def parameter(self, name: str, start: Callable[[], jax.Array]) -> jax.Array:
        """A trainable array. `start()` gives its initial value, and may call `key`."""
        return self.variable("params", name, lambda: _initial_value(name, start)).value

    def state(self, name: str, start: Callable[[], jax.Array]) -> nn.Variable:
        """An array that is saved with the model but has no gradient."""
        return self.variable("state", name, lambda: _initial_value(name, start))

    def key(self) -> jax.Array:
        """A fresh random key."""
        return self.make_rng("params" if self.is_initializing() else "dropout")

    def flatten(self, x: jax.Array) -> jax.Array:
        """One row for each example, in the order (height, width, channels)."""
        if x.ndim == 2:
            return x
        rows = fusion.computed(x).reshape(x.shape[0], -1)  # `len` refuses an export's batch
        return fusion.defer(rows) if isinstance(x, fusion.Deferred) else rows

    def example_weights(self, x: jax.Array) -> jax.Array:
        """`weights`, shaped to multiply `x`."""
        weights = jnp.ones(x.shape[0], jnp.float32) if self.weights is None else self.weights
        return jnp.expand_dims(weights, range(1, x.ndim))
