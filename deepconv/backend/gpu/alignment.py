"""Convolution on a GPU: cuDNN, given shapes that its tensor cores take as they are."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from deepconv.ops.geometry import Geometry

_ALIGNMENT = 8
"""Tensor cores want multiples of this many maps; cuDNN copies other arrays before each call."""
_SMALL_PATCH = 32
"""The most values in a patch that is worth writing out whole."""


def convolve_aligned(x: jax.Array, kernel: jax.Array, g: Geometry) -> jax.Array:
    """Convolves NHWC maps, padded with maps of zeros inside the neighbouring fused loops."""
    kernel = kernel.astype(x.dtype)
    strides, padding = (g.stride, g.stride), [(g.padding, g.padding)] * 2
    if g.maps_in < _ALIGNMENT:  # padding would be most of the work, so taps take the place of maps
        x = _taps_as_maps(jnp.pad(x, [(0, 0), *padding, (0, 0)]), g, axis=2)
        kernel = kernel.reshape(len(kernel), 1, -1, g.maps_out)
        strides, padding = (g.stride, 1), [(0, 0)] * 2
        if math.prod(g.sizes) * g.maps_in <= _SMALL_PATCH:
            patches = lax.optimization_barrier(_aligned(_taps_as_maps(x, g, axis=1), 3))
            return (patches @ _aligned(kernel.reshape(-1, g.maps_out), 0, 1))[..., : g.maps_out]
    y = lax.conv_general_dilated(
        _aligned(x, 3),
        _aligned(kernel, 2, 3),
        strides,
        padding,
        rhs_dilation=(g.dilation, g.dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    return y[..., : g.maps_out]


def _taps_as_maps(x: jax.Array, g: Geometry, axis: int) -> jax.Array:
    """For each output position along `axis`, the pixels that its taps read, side by side."""
    reach = (g.outputs[axis - 1] - 1) * g.stride + 1
    starts = range(0, g.spans[axis - 1], g.dilation)
    return jnp.concatenate([lax.slice_in_dim(x, s, s + reach, g.stride, axis) for s in starts], -1)


def _aligned(x: jax.Array, *axes: int) -> jax.Array:
    return jnp.pad(x, [(0, -n % _ALIGNMENT * (axis in axes)) for axis, n in enumerate(x.shape)])
