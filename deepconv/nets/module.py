"""The Linen module that runs a network's layers."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from deepconv.backend import fusion
from deepconv.image.checks import check_batch
from deepconv.nets.initializers import Init
from deepconv.nets.layer import Layer, Shape
from deepconv.nets.layers.dropconnect import with_moment_matching
from deepconv.nets.network import Network
from deepconv.ops.affine import add_bias

OUTPUT = "output"
"""The name of the last layer with weights, which optimisers treat apart."""


def named_steps(
    layers: Sequence[Layer], *, train: bool, outermost: bool
) -> Iterator[tuple[str, Layer]]:
    """The steps that compute `layers`, each with the name of its variables."""
    steps = list(numbered(layers)) if train else with_moment_matching(numbered(layers))
    weighted = [index for index, (_, step) in enumerate(steps) if step.wants_activation]
    output = weighted[-1] if outermost and weighted else None
    for index, (name, step) in enumerate(steps):
        yield OUTPUT if index == output else name, step


def numbered(steps: Sequence[Layer]) -> Iterator[tuple[str, Layer]]:
    """Each step with its name among those of its kind: conv0, pool0, conv1 and so on."""
    counts: collections.Counter[str] = collections.Counter()
    for step in steps:
        yield f"{step.name}{counts[step.name]}", step
        counts[step.name] += 1


def is_fusible(layer: Layer) -> bool:
    """Whether `layer` is of a type that said itself that it is. A subclass is run as written."""
    return vars(type(layer)).get("fusible", False)


def _narrowed(value: jax.Array) -> jax.Array:
    """Under `jax_enable_x64`, `jnp.zeros` is float64, but a model must load in either mode."""
    return value.astype(jnp.float32) if getattr(value, "dtype", None) == np.float64 else value


class Scope(nn.Module):
    """What a layer sees while it runs: its own variables, random keys and the mode.

    Attributes:
        train: Whether this is a training step.
        law: How new kernels start.
        weights: 1 for each real example of the batch and 0 for padding; None if all are real.
        axis_name: That of a `pmap` or `shard_map` over whose devices the batch extends.
    """

    train: bool
    law: Init
    weights: jax.Array | None
    axis_name: str | None = None

    @nn.compact
    def __call__(self, function: Callable[[jax.Array, "Scope"], jax.Array], x: Any) -> jax.Array:
        return function(x, self)

    def run(self, layers: Sequence[Layer], x: jax.Array, *, outermost: bool = False) -> jax.Array:
        """Applies `layers` in turn, each in a scope of its own: conv0, pool0, conv1 and so on."""
        for name, step in named_steps(layers, train=self.train, outermost=outermost):
            x = self.child(name)(step, fusion.defer(x) if is_fusible(step) else fusion.computed(x))
        return fusion.computed(x)

    def child(self, name: str) -> "Scope":
        """The scope of a layer inside this one."""
        return Scope(self.train, self.law, self.weights, self.axis_name, name=name)

    def kernel(self, shape: Shape, *, fan_in: int) -> jax.Array:
        """The layer's trainable weights, with outputs on the last axis."""
        return self.parameter("kernel", lambda: self.law(self.make_rng("params"), shape, fan_in))

    def add_bias(self, x: jax.Array) -> jax.Array:
        """Adds a trainable bias to each map."""
        return add_bias(x, self.parameter("bias", lambda: jnp.zeros(x.shape[-1:])))

    def parameter(self, name: str, start: Callable[[], jax.Array]) -> jax.Array:
        """A trainable array. `start` is called only at initialisation."""
        return self.variable("params", name, lambda: _narrowed(start())).value

    def state(self, name: str, start: Callable[[], jax.Array]) -> nn.Variable:
        """An array that is saved with the model but has no gradient."""
        return self.variable("state", name, lambda: _narrowed(start()))

    def key(self) -> jax.Array:
        """A fresh random key."""
        return self.make_rng("params" if self.is_initializing() else "dropout")

    def flatten(self, x: jax.Array) -> jax.Array:
        """One row for each example, in the order (height, width, maps)."""
        if x.ndim == 2:
            return x
        rows = fusion.computed(x).reshape(x.shape[0], -1)  # `len` refuses an export's batch
        return fusion.defer(rows) if isinstance(x, fusion.Deferred) else rows

    def example_weights(self, x: jax.Array) -> jax.Array:
        """`weights`, shaped to multiply `x`."""
        weights = jnp.ones(x.shape[0], jnp.float32) if self.weights is None else self.weights
        return jnp.expand_dims(weights, range(1, x.ndim))


class NetworkModule(nn.Module):
    """A `Network` as a Linen module, from NHWC images to float32 scores.

    Random layers use the stream "dropout", and running statistics the collection "state".

    Attributes:
        net: The layers.
        dtype: The type of the activations. Variables are always float32.
        law: How kernels start.
        axis_name: As in `Scope`.
    """

    net: Network
    dtype: Any = jnp.float32
    law: Init = Init()
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool, weights: jax.Array | None = None) -> jax.Array:
        check_batch(x)
        self.net.stages(x.shape[1:])
        scope = Scope(train, self.law, weights, self.axis_name)
        nn.share_scope(self, scope)
        x = x.astype(self.dtype)
        x = scope(lambda x, scope: scope.run(self.net.steps, x, outermost=True), x)
        return x.astype(jnp.float32)
