"""DropConnect's product, by blocks of the kernel's rows, with all examples at once."""

import jax
import jax.numpy as jnp
from jax import lax

from deepconv.backend.steps import MaskedProduct

_BLOCK_WORDS = 2**22
"""About how many words of masks exist at a time."""


def multiply(step: MaskedProduct, x: jax.Array, kernel: jax.Array, seeds: jax.Array) -> jax.Array:
    """`step(x, kernel, seeds)`. Masks are unpacked inside fused sums, and never kept."""
    groups, (inputs, outputs) = len(x), kernel.shape
    count = -(-inputs // max(1, _BLOCK_WORDS // (groups * outputs)))
    rows = -(-inputs // count)
    spare = count * rows - inputs
    x = jnp.pad(x, [(0, 0), (0, 0), (0, spare)]).reshape(groups, step.group, count, rows)
    kernel = jnp.pad(kernel, [(0, spare), (0, 0)]).reshape(count, rows, outputs)

    @jax.checkpoint
    def product(number: jax.Array, x: jax.Array, weights: jax.Array) -> jax.Array:
        positions = number * weights.size + jnp.arange(weights.size, dtype=jnp.uint32)
        words = step.words(
            positions.reshape(1, 1, rows, outputs), [*seeds.T[..., None, None, None]]
        )
        # The barrier keeps XLA from hashing again for each of a word's bits.
        words = lax.optimization_barrier(words)
        bits = 1 << lax.broadcasted_iota(jnp.uint32, (1, step.group, 1, 1), 1)
        return (x[..., None] * jnp.where(words & bits != 0, weights[None, None], 0)).sum(2)

    blocks = jnp.arange(count, dtype=jnp.uint32), jnp.moveaxis(x, 2, 0), kernel
    zeros = jnp.zeros_like(product(*(each[0] for each in blocks)))  # typed for `shard_map` too
    return lax.scan(lambda total, block: (total + product(*block), None), zeros, blocks)[0]
