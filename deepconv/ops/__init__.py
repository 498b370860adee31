"""The mathematics of a network, as pure functions of NHWC arrays."""

from deepconv.backend.machine import (
    compiler_options,
    compute_dtype,
    native_platform,
    pallas_kernels,
    plain_definitions,
    targeting,
)
from deepconv.backend.steps import pooled_size
from deepconv.ops.activations import gelu, relu, scaled_tanh, sigmoid
from deepconv.ops.convolution import convolve
from deepconv.ops.dense import dense
from deepconv.ops.dropconnect import dropconnect, dropconnect_inference
from deepconv.ops.dropout import dropout
from deepconv.ops.exact_gelu import exact_gelu
from deepconv.ops.local import locally_connected
from deepconv.ops.maxout import maxout
from deepconv.ops.pooling import average_pool, max_pool, stochastic_pool, weighted_pool
from deepconv.ops.random import uniform
from deepconv.ops.response_norm import response_norm
from deepconv.ops.upsampling import upsample
from deepconv.ops.windows import window_cells

__all__ = [
    "average_pool",
    "compiler_options",
    "compute_dtype",
    "convolve",
    "dense",
    "dropconnect",
    "dropconnect_inference",
    "dropout",
    "exact_gelu",
    "gelu",
    "locally_connected",
    "max_pool",
    "maxout",
    "native_platform",
    "pallas_kernels",
    "plain_definitions",
    "pooled_size",
    "relu",
    "response_norm",
    "scaled_tanh",
    "sigmoid",
    "stochastic_pool",
    "targeting",
    "uniform",
    "upsample",
    "weighted_pool",
    "window_cells",
]
