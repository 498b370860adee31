"""Trains many networks, in groups that share one compiled step."""

import collections
import math
import time
from collections.abc import Iterator, Sequence

import jax

from deepconv.model import Model
from deepconv.training import clock, input_pipeline, loop
from deepconv.training.distributed.placement import OneNetwork, SideBySide
from deepconv.training.runs.run import Run


def train_own_share(
    waiting: list[Run],
    devices: list[jax.Device],
    per_device: int,
    options: loop.Options,
) -> dict[Run, Model]:
    """Deals the `waiting` runs to the devices, and trains what falls to this process."""
    local = [device for device in devices if device.process_index == jax.process_index()]
    own = [run for number, run in enumerate(waiting) if devices[number % len(devices)] in local]
    for run in own:
        run.claim()
    models: dict[Run, Model] = {}
    numbers, call_seconds = options.numbers, 0.0
    for group in _groups(own, local, per_device):
        if models and options.deadline and time.time() + call_seconds > options.deadline:
            raise TimeoutError(f"out of time after {len(models)} nets; run again to resume")
        title = f"net {', '.join(str(numbers[run] + 1) for run in group.runs)} of {len(numbers)}"
        try:
            trained = loop.train(group, [run.begin() for run in group.runs], options, title)
        except FloatingPointError as error:
            raise FloatingPointError(f"{title}: {error}") from None
        models.update(zip(group.runs, trained, strict=True))
        epoch_seconds = sum(model.history[-1]["seconds"] for model in trained)
        call_seconds = min(epoch_seconds, max(clock.SECONDS_PER_CALL))
    return models


def _groups(
    runs: Sequence[Run], devices: Sequence[jax.Device], per_device: int
) -> Iterator[loop.Group]:
    """Groups runs that can share a compiled step, with up to `per_device` on each device.

    A member's steps do not depend on its group, so any number of devices gives the same committee.
    """
    same_examples: dict[tuple[object, object], list[Run]] = collections.defaultdict(list)
    for run in runs:
        if input_pipeline.is_resident(run):
            same_examples[_steps_left(run), run.recipe.preprocess].append(run)
        else:
            yield loop.Group([[run]], OneNetwork(devices[:1]))
    same_work: dict[object, list[list[Run]]] = collections.defaultdict(list)
    for (steps, _), alike in same_examples.items():
        for on_device in _chunks(alike, min(per_device, math.ceil(len(alike) / len(devices)))):
            same_work[steps, len(on_device)].append(on_device)
    for lists in same_work.values():
        for by_device in _chunks(lists, len(devices)):
            used, each = devices[: len(by_device)], len(by_device[0])
            alone = len(used) == each == 1
            yield loop.Group(by_device, OneNetwork(used) if alone else SideBySide(used, each))


def _steps_left(run: Run) -> object:
    """Equal for runs that can take all their remaining steps together."""
    recipe = run.recipe
    done = len(run.history), run.begun_epoch.steps
    return run.program, run.prepared_shape, recipe.batch_size, recipe.epochs, done


def _chunks(items: list, size: int) -> Iterator[list]:
    return (items[start : start + size] for start in range(0, len(items), size))
