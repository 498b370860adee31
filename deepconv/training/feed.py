"""Brings an epoch's examples to the step: gathered on the device, or streamed from the host."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from deepconv import data, image, ops
from deepconv.training.placement import Placement
from deepconv.training.run import Run

SECONDS_PER_CALL = 2.0
"""On a CPU, how long a call runs before progress is shown. Each call maps its memory afresh."""
CPU_RESIDENT_BYTES = 1_000_000_000
"""A CPU's device array is a second copy of the images, so a larger set is streamed instead."""


class Call(NamedTuple):
    """The arguments of `step.advance` that follow the carry."""

    order: jax.Array
    examples: Any
    span: np.ndarray | None

    @property
    def steps(self) -> int:
        return self.order.shape[-2] if self.span is None else int(self.span[1] - self.span[0])


def for_lanes(lanes: Sequence[Sequence[Run]], placement: Placement) -> "Resident | Streamed":
    """The feed of some lanes of runs. Only a run that trains alone can be streamed."""
    firsts = [lane[0] for lane in lanes]
    if is_resident(firsts[0]):
        return Resident(firsts, placement)
    return Streamed(firsts[0], placement)


def is_resident(run: Run) -> bool:
    """Whether the whole data set is kept on the device, raw or preprocessed."""
    if run.program.peak is None:
        return True
    dataset = run.data
    memory = jax.local_devices()[0].memory_stats() or {}
    size = math.prod(dataset.images.shape) * dataset.images.dtype.itemsize
    limit = memory["bytes_limit"] / 3 if "bytes_limit" in memory else CPU_RESIDENT_BYTES
    return dataset.in_memory and size <= limit


class Resident:
    """Keeps the examples on the device, and sends only each epoch's indices."""

    def __init__(self, lanes: Sequence[Run], placement: Placement) -> None:
        self._placement = placement
        self._steps_per_call = 1
        one_of_each = {run.recipe.preprocess: run for run in lanes}
        prepared = {preprocess: _images(run) for preprocess, run in one_of_each.items()}
        self._examples = placement.put_examples(
            [(prepared[run.recipe.preprocess], run.data.labels) for run in lanes]
        )

    def calls(self, orders: Sequence[np.ndarray]) -> Iterator[Call]:
        """The calls that make an epoch, given each run's `Run.order`."""
        order = self._placement.put(orders)
        # Processes must make the same calls, so they cannot go by their clocks.
        if ops.native_platform() != "cpu" or self._placement.spans_processes:
            yield Call(order, self._examples, None)
            return
        first, steps = 0, len(orders[0])
        while first < steps:
            stop = min(first + self._steps_per_call, steps)
            began = time.perf_counter()
            yield Call(order, self._examples, np.array([first, stop], np.int32))
            pace = (stop - first) / (time.perf_counter() - began)
            self._steps_per_call = max(1, round(pace * SECONDS_PER_CALL))
            first = stop


class Streamed:
    """Reads one network's batches ahead on the host, for data that does not fit on the device."""

    def __init__(self, run: Run, placement: Placement) -> None:
        self._data, self._placement = run.data, placement

    def calls(self, orders: Sequence[np.ndarray]) -> Iterator[Call]:
        """A call for each batch, whose examples are only that batch."""
        (order,) = orders
        indices = np.where(order < 0, order[:, :1], order)
        places = np.where(order < 0, -1, np.arange(order.shape[1], dtype=np.int32))
        batches = data.stream(self._data, list(indices))
        for images, chosen, place in zip(batches, indices, places, strict=True):
            examples = self._placement.put_examples([(images, self._data.labels[chosen])])
            yield Call(self._placement.put([place[None]]), examples, None)


def _images(run: Run) -> np.ndarray:
    raw = np.asarray(run.data.images)
    if run.program.peak is not None:
        return raw
    return image.preprocess_all(run.recipe.preprocess, raw, peak=run.data.peak)
