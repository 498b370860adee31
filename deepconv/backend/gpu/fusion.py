"""Chooses how an accelerator runs a row of steps."""

from collections.abc import Sequence

import jax

from deepconv.backend import machine
from deepconv.backend.gpu import alignment, masked, pooling
from deepconv.backend.lowering import Arrays
from deepconv.backend.sequence import Applied, run_plainly
from deepconv.backend.steps import Convolution, MaskedProduct, Pooling, Step


def run(x: jax.Array, applied: Sequence[Applied], *, sums: bool) -> Arrays:
    """As `run_plainly`."""
    for step, parameters in applied:
        x = _run_step(step, x, *parameters)
    return run_plainly(x, [], sums=sums)


def _run_step(step: Step, x: jax.Array, *parameters: jax.Array) -> jax.Array:
    if isinstance(step, Convolution) and step.groups == 1 and machine.native_platform() == "gpu":
        return alignment.convolve(step, x, *parameters)
    if isinstance(step, Pooling):
        return pooling.pool(step, x, *parameters)
    if isinstance(step, MaskedProduct):
        return masked.multiply(step, x, *parameters)
    return step(x, *parameters)
