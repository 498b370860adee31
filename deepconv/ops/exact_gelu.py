"""The Gaussian error linear unit in its exact form, which PyTorch uses."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from deepconv.backend import steps
from deepconv.backend.fusion import apply
from deepconv.ops.checks import as_floats

# Eighth roots, as polynomials in a = |x| that are fitted for the least greatest error, 4e-7. The
# first is of the normal distribution's tail Q(a), and the second of (a Q(a))' / (_TURN - a).
_TAIL = (
    -2.88882003e-7,
    7.3753336e-6,
    -5.96296154e-5,
    3.23190015e-5,
    1.50785431e-3,
    -6.75421908e-4,
    -3.19262546e-2,
    -9.14578538e-2,
    0.917004042,
)
_SLOPE = (
    2.98218824e-6,
    -3.1457416e-5,
    -1.26389989e-4,
    2.51363856e-3,
    -3.03392131e-3,
    -4.56221088e-2,
    -3.15531307e-2,
    0.950296409,
)
_TURN = 0.7517915246935645
_LIMIT = 6.0
"""Beyond it the tail is under 1e-9."""


def exact_gelu(x: jax.Array) -> jax.Array:
    """x (1 + erf(x / sqrt(2))) / 2 (Hendrycks and Gimpel, 2016). `gelu` is within 0.0005 of it."""
    return apply(_ExactGelu(), as_floats(x))


class _ExactGelu(steps.Elementwise):
    lengthy = True

    def _plain(self, x: jax.Array, *_: jax.Array) -> jax.Array:
        wide = steps.widened(x)
        return (wide * (jax.lax.erf(wide / math.sqrt(2)) + 1) * 0.5).astype(x.dtype)

    def function(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return _without_erf(x)


@jax.custom_jvp
def _without_erf(x: jax.Array) -> jax.Array:
    """max(x, 0) - |x| Q(|x|). A kernel has no instruction for erf, and divides slowly."""
    size = _size(x)
    return jnp.maximum(x, 0) - size * _polynomial(_TAIL, size) ** 8


def _derivative(tangent: jax.Array, _: jax.Array, x: jax.Array) -> jax.Array:
    """Differentiating the polynomial would take twice as long, and lose digits."""
    size = _size(x)
    slope = (_TURN - size) * _polynomial(_SLOPE, size) ** 8
    return tangent * jnp.where(x > 0, 1 - slope, slope)


_without_erf.defjvps(_derivative)


def _size(x: jax.Array) -> jax.Array:
    return jnp.where(abs(x) > _LIMIT, _LIMIT, abs(x))


def _polynomial(coefficients: Sequence[float], x: jax.Array) -> jax.Array:
    first, second, *others = coefficients
    return functools.reduce(lambda total, term: total * x + term, others, x * first + second)
