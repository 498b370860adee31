"""Plain Flax, as its tutorial writes it: library layers, and one jitted step for each batch."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.sides.jax_process import device_peak, start, used_cache
from benchmarks.sides.job import LEARNING_RATE, MOMENTUM, Job, Spec, repeating
from deepconv import nets
from deepconv.nets.layers import lenet

__all__ = ["Net", "device_peak", "predict", "start", "train", "used_cache"]


def _windows(pool: nets.Pool, x: jax.Array) -> dict[str, Any]:
    sizes = zip(x.shape[1:3], pool.output_shape(x.shape[1:])[:2], strict=True)
    padding = [(0, max(0, (new - 1) * pool.step + pool.window - old)) for old, new in sizes]
    return {"window_shape": (pool.window,) * 2, "strides": (pool.step,) * 2, "padding": padding}


def _stochastic_pool(pool: nets.Pool, x: jax.Array, net: "Net") -> jax.Array:
    window, strides, padding = _windows(pool, x).values()
    patches = jax.lax.conv_general_dilated_patches(
        x, window, strides, padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    cells = patches.reshape(*patches.shape[:3], x.shape[-1], -1)
    if not net.train:
        return (cells**2).sum(-1) / jnp.maximum(cells.sum(-1), 1e-12)
    chosen = jax.random.categorical(net.make_rng("dropout"), jnp.log(cells + 1e-12))
    return jnp.take_along_axis(cells, chosen[..., None], -1)[..., 0]


def _response_norm(norm: nets.ResponseNorm, x: jax.Array, net: "Net") -> jax.Array:
    padding = [(0, 0)] * 3 + [(norm.size // 2, (norm.size - 1) // 2)]
    sums = jax.lax.reduce_window(x * x, 0.0, jax.lax.add, (1, 1, 1, norm.size), (1,) * 4, padding)
    return x * (norm.offset + norm.sum_alpha * sums) ** -norm.beta


def _conv(conv: nets.Conv, x: jax.Array, net: "Net") -> jax.Array:
    size, groups = (conv.size, conv.size), conv.groups
    return nn.Conv(
        conv.maps, size, conv.stride, conv.padding, feature_group_count=groups, dtype=net.dtype
    )(x)


def _table_conv(conv: nets.TableConv, x: jax.Array, net: "Net") -> jax.Array:
    size = (conv.size, conv.size)
    mask = np.broadcast_to(lenet.TABLE, (*size, *lenet.TABLE.shape))
    return nn.Conv(conv.maps, size, conv.stride, conv.padding, mask=mask, dtype=net.dtype)(x)


class _DropConnect(nn.Module):
    layer: nets.DropConnect
    train: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x, units, kept = x.reshape(len(x), -1), self.layer.units, 1 - self.layer.rate
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[1], units))
        bias = self.param("bias", nn.initializers.zeros, (1, units))
        weights = jnp.vstack([kernel, bias]).astype(x.dtype)
        x = jnp.pad(x, [(0, 0), (0, 1)], constant_values=1)
        if not self.train:
            return kept * x @ weights
        masks = jax.random.bernoulli(self.make_rng("dropout"), kept, (len(x), *weights.shape))
        return jnp.einsum("bi,bio->bo", x, masks * weights[None])


class _Subsample(nn.Module):
    window: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape, window = (1, 1, 1, x.shape[-1]), (self.window,) * 2
        gain = self.param("gain", nn.initializers.ones, shape).astype(x.dtype)
        bias = self.param("bias", nn.initializers.zeros, shape).astype(x.dtype)
        return nn.avg_pool(x, window, window) * gain + bias


def _zca(layer: nets.Zca, x: jax.Array, net: "Net") -> jax.Array:
    """Only the product is timed, so its matrix is not fitted."""
    matrix: Any = net.variable("state", "zca", jnp.eye, x[0].size, dtype=x.dtype).value
    return (x.reshape(len(x), -1) @ matrix).reshape(x.shape)


LAYERS: dict[type, Callable[[Any, jax.Array, "Net"], jax.Array]] = {
    nets.Conv: _conv,
    nets.Dense: lambda layer, x, net: nn.Dense(layer.units, dtype=net.dtype)(x.reshape(len(x), -1)),
    nets.Tanh: lambda layer, x, net: 1.7159 * nn.tanh(x * (2 / 3)),
    nets.Relu: lambda layer, x, net: nn.relu(x),
    nets.Gelu: lambda layer, x, net: nn.gelu(x),
    nets.Linear: lambda layer, x, net: x,
    nets.Scale: lambda layer, x, net: x * layer.factor,
    nets.Dropout: lambda layer, x, net: nn.Dropout(layer.rate)(x, deterministic=not net.train),
    nets.MaxPool: lambda layer, x, net: nn.max_pool(x, **_windows(layer, x)),
    nets.AveragePool: lambda layer, x, net: nn.avg_pool(
        x, **_windows(layer, x), count_include_pad=False
    ).astype(x.dtype),
    nets.StochasticPool: _stochastic_pool,
    nets.GlobalMaxPool: lambda layer, x, net: x.max((1, 2)),
    nets.GlobalAveragePool: lambda layer, x, net: x.mean((1, 2)),
    nets.ResponseNorm: _response_norm,
    nets.BatchNorm: lambda layer, x, net: nn.BatchNorm(
        not net.train, momentum=layer.momentum, dtype=net.dtype
    )(x),
    nets.Residual: lambda layer, x, net: x + net.run(layer.steps, x),
    nets.DropConnect: lambda layer, x, net: _DropConnect(layer, net.train)(x),
    nets.Maxout: lambda layer, x, net: x.reshape(*x.shape[:-1], layer.pieces, -1).max(-2),
    nets.LocallyConnected: lambda layer, x, net: nn.ConvLocal(
        layer.maps, (layer.size,) * 2, padding=layer.padding, dtype=net.dtype
    )(x),
    nets.TableConv: _table_conv,
    nets.Subsample: lambda layer, x, net: _Subsample(layer.window)(x),
    nets.Rbf: lambda layer, x, net: -((x[:, None] - lenet.CODES[None]) ** 2).sum(-1),
    nets.Zca: _zca,
}


class Net(nn.Module):
    """From raw images to logits."""

    layers: tuple[nets.Layer, ...]
    dtype: Any
    train: bool

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        return self.run(self.layers, (images / 255).astype(self.dtype)).astype(jnp.float32)

    def run(self, layers: Sequence[nets.Layer], x: jax.Array) -> jax.Array:
        for layer in layers:
            x = LAYERS[type(layer)](layer, x, self)
        return x


def _build(spec: Spec, *, train: bool) -> tuple[Any, Any]:
    net = Net(nets.parse(spec.net).steps, jnp.dtype(spec.variant.precision), train)
    return net, jax.jit(net.init)(jax.random.key(0), spec.images(1))


def train(spec: Spec) -> Job:
    net, statistics = _build(spec, train=True)
    params, optimizer = statistics.pop("params"), optax.sgd(LEARNING_RATE, MOMENTUM)
    data = jnp.asarray(spec.images(spec.examples)), jnp.asarray(spec.labels())
    batches = itertools.cycle([jax.device_put(batch[:, 0]) for batch in spec.batches()])

    def step(state: Any, data: Any, chosen: jax.Array) -> Any:
        params, statistics, momenta, key = state
        key, dropout_key = jax.random.split(key)
        images, labels = data[0][chosen], data[1][chosen]

        def loss(params: Any) -> Any:
            variables = {"params": params, **statistics}
            logits, changed = net.apply(
                variables, images, rngs=dropout_key, mutable=list(statistics)
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), changed

        gradients, statistics = jax.grad(loss, has_aux=True)(params)
        updates, momenta = optimizer.update(gradients, momenta)
        return optax.apply_updates(params, updates), statistics, momenta, key

    state = params, statistics, optimizer.init(params), jax.random.key(1)
    compiled = jax.jit(step, donate_argnums=0).lower(state, data, next(batches)).compile()

    def once() -> Any:
        nonlocal state
        state = compiled(state, data, next(batches))
        return state

    return repeating(spec.batch, once, jax.block_until_ready)


def predict(spec: Spec) -> Job:
    net, variables = _build(spec, train=False)
    microbatches = np.split(spec.images(spec.batch), spec.batch // spec.variant.piece)
    probabilities = jax.jit(lambda variables, images: nn.softmax(net.apply(variables, images)))
    compiled = probabilities.lower(variables, microbatches[0]).compile()
    return repeating(
        spec.batch, lambda: np.concatenate([compiled(variables, x) for x in microbatches])
    )
