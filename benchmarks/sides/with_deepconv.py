"""deepconv, through the functions that its users call."""

import importlib

import jax
import jax.numpy as jnp

import deepconv as dc
from benchmarks.cases import ROWS
from benchmarks.job import CHAIN, DISTORTION, MOMENTUM, RATE, Job, Order, repeating
from benchmarks.sides.jax_process import device_peak, start, used_cache

__all__ = ["device_peak", "distort", "predict", "product", "start", "train", "used_cache"]

_LONG_EPOCH_SECONDS = 0.5


def train(order: Order) -> Job:
    """A repeat is an epoch, timed by the training loop's own clock."""
    data = dc.data.Dataset(order.images(order.examples), order.labels(), _classes(order))
    recipe = recipe_for(order, data)
    keys = [jax.random.key(number) for number in range(order.members)]
    depth = order.members if order.variant.layout == "grouped" else 1

    def epoch_seconds(epochs: int) -> list[float]:
        members = [dc.training.Member(key, recipe.replace(epochs=epochs)) for key in keys]
        models = dc.training.fit_members(members, data, devices=1, progress=False, per_device=depth)
        return [sum(model.history[e]["seconds"] for model in models) for e in range(epochs)]

    # A call's first epoch is left out, unless that would double a long turn.
    skipped = int(epoch_seconds(1)[0] < _LONG_EPOCH_SECONDS)
    return Job(len(data) * order.members, lambda n: sum(epoch_seconds(n + skipped)[skipped:]))


def recipe_for(order: Order, data: dc.data.Dataset) -> dc.Recipe:
    """Plain SGD, as the peers have it, or what a user of the command or an experiment gets."""
    net, batch = dc.nets.parse(order.net), order.batch
    if order.variant.side == "default":
        recipe = dc.default_recipe(data, net=net, batch_size=batch)
    elif order.variant.side == "experiment":
        module, name = ROWS[order.net]
        (row,) = importlib.import_module(f"experiments.{module}").EXPERIMENT.select([name])
        (recipe,) = row.recipes("fast")
    else:
        recipe = dc.Recipe(net, optimizer=dc.SGD(RATE, momentum=MOMENTUM))
    return recipe.replace(batch_size=batch, precision=order.variant.precision)


def predict(order: Order) -> Job:
    net, shape, images = dc.nets.parse(order.net), tuple(order.shape), order.images(order.batch)
    initialize = jax.jit(lambda key: dc.nets.initialize(key, net, jnp.ones((1, *shape))))
    models = [
        dc.Model(net, initialize(jax.random.key(number)), shape, _classes(order))
        for number in range(order.members)
    ]
    model = dc.Committee(models) if order.members > 1 else models[0]
    precision = order.variant.precision
    return repeating(order.batch, lambda: model.predict(images, precision=precision))


def distort(order: Order) -> Job:
    distortion = dc.image.Distort(**DISTORTION)  # type: ignore[arg-type]
    key, images = jax.random.key(0), jnp.asarray(order.images(order.batch) / 255, jnp.float32)

    @jax.jit
    def chain(key: jax.Array, images: jax.Array) -> jax.Array:
        keys = jax.random.split(key, CHAIN)
        return jax.lax.scan(lambda x, key: (distortion(key, x), None), images, keys)[0]

    return repeating(CHAIN * order.batch, lambda: chain(key, images), jax.block_until_ready)


def product(order: Order) -> Job:
    x = jax.random.normal(jax.random.key(0), (order.batch,) * 2, order.variant.precision)
    multiply = jax.jit(lambda a, b: jnp.dot(a, b, preferred_element_type=jnp.float32))
    return repeating(1, lambda: multiply(x, x), jax.block_until_ready)


def _classes(order: Order) -> tuple[str, ...]:
    return tuple(map(str, range(order.classes)))
