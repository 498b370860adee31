"""Convolution."""

import jax
import jax.numpy as jnp
import numpy as np

from deepconv.backend import steps
from deepconv.backend.fusion import apply
from deepconv.ops.checks import as_images, require_at_least


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    *,
    stride: int = 1,
    padding: int = 0,
    groups: int = 1,
    dilation: int = 1,
    table: jax.Array | np.ndarray | None = None,
) -> jax.Array:
    """Slides `kernel` over `x` without flipping it, as neural networks do.

    Products are taken in the type of `x` and summed in float32.

    Args:
        x: Floating point, (batch, height, width, channels).
        kernel: (height, width, inputs of a group, outputs). Its gradient has its own type.
        stride: The step between outputs. The papers' skipping factor is one less.
        padding: Zeros on every side.
        groups: Each group of output channels reads only its own share of the input channels.
        dilation: The step between the kernel's taps.
        table: A connection table: (input channels, output channels), true where one feeds the
            other.

    Returns:
        An array of the type of `x`, with sizes `(size + 2 * padding - span) // stride + 1`, where
        the kernel spans `(size - 1) * dilation + 1` pixels.

    Example:
        >>> convolve(jnp.ones((8, 29, 29, 1)), jnp.ones((4, 4, 1, 20))).shape
        (8, 26, 26, 20)
    """
    x, kernel = as_images(x), jnp.asarray(kernel)
    require_at_least(1, stride=stride, groups=groups, dilation=dilation)
    require_at_least(0, padding=padding)
    channels = x.shape[-1]
    if kernel.ndim != 4 or kernel.shape[2] * groups != channels or kernel.shape[3] % groups:
        raise ValueError(
            f"kernel must be (height, width, {channels} input channels / {groups} groups, output"
            f" channels that the groups share equally), not {kernel.shape}."
        )
    step = _Convolution(int(stride), int(padding), int(dilation), int(groups))
    if min(step.output_shape(x.shape, kernel.shape)[1:3]) < 1:
        spans = tuple((size - 1) * dilation + 1 for size in kernel.shape[:2])
        raise ValueError(
            f"kernel spans {spans} pixels, more than images of {x.shape[1:3]} with padding"
            f" {padding}; pad more or use a smaller kernel."
        )
    if table is not None:
        kernel = jnp.where(_connections(table, channels, kernel.shape[3], groups), kernel, 0)
    return apply(step, x, kernel)


class _Convolution(steps.Convolution):
    def __call__(self, x: jax.Array, /, *parameters: jax.Array) -> jax.Array:
        return jax.lax.conv_general_dilated(
            x,
            parameters[0].astype(x.dtype),
            window_strides=(self.stride,) * 2,
            padding=[(self.padding,) * 2] * 2,
            rhs_dilation=(self.dilation,) * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=self.groups,
        )


def _connections(
    table: jax.Array | np.ndarray, inputs: int, outputs: int, groups: int
) -> jax.Array:
    """The entries of `table` that lie within the groups, shaped to mask the kernel."""
    table = jnp.asarray(table, bool)
    if table.shape != (inputs, outputs):
        raise ValueError(
            f"table must be (input channels, output channels) = {inputs, outputs}, not"
            f" {table.shape}."
        )
    table = table.reshape(groups, inputs // groups, groups, -1)
    return jnp.diagonal(table, axis1=0, axis2=2).swapaxes(1, 2).reshape(1, 1, -1, outputs)
