"""The GPU's way of convolving, run on the CPU against XLA's plain convolution."""

import jax
import numpy as np
import pytest
from jax import lax

from deepconv import ops


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation"),
    [((4, 3, 1, 5), 2, 1, 2), ((3, 5, 3, 9), 2, 2, 2), ((3, 2, 10, 8), 1, 1, 1)],
)
def test_aligned_convolution_and_its_gradients(kernel, stride, padding, dilation):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in [(2, 11, 14, kernel[2]), kernel])

    def ours(x, w):
        with ops.targeting("gpu"):
            return ops.convolve(x, w, stride=stride, padding=padding, dilation=dilation)

    def plain(x, w):
        edges, axes = [(padding, padding)] * 2, ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, w, (stride,) * 2, edges, None, (dilation,) * 2, axes)

    def with_gradients(function):
        y, backward = jax.vjp(function, x, w)
        return y, *backward(y)

    found, expected = jax.jit(lambda: (with_gradients(ours), with_gradients(plain)))()
    for value, reference in zip(found, expected, strict=True):
        np.testing.assert_allclose(value, reference, atol=1e-5 * np.abs(reference).max())


@pytest.mark.parametrize(
    ("platform", "groups", "channels"), [("gpu", 1, 16), ("gpu", 2, 10), ("tpu", 1, 10)]
)
def test_only_a_gpus_ungrouped_convolution_is_padded(platform, groups, channels, normal):
    with ops.targeting(platform):
        convolve = jax.jit(lambda x, kernel: ops.convolve(x, kernel, groups=groups))
        text = convolve.lower(normal(2, 5, 5, 10), normal(3, 3, 10 // groups, 10)).as_text()
    (line,) = (line for line in text.splitlines() if "stablehlo.convolution" in line)
    assert line.endswith(f"tensor<2x3x3x{channels}xf32>")
