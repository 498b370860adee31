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
    if not machine.uses_pallas():
        return _run_with_xla(x, applied, sums=sums)
    from deepconv.backend.gpu import block  # Pallas is slow to import

    rows = block.cut(applied)
    for row in rows:
        summed = sums and row is rows[-1]
        if block.suits(x, row, sums=summed):
            x, *rest = block.Block.run(x, row, summed)
        else:
            x, *rest = _run_with_xla(x, row, sums=summed)
    return [x, *rest]


def _run_with_xla(x: jax.Array, applied: Sequence[Applied], *, sums: bool) -> Arrays:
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
