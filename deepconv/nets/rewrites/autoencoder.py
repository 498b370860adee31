"""Runs a classifier's convolutions as a stack of auto-encoders with tied weights."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.nets.forward import forward
from deepconv.nets.layer import Layer
from deepconv.nets.layers.pooling import MaxPool
from deepconv.nets.layers.weighted import Conv
from deepconv.nets.net import Net, Variables

_TINY = 1e-8


def encoder(net: Net) -> list[Layer]:
    """The steps of `net` before its first dense layer.

    Raises:
        ValueError: Naming a layer that has no decoder.
    """
    net.require_layers("be pre-trained")
    steps = list(
        itertools.takewhile(lambda s: isinstance(s, Conv) or not s.wants_activation, net.steps)
    )
    if len(steps) == len(net.steps) or not any(isinstance(step, Conv) for step in steps):
        raise ValueError(
            f"give the whole classifier, with convolutions and then N layers: not {net}"
        )
    for step in steps:
        plain = not isinstance(step, Conv) or step == Conv(
            step.maps, step.size, padding=step.padding, bias=step.bias
        )
        if step.inner or not plain or (isinstance(step, Conv) and step.padding >= step.size):
            raise ValueError(
                f"{step} cannot be pre-trained; use built-in convolutions without strides, groups,"
                " tables or residual links"
            )
    return steps


def unexplained(
    net: Net,
    variables: Variables,
    images: jax.Array,
    *,
    corrupt: Callable[[jax.Array], jax.Array],
    **mode: Any,
) -> tuple[jax.Array, Variables]:
    """How badly each convolution restores its own input. The arguments are those of `forward`.

    A convolution's code is what reaches the next one, with each maximum of a pool back in its place
    and zeros elsewhere. No gradient passes from one convolution to another.

    Returns:
        (count, convolutions) squared errors, as shares of the input's variance; and the
        collections that training changed.
    """
    steps, network = encoder(net), net.require_layers("be pre-trained")
    changed: Variables = {}

    def run(index: int, x: jax.Array) -> jax.Array:
        x, new = forward(network.part(index, index + 1), variables | changed, x, **mode)
        changed.update(new)
        return x

    x = images.astype(mode["dtype"])
    starts = [index for index, step in enumerate(steps) if isinstance(step, Conv)]
    for index in range(starts[0]):
        x = run(index, x)
    errors = []
    for number, (start, stop) in enumerate(itertools.pairwise([*starts, len(steps)])):
        wanted = jax.lax.stop_gradient(x)
        x = code = run(start, wanted if number else corrupt(wanted))
        places = []
        for index, step in enumerate(steps[start + 1 : stop], start + 1):
            before, x = x, run(index, x)
            if type(step) is MaxPool:
                places.append(_unpooler(step, before))
            elif x.shape != before.shape and x.ndim == 4:
                raise ValueError(
                    f"{step} cannot be pre-trained through; pool with MP, not {type(step).__name__}"
                )
            code = x if x.ndim == 4 else code
        for unpool in reversed(places):
            code = unpool(code)
        kernel = variables["params"][network.part().named_steps[start].name]["kernel"]
        padding = len(kernel) - 1 - steps[start].padding  # type: ignore[attr-defined]
        restored = ops.convolve(code, kernel[::-1, ::-1].mT, padding=padding)
        errors.append(_share(restored, wanted))
    return jnp.stack(errors, axis=1), changed


def _unpooler(pool: MaxPool, x: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """The function that puts values where the maxima of `x` were. It is the pool's transpose."""
    if pool.step != pool.window or pool.padding:
        raise ValueError(f"{pool} cannot be pre-trained through; its windows must tile the input")
    pooled, back = jax.vjp(lambda x: ops.max_pool(x, window=pool.window), jax.lax.stop_gradient(x))
    (chosen,) = back(jnp.ones_like(pooled))

    def unpool(values: jax.Array) -> jax.Array:
        for axis in 1, 2:
            values = jax.lax.slice_in_dim(values.repeat(pool.step, axis), 0, x.shape[axis], 1, axis)
        return values * chosen

    return unpool


def _share(restored: jax.Array, wanted: jax.Array) -> jax.Array:
    """Each example's squared error, as a share of the variance of `wanted`.

    The decoder's best biases and its one gain have closed forms, so they need not be learned.
    Without a gain, 100 filters that restore one channel would have to be so small that they would
    be a poor start for a classifier.
    """
    restored, wanted = (
        x - x.mean((0, 1, 2), dtype=jnp.float32, keepdims=True) for x in (restored, wanted)
    )
    gain = jax.lax.stop_gradient(jnp.mean(restored * wanted) / (jnp.mean(restored**2) + _TINY))
    squares = (gain * restored - wanted) ** 2
    return squares.mean((1, 2, 3)) / (jnp.mean(wanted**2) + _TINY)
