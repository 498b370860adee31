"""Local response normalisation."""

import dataclasses
import numbers

import jax
import jax.numpy as jnp

from deepconv.backend import steps
from deepconv.backend.fusion import apply
from deepconv.ops.checks import as_floats, require_at_least


def response_norm(
    x: jax.Array, *, size: int, sum_alpha: float, beta: float = 0.75, offset: float = 1.0
) -> jax.Array:
    """Divides each channel by `(offset + sum_alpha * s) ** beta`, where s sums nearby squares.

    Krizhevsky et al. (2012), "ImageNet classification with deep convolutional neural networks".

    Args:
        x: (..., channels).
        size: How many channels a sum covers: `size // 2` before its own, that, and the rest after.
        sum_alpha: Multiplies the sum. Caffe and PyTorch multiply the mean by their alpha, so
            `sum_alpha = alpha / size`.
        beta: The exponent.
        offset: Keeps the divisor above zero.

    Example:
        >>> y = response_norm(jnp.array([1.0, 2.0, 3.0]), size=3, sum_alpha=1, beta=1)
        >>> [round(value, 4) for value in y.tolist()]
        [0.1667, 0.1333, 0.2143]
    """
    x = as_floats(x)
    require_at_least(1, size=size)
    step = _ResponseNorm(int(size) // 2, (int(size) - 1) // 2, sum_alpha, beta, offset)
    return apply(step, x)


@dataclasses.dataclass(frozen=True)
class _ResponseNorm(steps.ChannelWindow):
    alpha: float
    beta: float
    offset: float

    def function(self, x: jax.Array, squares: jax.Array) -> jax.Array:
        return x * (self.offset + self.alpha * squares) ** -self.beta

    def __call__(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        wide, channels = steps.widened(x), x.shape[-1]
        before, after = min(self.before, channels - 1), min(self.after, channels - 1)
        squares = jnp.pad(wide * wide, [(0, 0)] * (x.ndim - 1) + [(before, after)])
        first, *others = (squares[..., at : at + channels] for at in range(before + after + 1))
        return self.function(wide, sum(others, first)).astype(x.dtype)

    @property
    def traceable(self) -> bool:
        """A kernel takes powers by square roots."""
        known = all(isinstance(v, numbers.Real) for v in (self.alpha, self.beta, self.offset))
        return known and self.beta % 0.25 == 0 and min(self.beta, self.offset) > 0 <= self.alpha
