"""Convolution on a GPU: cuDNN, given shapes that its tensor cores take as they are."""

import jax
import jax.numpy as jnp
from jax import lax

from deepconv.backend.steps import Convolution

_ALIGNMENT = 8
"""Tensor cores want multiples of this many channels; cuDNN copies other arrays before each call."""
_SMALL_PATCH = 32
"""The most values in a patch that is worth writing out whole."""


def convolve(step: Convolution, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`step(x, kernel)` for one group. XLA adds the channels of zeros in the neighbouring loops."""
    _, *sizes, outputs = step.output_shape(x.shape, kernel.shape)
    height, width, inputs, _ = kernel.shape

    def taps_as_channels(x: jax.Array, axis: int, taps: int) -> jax.Array:
        """For each output position along `axis`, the pixels that its taps read, side by side."""
        reach = (sizes[axis - 1] - 1) * step.stride + 1
        starts = range(0, taps * step.dilation, step.dilation)
        pixels = [lax.slice_in_dim(x, at, at + reach, step.stride, axis) for at in starts]
        return jnp.concatenate(pixels, -1)

    kernel = kernel.astype(x.dtype)
    strides, padding = (step.stride, step.stride), [(step.padding, step.padding)] * 2
    if inputs < _ALIGNMENT:  # zeros would be most of the work
        x = taps_as_channels(jnp.pad(x, [(0, 0), *padding, (0, 0)]), 2, width)
        kernel = kernel.reshape(height, 1, -1, outputs)
        strides, padding = (step.stride, 1), [(0, 0)] * 2
        if height * width * inputs <= _SMALL_PATCH:
            patches = lax.optimization_barrier(_aligned(taps_as_channels(x, 1, height), 3))
            return (patches @ _aligned(kernel.reshape(-1, outputs), 0, 1))[..., :outputs]
    y = lax.conv_general_dilated(
        _aligned(x, 3),
        _aligned(kernel, 2, 3),
        strides,
        padding,
        rhs_dilation=(step.dilation, step.dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    return y[..., :outputs]


def _aligned(x: jax.Array, *axes: int) -> jax.Array:
    return jnp.pad(x, [(0, -n % _ALIGNMENT * (axis in axes)) for axis, n in enumerate(x.shape)])
