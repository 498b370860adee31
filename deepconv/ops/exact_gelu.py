"""The Gaussian error linear unit in its exact form, which PyTorch uses."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from deepconv.backend import steps
from deepconv.backend.fusion import apply
from deepconv.ops.checks import as_floats

# XLA's rational function for erf in float32. Beyond the limit, erf rounds to 1.
_LIMIT = 3.7439211627767994
_NUMERATOR = (2.2905065861e-4, 3.4082910107e-3, 5.0955695062e-2, 0.1852083224, 1.1283791435)
_DENOMINATOR = (
    -1.1791602954e-7,
    2.3547966471e-5,
    1.0179625279e-3,
    1.4070470171e-2,
    0.11098505178,
    0.4974692511,
    1.0,
)


def exact_gelu(x: jax.Array) -> jax.Array:
    """x (1 + erf(x / sqrt(2))) / 2 (Hendrycks and Gimpel, 2016). `gelu` is within 0.0005 of it."""
    return apply(_ExactGelu(), as_floats(x))


class _ExactGelu(steps.Elementwise):
    def _plain(self, x: jax.Array, *_: jax.Array) -> jax.Array:
        wide = steps.widened(x)
        return (wide * (jax.lax.erf(wide / math.sqrt(2)) + 1) * 0.5).astype(x.dtype)

    def function(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        """A kernel has no instruction for erf."""
        z = x * math.sqrt(0.5)
        square = z * z
        inside = square < _LIMIT**2
        square = jnp.where(inside, square, 0)
        half_erf = 0.5 * z * _polynomial(_NUMERATOR, square) / _polynomial(_DENOMINATOR, square)
        return jnp.where(inside, x * (half_erf + 0.5), jnp.where(x < 0, 0, x))


def _polynomial(coefficients: Sequence[float], x: jax.Array) -> jax.Array:
    first, second, *others = coefficients
    return functools.reduce(lambda total, term: total * x + term, others, x * first + second)
