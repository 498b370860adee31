"""Trains many networks in waves: those that can share a compiled step go side by side."""

import collections
import math
import time
from collections.abc import Iterator, Sequence

import jax

from deepconv.model import Model
from deepconv.training import input_pipeline, loop
from deepconv.training.distributed.placement import OneNetwork, SideBySide
from deepconv.training.runs.run import Run


def train_own_share(
    runs: list[Run],
    waiting: list[Run],
    devices: list[jax.Device],
    per_device: int,
    options: loop.Options,
) -> dict[Run, Model]:
    """Deals `waiting`, a part of `runs`, to the devices, and trains what falls to this process."""
    local = [device for device in devices if device.process_index == jax.process_index()]
    own = [run for number, run in enumerate(waiting) if devices[number % len(devices)] in local]
    for run in own:
        run.claim()
    models: dict[Run, Model] = {}
    epoch_seconds = 0.0
    for wave in _waves(own, local, per_device):
        if models and options.deadline and time.time() + epoch_seconds > options.deadline:
            raise TimeoutError(f"out of time after {len(models)} nets; run again to resume")
        title = f"net {', '.join(str(runs.index(run) + 1) for run in wave.runs)} of {len(runs)}"
        try:
            trained = loop.train(wave, [run.begin() for run in wave.runs], options, title)
        except FloatingPointError as error:
            raise FloatingPointError(f"{title}: {error}") from None
        models.update(zip(wave.runs, trained, strict=True))
        epoch_seconds = sum(model.history[-1]["seconds"] for model in trained)
    return models


def _waves(runs: Sequence[Run], devices: Sequence[jax.Device], depth: int) -> Iterator[loop.Wave]:
    """Groups runs that can share a compiled step: a lane for each device, `depth` in a lane.

    A member's steps do not depend on its wave, so a committee is the same on any number of devices.
    """
    same_examples: dict[tuple[object, object], list[Run]] = collections.defaultdict(list)
    for run in runs:
        if input_pipeline.is_resident(run):
            same_examples[_steps_left(run), run.recipe.preprocess].append(run)
        else:
            yield loop.Wave([[run]], OneNetwork(devices[:1]))
    equal_lanes: dict[object, list[list[Run]]] = collections.defaultdict(list)
    for (steps, _), group in same_examples.items():
        for lane in _pieces(group, min(depth, math.ceil(len(group) / len(devices)))):
            equal_lanes[steps, len(lane)].append(lane)
    for alike in equal_lanes.values():
        for lanes in _pieces(alike, len(devices)):
            used = devices[: len(lanes)]
            alone = len(lanes) == len(lanes[0]) == 1
            yield loop.Wave(lanes, OneNetwork(used) if alone else SideBySide(used, len(lanes[0])))


def _steps_left(run: Run) -> object:
    """Equal for runs that can take all their remaining steps together."""
    recipe = run.recipe
    return run.program, run.prepared_shape, recipe.batch_size, recipe.epochs, len(run.history)


def _pieces(items: list, size: int) -> Iterator[list]:
    return (items[start : start + size] for start in range(0, len(items), size))
