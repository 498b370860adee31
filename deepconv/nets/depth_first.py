"""Runs a scanner on a CPU one fragment at a time, so that its maps stay in the cache.

After a pool the fragments never meet again until they are interleaved. So each can go through all
the remaining layers before the next one starts, and nothing is computed twice.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.nets.forward import Variables, forward
from deepconv.nets.initializers import Init
from deepconv.nets.layer import Layer
from deepconv.nets.network import Network
from deepconv.nets.scanning import Fragment, Interleave
from deepconv.ops.machine import stored

_CACHED_VALUES = 2**18


def scores(net: Network, variables: Variables, images: jax.Array, dtype: Any) -> jax.Array:
    """What `forward` gives at test time, for the net of a `Scanner`."""
    from deepconv.nets.module import Scope, named_steps  # Flax is slow to import

    layout = ops.Layout.native()
    if layout is not ops.Layout.HWNC:
        return forward(net, variables, images, train=False, dtype=dtype)[0]

    def run(steps: Sequence[tuple[str, Layer]], x: jax.Array) -> jax.Array:
        if not steps:
            return x
        (name, step), *rest = steps
        if isinstance(step, Fragment) and x.size > _CACHED_VALUES:
            # Interleaves close Fragments as brackets do, so those of earlier pools come last.
            closing = [at for at, (_, later) in enumerate(rest) if isinstance(later, Interleave)]
            end = closing[sum(isinstance(later, Fragment) for _, later in rest)]
            x = _over_offsets(lambda fragment: run(rest[:end], fragment), x, step.step)
            return run(rest[end + 1 :], x)
        own = {kind: named[name] for kind, named in variables.items() if name in named}
        y: Any = Scope(False, layout, Init(), None).apply(own, step, x)
        return run(rest, y)

    steps = list(named_steps(net.steps, train=False, outermost=True))
    return layout.to_nhwc(run(steps, layout.from_nhwc(images.astype(dtype)))).astype(jnp.float32)


def _over_offsets(function: Callable[[jax.Array], jax.Array], x: jax.Array, step: int) -> jax.Array:
    """Interleaves `function` of each of the `step` x `step` fragments of the HWNC maps `x`."""
    rows, columns = x.shape[0] // step, x.shape[1] // step
    blocks = stored(x[: rows * step, : columns * step]).reshape(rows, step, columns, step, -1)

    def one(offset: jax.Array) -> jax.Array:
        fragment = stored(blocks[:, offset // step, :, offset % step])
        return function(fragment.reshape(rows, columns, *x.shape[2:])).astype(jnp.float32)

    y = jax.lax.map(one, jnp.arange(step * step))
    y = y.reshape(step, step, *y.shape[1:]).transpose(2, 0, 3, 1, 4, 5)
    return y.reshape(len(y) * step, -1, *y.shape[4:])
