"""deepconv, through the functions that its users call."""

import importlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

import deepconv as dc
from benchmarks.cases import ROWS
from benchmarks.sides.job import LEARNING_RATE, MOMENTUM, Job, Spec, repeating

_LONG_EPOCH_SECONDS = 0.5
_events: set[str] = set()


def start(spec: Spec) -> str:
    """Opens the device, and names it."""
    dc.use_compilation_cache()
    jax.monitoring.register_event_listener(lambda event, **_: _events.add(event))
    return jax.devices(spec.device)[0].device_kind


def used_cache() -> bool:
    return "/jax/compilation_cache/cache_hits" in _events


def device_peak() -> int:
    return jax.devices()[0].memory_stats()["peak_bytes_in_use"]


def train(spec: Spec) -> Job:
    """A repeat is an epoch, timed by the training loop's own clock."""
    data = dc.data.Dataset(spec.images(spec.examples), spec.labels(), _classes(spec))
    recipe = recipe_for(spec, data)
    keys = [jax.random.key(number) for number in range(spec.members)]
    per_device = spec.members if spec.variant.layout == "grouped" else 1

    def epoch_seconds(epochs: int) -> list[float]:
        members = [dc.training.Member(key, recipe.replace(epochs=epochs)) for key in keys]
        models = dc.training.fit_members(
            members, data, devices=1, progress=False, per_device=per_device
        )
        return [sum(model.history[e]["seconds"] for model in models) for e in range(epochs)]

    # A call's first epoch is left out, unless that would double a long turn.
    skipped = int(epoch_seconds(1)[0] < _LONG_EPOCH_SECONDS)
    return Job(len(data) * spec.members, lambda n: sum(epoch_seconds(n + skipped)[skipped:]))


def recipe_for(spec: Spec, data: dc.data.Dataset) -> dc.Recipe:
    """Plain SGD, as the peers have it, or what a user of the command or an experiment gets."""
    net, batch = dc.nets.parse(spec.net), spec.batch
    if spec.variant.side == "default":
        recipe = dc.default_recipe(data, net=net, batch_size=batch)
    elif spec.variant.side == "experiment":
        module, name = ROWS[spec.net]
        (row,) = importlib.import_module(f"experiments.{module}").EXPERIMENT.select([name])
        (recipe,) = row.recipes("fast")
    else:
        recipe = dc.Recipe(net, optimizer=dc.SGD(LEARNING_RATE, momentum=MOMENTUM))
    return recipe.replace(batch_size=batch, precision=spec.variant.precision)


def predict(spec: Spec) -> Job:
    model, images, precision = predictor(spec), spec.images(spec.batch), spec.variant.precision
    return repeating(spec.batch, lambda: model.predict(images, precision=precision))


def predictor(spec: Spec) -> dc.Model | dc.Committee:
    """The case's model or ensemble, with random weights."""
    net, sample = dc.nets.parse(spec.net), jnp.ones((1, *spec.shape))
    models = [untrained(net, sample, _classes(spec), seed) for seed in range(spec.members)]
    return dc.Committee(models) if spec.members > 1 else models[0]


def product(spec: Spec) -> Job:
    x = jax.random.normal(jax.random.key(0), (spec.batch,) * 2, spec.variant.precision)
    multiply = jax.jit(lambda a, b: jnp.dot(a, b, preferred_element_type=jnp.float32))
    return repeating(1, lambda: multiply(x, x), jax.block_until_ready)


def untrained(net: Any, sample: Any, classes: Sequence[str], seed: int = 0) -> dc.Model:
    """A model with random weights, for images like those of the batch `sample`."""
    variables = jax.jit(dc.nets.initialize, static_argnums=1)(jax.random.key(seed), net, sample)
    return dc.Model(net, variables, sample.shape[1:], tuple(classes))


def precisions() -> list[str]:
    """float32, and bfloat16 if the processor multiplies it."""
    return [*dict.fromkeys(["float32", dc.ops.compute_dtype().name])]


def _classes(spec: Spec) -> tuple[str, ...]:
    return tuple(map(str, range(spec.classes)))
