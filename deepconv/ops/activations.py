"""Activation functions."""

import jax
import jax.numpy as jnp

from deepconv.backend import steps
from deepconv.backend.fusion import apply
from deepconv.ops.checks import as_floats


def scaled_tanh(x: jax.Array) -> jax.Array:
    """1.7159 tanh(2x / 3), which maps 1 to 1 (LeCun et al., 1998, "Efficient BackProp")."""
    return apply(_ScaledTanh(), as_floats(x))


class _ScaledTanh(steps.Elementwise):
    increasing = True

    def function(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return 1.7159 * jnp.tanh(x * (2 / 3))


def relu(x: jax.Array) -> jax.Array:
    """max(x, 0), with gradient 0 at 0."""
    return apply(_Relu(), x if hasattr(x, "shape") else jnp.asarray(x))


class _Relu(steps.Elementwise):
    increasing = idempotent = rectifies = True

    def function(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return jax.nn.relu(x)

    __call__ = function


def sigmoid(x: jax.Array) -> jax.Array:
    """The logistic function, 1 / (1 + exp(-x))."""
    return apply(_Sigmoid(), as_floats(x))


class _Sigmoid(steps.Elementwise):
    increasing = True

    def function(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(x)


def gelu(x: jax.Array) -> jax.Array:
    """The Gaussian error linear unit, in its tanh form (Hendrycks and Gimpel, 2016)."""
    return apply(_Gelu(), as_floats(x))


class _Gelu(steps.Elementwise):
    lengthy = True

    def function(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return jax.nn.gelu(x)
