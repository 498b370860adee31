"""DropConnect: a dense layer in which every example sees its own random subset of the weights.

One 32-bit word holds a weight's mask for a group of 32 examples. Words are a hash of the key and of
their position, so each pass makes those it needs, a block at a time, and none is kept for the next.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from deepconv.backend import steps
from deepconv.backend.fusion import apply
from deepconv.ops import random
from deepconv.ops.activations import relu
from deepconv.ops.checks import as_floats, require_rate
from deepconv.ops.dense import dense

_GROUP = steps.MaskedProduct.group
_RATE_DIGITS = 16


def dropconnect(
    key: jax.Array, x: jax.Array, kernel: jax.Array, bias: jax.Array, *, rate: float = 0.5
) -> jax.Array:
    """`x @ (mask * kernel) + mask * bias`, with independent masks for every example.

    Nothing is rescaled, as in the paper. At test time use `dropconnect_inference`.

    Wan, Zeiler, Zhang, LeCun and Fergus (2013), "Regularization of neural networks using
    DropConnect".

    Args:
        key: Decides the masks.
        x: (..., inputs), floating point.
        kernel: (inputs, outputs).
        bias: (outputs,).
        rate: The share of weights and biases that is dropped, to within 2**-16.

    Returns:
        (..., outputs), of the type of `x`.

    Example:
        >>> y = dropconnect(jax.random.key(0), jnp.ones((999, 2)), jnp.ones((2, 1)), jnp.zeros(1))
        >>> jnp.unique(y).tolist()
        [0.0, 1.0, 2.0]
    """
    x, kernel, bias = _checked(x, kernel, bias, rate)
    rows = x.reshape(-1, len(kernel)).astype(jnp.float32)
    groups = jnp.pad(rows, [(0, -len(rows) % _GROUP), (0, 0)]).reshape(-1, _GROUP, len(kernel))
    kernel_key, bias_key = jax.random.split(key)
    product = _MaskedProduct(max(1, round((1 - rate) * 2**_RATE_DIGITS)))
    y = apply(product, groups, kernel.astype(jnp.float32), product.seeds(kernel_key, len(groups)))
    y = y.reshape(-1, len(bias))[: len(rows)]
    y += jnp.where(random.uniform(bias_key, y.shape) >= rate, bias[None], 0)
    return y.reshape(*x.shape[:-1], len(bias)).astype(x.dtype)


def dropconnect_inference(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    *,
    rate: float = 0.5,
    activation: Callable[[jax.Array], jax.Array] | None = None,
) -> jax.Array:
    """The mean of `activation(dropconnect(...))` over masks, by Gaussian moment matching.

    The paper averages 1,000 samples from a Gaussian with each sum's mean and variance. This is the
    limit of that average: in closed form for `relu`, and by quadrature for any other function.

    Args:
        x: As for `dropconnect`, like `kernel`, `bias` and `rate`.
        kernel: (inputs, outputs).
        bias: (outputs,).
        rate: The share that was dropped in training.
        activation: An elementwise function. Without one, the result is that of the mean weights.

    Example:
        >>> kernel = jnp.array([[1.0], [-1], [1], [-1]])
        >>> y = dropconnect_inference(jnp.ones((1, 4)), kernel, jnp.zeros(1), activation=relu)
        >>> round(y.item(), 4)
        0.3989
    """
    x, kernel, bias = _checked(x, kernel, bias, rate)
    if x.dtype == jnp.float16:  # in which the square of 300 overflows
        wide = map(steps.widened, (x, kernel, bias))
        y = dropconnect_inference(*wide, rate=rate, activation=activation)
        return y.astype(x.dtype)

    def affine(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
        y = dense(x, kernel).astype(jnp.float32)
        return y + jnp.broadcast_to(bias, y.shape)

    mean = (1 - rate) * affine(x, kernel, bias)
    if activation is None:
        return mean.astype(x.dtype)
    variance = rate * (1 - rate) * affine(x * x, kernel * kernel, bias * bias)
    spread = jnp.sqrt(jnp.maximum(variance, 1e-24))
    if activation in (relu, jax.nn.relu):
        z = jnp.clip(mean / spread, -10, 10)
        below, density = (1 + lax.erf(z * 0.5**0.5)) / 2, jnp.exp(-z * z / 2) / (2 * np.pi) ** 0.5
        return jnp.maximum(mean * below + spread * density, 0).astype(x.dtype)
    # Even steps resolve a function that saturates, which Gauss-Hermite nodes are too sparse for.
    nodes = np.linspace(-4.8, 4.8, 49)
    weights = np.exp(-(nodes**2) / 2) / np.exp(-(nodes**2) / 2).sum()
    pairs = zip(weights.tolist(), nodes.tolist(), strict=True)
    terms = (weight * activation(mean + node * spread) for weight, node in pairs)
    return functools.reduce(jnp.add, terms).astype(x.dtype)


def _checked(
    x: jax.Array, kernel: jax.Array, bias: jax.Array, rate: float
) -> tuple[jax.Array, jax.Array, jax.Array]:
    require_rate(rate)
    if bias.ndim != 1 or kernel.shape != (*x.shape[-1:], *bias.shape):
        raise ValueError(
            "x, kernel and bias must be (..., inputs), (inputs, outputs) and (outputs,), not"
            f" {x.shape}, {kernel.shape} and {bias.shape}."
        )
    return as_floats(x), jnp.asarray(kernel), jnp.asarray(bias)


@dataclasses.dataclass(frozen=True)
class _MaskedProduct(steps.MaskedProduct):
    """Of every 2**16 weights, `kept` are kept on average."""

    kept: int

    @property
    def digits(self) -> range:
        return range((self.kept & -self.kept).bit_length() - 1, _RATE_DIGITS)

    def seeds(self, key: jax.Array, groups: int) -> jax.Array:
        """For each group, the first counter and a salt for each digit."""
        streams = np.add.outer(_RATE_DIGITS * np.arange(groups), np.array(self.digits, int))
        counter, salts = random.seeds(key, stream=streams.astype(np.uint32))
        return jnp.hstack([jnp.broadcast_to(counter, (groups, 1)), salts])

    def words(self, position: jax.Array, seeds: Sequence[jax.Array]) -> jax.Array:
        """Each bit is 1 with probability `kept` / 2**16.

        From the last binary digit to the first, OR with fair bits takes a probability p to
        (1 + p) / 2 and AND to p / 2. So a half costs one hash, a quarter two, and no share over 16.
        """
        counter = position + seeds[0]
        words = jnp.full_like(counter, np.uint32(0 if self.digits else 0xFFFFFFFF))
        for digit, salt in zip(self.digits, seeds[1:], strict=True):
            fair = random.bits_at(counter, salt)
            words = words | fair if self.kept >> digit & 1 else words & fair
        return words

    def __call__(self, x: jax.Array, /, *parameters: jax.Array) -> jax.Array:
        kernel, seeds = parameters

        @jax.checkpoint
        def group(pair: tuple[jax.Array, jax.Array]) -> jax.Array:
            words = self.words(random.positions(kernel.shape), list(pair[1]))
            masks = words[None] >> jnp.arange(_GROUP, dtype=jnp.uint32)[:, None, None] & 1
            return jnp.einsum("bi,bio->bo", pair[0], jnp.where(masks == 1, kernel[None], 0))

        return lax.map(group, (x, seeds))
