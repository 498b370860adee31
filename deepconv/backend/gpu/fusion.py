"""Chooses how an accelerator runs a row of steps."""

from collections.abc import Sequence

import jax

from deepconv.backend.lowering import Arrays
from deepconv.backend.sequence import Applied, run_plainly


def run(x: jax.Array, applied: Sequence[Applied], *, sums: bool) -> Arrays:
    """As `run_plainly`."""
    return run_plainly(x, applied, sums=sums)
