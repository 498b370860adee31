"""Cuts a row of steps into the blocks that the CPU's kernels run."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp

from deepconv.backend.cpu.block import Block
from deepconv.backend.cpu.codegen import processor
from deepconv.backend.cpu.dense.masked import Masked
from deepconv.backend.cpu.dense.matmul import Matmul
from deepconv.backend.cpu.pooling import MOST_CELLS
from deepconv.backend.lowering import Arrays, is_preparing_weights
from deepconv.backend.sequence import Applied, run_plainly
from deepconv.backend.steps import Convolution, Elementwise, MaskedProduct, Pooling, Product


def run(x: jax.Array, applied: Sequence[Applied], *, sums: bool) -> Arrays:
    """As `run_plainly`, for float32 or bfloat16."""
    *earlier, last = [*_blocks(applied)] or [[]]
    for block in earlier:
        (x,) = _run_block(x, block, sums=False)
    if sums and last and _stands_alone(last[0]):
        (x,), last = _run_block(x, last, sums=False), []
    return _run_block(x, last, sums=sums)


def _blocks(applied: Sequence[Applied]) -> Iterator[list[Applied]]:
    block: list[Applied] = []
    for each in applied:
        pooled = isinstance(each.step, Pooling) and any(isinstance(s, Pooling) for s, _ in block)
        opens = pooled or isinstance(each.step, Convolution | Product) or _stands_alone(each)
        if block and (opens or _stands_alone(block[0])):
            yield block
            block = []
        block.append(each)
    if block:
        yield block


def _has_kernel(applied: Applied) -> bool:
    step = applied.step
    return step.traceable and not (isinstance(step, Pooling) and step.window**2 > MOST_CELLS)


def _stands_alone(applied: Applied) -> bool:
    """A dense layer runs as a convolution, with what follows it, only if its weights are fixed."""
    if isinstance(applied.step, Product):
        return not is_preparing_weights() or applied.parameters[0].ndim > 2
    return isinstance(applied.step, MaskedProduct) or not _has_kernel(applied)


def _run_block(x: jax.Array, block: list[Applied], *, sums: bool) -> Arrays:
    # XLA's own loop is as quick where there is nothing to sum.
    trivial = not sums and all(isinstance(s, Elementwise) and not given for s, given in block)
    if trivial or not all(map(_has_kernel, block)):
        return run_plainly(x, block, sums=sums)
    if block and isinstance(block[0].step, MaskedProduct):
        return Masked.run(x, block, False)
    widened = list(map(_in_float32, block))
    if block and _stands_alone(block[0]):
        alike = block[0].parameters[0].dtype == x.dtype  # the kernel reads those as they are
        return Matmul.run(x, block if alike else widened, False, processor.host())
    return Block.run(x, widened, sums, processor.host(), is_preparing_weights())


def _in_float32(applied: Applied) -> Applied:
    if isinstance(applied.step, Pooling):  # whose parameters are seeds
        return applied
    return Applied(applied.step, tuple(each.astype(jnp.float32) for each in applied.parameters))
