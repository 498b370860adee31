"""Layers that are fitted to a sample of the training images when a network is initialised."""

import dataclasses
import math
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.backend import fusion
from deepconv.nets.layer import Layer, Shape, require_image
from deepconv.nets.layers.weighted import Conv

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope

MAX_ZCA_VALUES = 3 * 64 * 64
"""The largest image. The matrix grows as the square of this, and fitting it as the cube."""


@dataclasses.dataclass(frozen=True)
class SubtractMean(Layer):
    """`MEAN`: subtracts the mean training image."""

    spelling = "MEAN"
    name = "mean"
    fit_examples = 5000

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        mean = scope.state("mean", lambda: x.mean(0)).value
        return (x - mean[None]).astype(x.dtype)

    def output_shape(self, shape: Shape) -> Shape:
        return require_image(shape)


@dataclasses.dataclass(frozen=True)
class Standardize(Layer):
    """`STD`: brings each channel to mean 0 and variance 1 over the training images."""

    spelling = "STD"
    name = "standardize"
    fit_examples = 1000

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        axes = tuple(range(x.ndim - 1))
        mean = scope.state("mean", lambda: x.mean(axes)).value
        factor = scope.state("factor", lambda: self._fit(x, axes)).value
        return ((x - jnp.expand_dims(mean, axes)) * jnp.expand_dims(factor, axes)).astype(x.dtype)

    def _fit(self, x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
        """A constant channel says nothing of its scale, so it keeps the one that it has."""
        return jnp.where(x.max(axes) > x.min(axes), 1 / jnp.maximum(x.std(axes), 1e-3), 1)


@dataclasses.dataclass(frozen=True)
class Whiten(Layer):
    """`W2`: a frozen convolution that whitens 2x2 patches, and a trainable bias.

    Its filters are the patches' principal components and their negatives, so that a rectifier
    after it loses nothing: 3 channels become 24.

    Attributes:
        size: The patches' height and width.
        epsilon: `e0.0005`: added to the eigenvalues, so that noise is not magnified.
    """

    size: int
    epsilon: float = 0.0005

    spelling = "W{size}"
    fusible = True
    options: ClassVar = {"e": "epsilon"}
    name = "whiten"
    fit_examples = 1000

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        kernel = scope.state("kernel", lambda: self._fit(fusion.computed(x))).value
        return scope.add_bias(ops.convolve(x, kernel))

    def _fit(self, images: jax.Array) -> jax.Array:
        _, height, width, channels = images.shape
        rows, columns = height - self.size + 1, width - self.size + 1
        offsets = [(top, left) for top in range(self.size) for left in range(self.size)]
        patches = [images[:, top : top + rows, left : left + columns] for top, left in offsets]
        flat = jnp.concatenate(patches, axis=-1).reshape(-1, len(offsets) * channels)
        filters, _ = _whitening(flat, self.epsilon)
        return jnp.hstack([filters, -filters]).reshape(self.size, self.size, channels, -1)

    def output_shape(self, shape: Shape) -> Shape:
        return Conv(2 * self.size**2 * shape[-1], self.size).output_shape(shape)

    def parameter_count(self, shape: Shape) -> int:
        return self.output_shape(shape)[-1]

    def multiplications(self, shape: Shape) -> int:
        return self.size**2 * shape[-1] * math.prod(self.output_shape(shape))


@dataclasses.dataclass(frozen=True)
class Zca(Layer):
    """`ZCA`: decorrelates the pixels of whole images, which still look like images afterwards.

    It is fitted to up to 20,000 training images. The Maxout paper puts
    `deepconv.image.GlobalContrastNorm` before it.

    Attributes:
        epsilon: `e0.1`: added to the eigenvalues, so that noise is not magnified.
    """

    epsilon: float = 0.1

    spelling = "ZCA"
    options: ClassVar = {"e": "epsilon"}
    name = "zca"
    fit_examples = 20_000

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        rows = scope.flatten(x)
        centred = rows - scope.state("mean", lambda: rows.mean(0)).value[None]
        matrix = scope.state("matrix", lambda: self._fit(centred)).value
        return ops.dense(centred.astype(x.dtype), matrix).reshape(x.shape)

    def _fit(self, centred: jax.Array) -> jax.Array:
        filters, axes = _whitening(centred, self.epsilon)
        return jnp.matmul(filters, axes.T, precision="highest")

    def output_shape(self, shape: Shape) -> Shape:
        if math.prod(require_image(shape)) > MAX_ZCA_VALUES:
            raise ValueError(
                f"it takes up to {MAX_ZCA_VALUES:,} values; W2 whitens patches instead"
            )
        return shape

    def multiplications(self, shape: Shape) -> int:
        return math.prod(shape) ** 2


def _whitening(rows: jax.Array, epsilon: float) -> tuple[jax.Array, jax.Array]:
    """The principal axes of `rows` as columns: scaled to give variance 1, and of length 1."""
    variances, axes = jnp.linalg.eigh(jnp.matmul(rows.T, rows, precision="highest") / len(rows))
    return axes * jax.lax.rsqrt(jnp.maximum(variances, 0) + epsilon)[None], axes
