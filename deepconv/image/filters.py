"""Steps made of fixed linear filters. Each extends the image by repeating its edge."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from deepconv.image.checks import check_real, check_whole
from deepconv.image.steps import Step

_DIFFERENCE = np.array([-1.0, 0.0, 1.0])
_SOBEL = np.array([1, 2, 1]) / 4
_SCHARR = np.array([3, 10, 3]) / 16


@dataclasses.dataclass(frozen=True)
class Conorm(Step):
    """Contrast normalisation by a difference of Gaussians (Ciresan et al., 2012).

    Each channel is filtered alone. With `rms` over the whole image, the result is
    `clip(0.5 + response / (6 * rms), 0, 1)`. The paper gives only the size.

    Attributes:
        size: The filter's size, odd.
        centre_sigma: Standard deviation of the Gaussian that is added, in pixels.
        surround_sigma: That of the Gaussian that is subtracted.
        floor: The least RMS response to divide by, so that a flat image stays flat.
    """

    size: int = 5
    centre_sigma: float = 0.5
    surround_sigma: float = 2.0
    floor: float = 0.001

    def __post_init__(self) -> None:
        check_whole(self, "size", least=3, odd=True)
        check_real(self, "centre_sigma", "surround_sigma", "floor", positive=True)
        if self.centre_sigma >= self.surround_sigma:
            raise ValueError(
                f"Conorm.centre_sigma must be below surround_sigma={self.surround_sigma}, "
                f"got {self.centre_sigma}"
            )

    def apply(self, images: jax.Array) -> jax.Array:
        rows, channels = _as_rows(images), images.shape[-1]
        centre = _blur(rows, channels, _gaussian(self.size, self.centre_sigma))
        response = centre - _blur(rows, channels, _gaussian(self.size, self.surround_sigma))
        return jnp.clip(0.5 + _to_unit_rms(response, self.floor) / 6, 0, 1).reshape(images.shape)


@dataclasses.dataclass(frozen=True)
class LocalContrastNorm(Step):
    """Local contrast normalisation of each channel (Jarrett et al., 2009). The result is signed.

    It subtracts the Gaussian-weighted local mean. It then divides by the local RMS of what is left,
    or by the channel's average of that where it is larger, so that flat areas are not amplified.

    Attributes:
        size: The window's size, odd.
        sigma: The Gaussian's standard deviation, in pixels.
        floor: The least divisor.
    """

    size: int = 7
    sigma: float = 2.0
    floor: float = 0.001

    def __post_init__(self) -> None:
        check_whole(self, "size", least=3, odd=True)
        check_real(self, "sigma", "floor", positive=True)

    def apply(self, images: jax.Array) -> jax.Array:
        window = _gaussian(self.size, self.sigma)
        rows, channels = _as_rows(images), images.shape[-1]
        centred = rows - _blur(rows, channels, window)
        spread = _root(_blur(centred**2, channels, window))
        average = spread.mean(axis=1).reshape(images[:, 0].shape).mean(axis=1, keepdims=True)
        least = jnp.tile(jnp.maximum(average, self.floor), (1, 1, images.shape[2]))
        return (centred / jnp.maximum(spread, least)).reshape(images.shape)


@dataclasses.dataclass(frozen=True)
class GlobalContrastNorm(Step):
    """Gives each image, all channels together, mean 0 and standard deviation 1.

    Attributes:
        floor: The least divisor, so that a flat image stays flat.
    """

    floor: float = 0.001

    def __post_init__(self) -> None:
        check_real(self, "floor", positive=True)

    def apply(self, images: jax.Array) -> jax.Array:
        rows = _as_rows(images)
        centred = rows - rows.mean(axis=(1, 2), keepdims=True)
        return _to_unit_rms(centred, self.floor).reshape(images.shape)


@dataclasses.dataclass(frozen=True)
class EdgeMaps(Step):
    """Appends 3x3 derivatives (Ciresan et al., IJCAI 2011): 3 channels become 15.

    The order is raw, Sobel down, Sobel across, Scharr down, Scharr across. A step from 0 to 1
    gives 1.
    """

    def apply(self, images: jax.Array) -> jax.Array:
        rows, channels = _as_rows(images), images.shape[-1]
        edges = [
            _filter(rows, channels, *kernels).reshape(images.shape)
            for smooth in (_SOBEL, _SCHARR)
            for kernels in ((_DIFFERENCE, smooth), (smooth, _DIFFERENCE))
        ]
        return jnp.concatenate([images, *edges], axis=-1)


@dataclasses.dataclass(frozen=True)
class HatMaps(Step):
    """Appends Mexican-hat responses (Ciresan et al., IJCAI 2011): 2 channels become 6.

    The hat is a difference of Gaussians with sigmas size / 18 and size / 6, scaled so that a step
    from 0 to 1 peaks at 1. The order is raw, on-centre (the response's positive part) and
    off-centre (its negative part, made positive).

    Attributes:
        size: The filter's size, odd: 21 for NORB, 13 for CIFAR-10.

    Example:
        >>> HatMaps(21)(jnp.ones((1, 96, 96, 2))).shape
        (1, 96, 96, 6)
    """

    size: int

    def __post_init__(self) -> None:
        check_whole(self, "size", least=3, odd=True)

    def apply(self, images: jax.Array) -> jax.Array:
        centre, surround = (_gaussian(self.size, self.size / parts) for parts in (18, 6))
        gain = 1 / float(np.cumsum(centre - surround).max())
        rows, channels = _as_rows(images), images.shape[-1]
        hat = _blur(rows, channels, centre) - _blur(rows, channels, surround)
        response = gain * hat.reshape(images.shape)
        return jnp.concatenate([images, jnp.maximum(response, 0), jnp.maximum(-response, 0)], -1)


def _to_unit_rms(rows: jax.Array, floor: float) -> jax.Array:
    return rows / jnp.maximum(_root((rows**2).mean(axis=(1, 2), keepdims=True)), floor)


def _root(squares: jax.Array) -> jax.Array:
    """A square root whose gradient is finite where the image is flat."""
    return jnp.sqrt(jnp.maximum(squares, 1e-30))


def _gaussian(size: int, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return weights / weights.sum()


def blur_like_interpolation(images: jax.Array) -> jax.Array:
    """Blurs as much as bilinear interpolation does on average: a variance of 1/6 on each axis."""
    blurred = _blur(_as_rows(images), images.shape[-1], np.array([1, 10, 1]) / 12)
    return blurred.reshape(images.shape)


def _as_rows(images: jax.Array) -> jax.Array:
    """Joins columns and channels in one axis, which is long enough for XLA to vectorise."""
    count, height, width, channels = images.shape
    return images.reshape(count, height, width * channels)


def _blur(rows: jax.Array, channels: int, weights: np.ndarray) -> jax.Array:
    return _filter(rows, channels, weights, weights)


def _filter(rows: jax.Array, channels: int, down: np.ndarray, across: np.ndarray) -> jax.Array:
    """Correlates each channel with the outer product of two odd-sized kernels."""
    return _correlate(_correlate(rows, across, axis=2, stride=channels), down, axis=1, stride=1)


def _correlate(x: jax.Array, weights: np.ndarray, *, axis: int, stride: int) -> jax.Array:
    """Sums shifted slices along an axis whose neighbouring pixels lie `stride` apart."""
    size, reach = x.shape[axis], len(weights) // 2

    def part(of: jax.Array, start: int, length: int) -> jax.Array:
        return jax.lax.slice_in_dim(of, start, start + length, axis=axis)

    # Writing the edges in place makes XLA store the padded array. With jnp.pad's "edge" mode it
    # recomputes x for every shift, which is several times slower on a CPU.
    padded = jnp.pad(x, [(reach * stride * (a == axis),) * 2 for a in range(x.ndim)])
    for source, target in [(0, 0), (size - stride, size + reach * stride)]:
        edge = jnp.tile(part(x, source, stride), [reach if a == axis else 1 for a in range(x.ndim)])
        padded = jax.lax.dynamic_update_slice_in_dim(padded, edge, target, axis)
    terms = [
        weight * part(padded, shift * stride, size)
        for shift, weight in enumerate(weights.tolist())
        if abs(weight) > 1e-9
    ]
    return sum(terms[1:], terms[0])
