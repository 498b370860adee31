"""A rough guess at how long training takes, to say before it starts."""

import math

import jax

from deepconv import Recipe, host, nets, ops
from deepconv.data import Dataset


def seconds(recipe: Recipe, train: Dataset) -> float:
    """The time of one net on one device, right to within a factor of about three."""
    if not isinstance(recipe.net, nets.Network):
        return 0.0
    raw, shape = recipe.task.input_shape(recipe.net, train), recipe.net_input_shape(train)
    values = sum(math.prod(stage.output_shape) for stage in recipe.net.stages(shape))
    flops = 6 * recipe.net.multiplications(shape)
    if jax.default_backend() == "cpu":
        # Fitted to six nets on two cores in bfloat16, each to within 30%.
        rate = 1e12 if ops.compute_dtype(recipe.precision).itemsize == 2 else 4e11
        per_image = (flops / rate + values * 2e-9) / host.core_count() ** 0.8
        per_step, to_compile = 1e-4 + recipe.net.parameter_count(shape) * 9e-9, 5
    else:
        per_image, per_step, to_compile = flops / 2e14 + values * 1e-11, 3e-4, 15
    per_image *= math.prod(train.image_shape) / math.prod(raw)  # windows share most of their work
    return to_compile + recipe.epochs * len(train) * (per_image + per_step / recipe.batch_size)


def in_words(duration: float) -> str:
    """Such as "40 minutes"."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if duration >= 2 * length:
            return f"{float(f'{duration / length:.2g}'):,.0f} {unit}"
    return f"{max(10, round(duration, -1)):.0f} seconds"
