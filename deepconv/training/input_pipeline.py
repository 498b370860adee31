"""Brings an epoch's examples to the step: gathered on the device, or streamed from the host."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from deepconv import data, image, ops
from deepconv.training.distributed.placement import Placement
from deepconv.training.runs.run import Run

SECONDS_PER_CALL = (2.0, 15.0)
"""On a CPU, the least and the most that a call should take. Progress shows between calls."""
STEPS_PER_CALL = 16
"""Within those bounds. Each call maps its memory afresh, which can cost half a step."""
STREAMED_CALL_BYTES = 1 << 28
"""On a CPU, the most bytes of images that one call takes from a stream."""
CPU_RESIDENT_BYTES = 250_000_000
"""A CPU's device array is a second copy of the images, so a larger set is streamed instead."""


class Call(NamedTuple):
    """The arguments of `step.advance` that follow the carry."""

    order: jax.Array
    examples: Any
    span: np.ndarray | None

    @property
    def steps(self) -> int:
        return self.order.shape[-2] if self.span is None else int(self.span[1] - self.span[0])


def create(by_device: Sequence[Sequence[Run]], placement: Placement) -> "Resident | Streamed":
    """The input pipeline of a group of runs. Only a run that trains alone can be streamed."""
    firsts = [runs[0] for runs in by_device]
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

    def __init__(self, runs: Sequence[Run], placement: Placement) -> None:
        self._placement = placement
        self._pacer = _Pacer()
        one_of_each = {run.recipe.preprocess: run for run in runs}
        prepared = {preprocess: _images(run) for preprocess, run in one_of_each.items()}
        self._examples = placement.put_examples(
            [(prepared[run.recipe.preprocess], run.data.labels) for run in runs]
        )

    def calls(self, orders: Sequence[np.ndarray]) -> Iterator[Call]:
        """The calls that make an epoch, given each run's `Run.order`."""
        order = self._placement.put(orders)
        if not _is_paced(self._placement):
            yield Call(order, self._examples, None)
            return
        for span in self._pacer.spans(len(orders[0])):
            yield Call(order, self._examples, np.array(span, np.int32))


class Streamed:
    """Reads one network's batches ahead on the host, for data that does not fit on the device."""

    def __init__(self, run: Run, placement: Placement) -> None:
        self._data, self._placement = run.data, placement
        self._pacer = _Pacer()

    def calls(self, orders: Sequence[np.ndarray]) -> Iterator[Call]:
        """The calls that make an epoch. The examples of each are only its own batches."""
        (order,) = orders
        indices = np.where(order < 0, order[:, :1], order)
        batches = data.stream(self._data, list(indices))
        size, paced = order.shape[1], _is_paced(self._placement)
        shape, dtype = self._data.image_shape, self._data.images.dtype
        fitting = STREAMED_CALL_BYTES // (size * math.prod(shape) * dtype.itemsize)
        # Every call has room for as many steps, so that one program serves them all.
        room = max(1, min(fitting, STEPS_PER_CALL, len(order))) if paced else 1
        places = np.arange(room * size, dtype=np.int32).reshape(room, size)
        for first, stop in self._pacer.spans(len(order), most=room):
            rows = np.minimum(np.arange(first, first + room), stop - 1)
            images = np.zeros((room, size, *shape), dtype)
            for row, batch in enumerate(itertools.islice(batches, stop - first)):
                images[row] = batch
            examples = images.reshape(-1, *shape), self._data.labels[indices[rows].ravel()]
            yield Call(
                self._placement.put([np.where(order[rows] < 0, -1, places)]),
                self._placement.put_examples([examples]),
                np.array([0, stop - first], np.int32) if paced else None,
            )


def _is_paced(placement: Placement) -> bool:
    # Processes must make the same calls, so they cannot go by their clocks.
    return ops.native_platform() == "cpu" and not placement.spans_processes


class _Pacer:
    """Cuts epochs into calls, going by how long the last one took."""

    def __init__(self) -> None:
        self._steps_per_call = 1

    def spans(self, steps: int, *, most: int | None = None) -> Iterator[tuple[int, int]]:
        first = 0
        while first < steps:
            stop = min(first + min(self._steps_per_call, most or steps), steps)
            began = time.perf_counter()
            yield first, stop
            pace = (stop - first) / (time.perf_counter() - began)
            fewest, longest = (pace * seconds for seconds in SECONDS_PER_CALL)
            self._steps_per_call = max(1, round(min(max(STEPS_PER_CALL, fewest), longest)))
            first = stop


def _images(run: Run) -> np.ndarray:
    raw = np.asarray(run.data.images)
    if run.program.peak is not None:
        return raw
    return image.preprocess_all(run.recipe.preprocess, raw, peak=run.data.peak)
