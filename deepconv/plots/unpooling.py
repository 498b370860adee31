"""What stochastic pooling keeps: the top maps, unpooled and filtered back down to pixels."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from deepconv import nets
from deepconv.model import Model, Predictor
from deepconv.plots import tiles
from deepconv.plots.sheets import sheet

_DRAWING = nets.StochasticPool, nets.DrawnPool


def unpooling(key: jax.Array, model: Predictor, raw_image: Any, *, draws: int = 8) -> Figure:
    """Zeiler and Fergus's pictures of an image, rebuilt from the net's last pooled maps.

    Each pool puts its values back at drawn places, each rectifier drops those that are negative,
    and each convolution applies its transposed filters. The first row draws with the probabilities
    of the pass upwards. In the next rows, more and more of the pools draw uniformly, from the top
    down. Each picture is scaled on its own, with zero as middle grey.

    Args:
        key: Decides the draws.
        model: A net with stochastic pooling, or a committee whose first member is one.
        raw_image: One image as `predict` takes them: (height, width, channels).
        draws: The pictures in a row.
    """
    member, raw = model.members[0], model.check_images(np.asarray(raw_image)[None])
    pictures = np.asarray(jax.jit(functools.partial(rebuilt, member, draws=draws))(key, raw))
    pools = len(pictures) - 1
    names = ["feed-forward", *(f"uniform from pool {n} up" for n in range(pools, 0, -1))]
    rows = (tiles.around_grey(row, percentile=99.5) for row in pictures)
    return sheet({"image": raw, **dict(zip(names, rows, strict=True))})


def rebuilt(model: Model, key: jax.Array, raw: jax.Array, *, draws: int) -> jax.Array:
    """(pools + 1, draws, height, width, channels): in row `n`, `n` pools draw uniformly."""
    steps = model.net.steps
    pools = [at for at, layer in enumerate(steps) if type(layer) in _DRAWING]
    if not pools or any(layer.inner for layer in steps[: pools[-1]]):
        raise ValueError(f"unpooling needs plain layers up to a pool such as SP3s2, got {model}")
    x = model.inference.inputs(raw)[0]
    x = jnp.repeat(x, (len(pools) + 1) * draws, 0)
    row = (np.arange(len(x)) // draws).reshape(-1, 1, 1, 1)
    net = model.net.require_layers("be unpooled")
    drawing = net.map_layers(lambda layer, _: _always_drawing(layer))

    def apply(net: nets.Network, at: int, x: jax.Array) -> jax.Array:
        part, own = net.part(at, at + 1), jax.random.fold_in(key, at)
        return nets.forward(part, model.variables, x, train=False, key=own)[0]

    way_down: list[Callable[[jax.Array], tuple[jax.Array]]] = []
    for at, layer in enumerate(steps[: pools[-1] + 1]):
        if at in pools:
            # The gradient of a draw puts each value where it was drawn.
            odds = jnp.where(row >= len(pools) - pools.index(at), 1, x)
            way_down.append(jax.vjp(functools.partial(apply, drawing, at), odds)[1])
        elif isinstance(layer, nets.Conv | nets.Whiten | nets.Pool):
            way_down.append(jax.vjp(functools.partial(apply, net, at), x)[1])
        elif layer.nonnegative(False):
            # Negative values cannot have come from a rectifier, and would bury the image in noise.
            way_down.append(lambda values: (jnp.maximum(values, 0),))
        x = apply(net, at, x)
    for step in reversed(way_down):
        (x,) = step(x)
    return x.reshape(-1, draws, *x.shape[1:])


def _always_drawing(layer: nets.Layer) -> nets.Layer:
    is_stochastic = isinstance(layer, nets.StochasticPool)
    return nets.DrawnPool(**vars(layer)) if is_stochastic else layer
