"""Brings an epoch's examples to the step: gathered on the device, or streamed from the host."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from deepconv import data, image, ops
from deepconv.training.clock import STEPS_PER_CALL
from deepconv.training.distributed.placement import Placement
from deepconv.training.runs.run import Run

STREAMED_CALL_BYTES = 1 << 28
"""On a CPU, the most bytes of images that one call takes from a stream."""
CPU_RESIDENT_BYTES = 250_000_000
"""A CPU's device array is a second copy of the images, so a larger set is streamed instead."""
WHOLE_EPOCH_MULTIPLICATIONS = 2e14
"""An accelerator takes a lighter epoch in one call: at most two minutes, at 10 TFLOP/s."""


class Call(NamedTuple):
    """The arguments of `step.advance` that follow the carry."""

    order: jax.Array
    examples: Any
    span: np.ndarray | None

    @property
    def steps(self) -> int:
        return self.order.shape[-2] if self.span is None else int(self.span[1] - self.span[0])


def create(
    by_device: Sequence[Sequence[Run]], placement: Placement, params: Any
) -> "Resident | Streamed":
    """The input pipeline of a group of runs, given one run's `params`. A streamed run is alone."""
    first = by_device[0][0]
    if not is_resident(first):
        return Streamed(first, placement)
    light = len(by_device[0]) * _most_multiplications(first, params) <= WHOLE_EPOCH_MULTIPLICATIONS
    whole_epochs = light and ops.native_platform() != "cpu" and not first.begun_epoch.steps
    return Resident([runs[0] for runs in by_device], placement, whole_epochs)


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
    """Keeps the examples on the device, and sends only each epoch's indices.

    Attributes:
        whole_epochs: Whether an epoch is one call, which cannot pause.
    """

    def __init__(self, runs: Sequence[Run], placement: Placement, whole_epochs: bool) -> None:
        self._placement, self.whole_epochs = placement, whole_epochs
        one_of_each = {run.recipe.preprocess: run for run in runs}
        prepared = {preprocess: _images(run) for preprocess, run in one_of_each.items()}
        self._examples = placement.put_examples(
            [(prepared[run.recipe.preprocess], run.data.labels) for run in runs]
        )

    def begin_epoch(self, orders: Sequence[np.ndarray], first: int) -> None:
        """Takes each run's `Run.order`, of which the steps from `first` on are yet to come."""
        self._order = self._placement.put(orders)

    def calls(self, first: int, stop: int) -> Iterator[Call]:
        """The calls that take the epoch's next steps, from `first` to before `stop`."""
        span = None if self.whole_epochs else np.array([first, stop], np.int32)
        yield Call(self._order, self._examples, span)


class Streamed:
    """Reads one network's batches ahead on the host, for data that does not fit on the device."""

    whole_epochs = False

    def __init__(self, run: Run, placement: Placement) -> None:
        self._data, self._placement = run.data, placement

    def begin_epoch(self, orders: Sequence[np.ndarray], first: int) -> None:
        """See `Resident`."""
        (self._order,) = orders
        self._indices = np.where(self._order < 0, self._order[:, :1], self._order)
        self._batches = data.stream(self._data, list(self._indices[first:]))

    def calls(self, first: int, stop: int) -> Iterator[Call]:
        """See `Resident`. The examples of each call are only its own batches."""
        (steps, size), on_cpu = self._order.shape, ops.native_platform() == "cpu"
        shape, dtype = self._data.image_shape, self._data.images.dtype
        fitting = STREAMED_CALL_BYTES // (size * math.prod(shape) * dtype.itemsize)
        # Every call has room for as many steps, so that one program serves them all.
        room = max(1, min(fitting, STEPS_PER_CALL, steps)) if on_cpu else 1
        places = np.arange(room * size, dtype=np.int32).reshape(room, size)
        for start in range(first, stop, room):
            count = min(room, stop - start)
            rows = start + np.minimum(np.arange(room), count - 1)
            images = np.zeros((room, size, *shape), dtype)
            for row, batch in enumerate(itertools.islice(self._batches, count)):
                images[row] = batch
            examples = images.reshape(-1, *shape), self._data.labels[self._indices[rows].ravel()]
            yield Call(
                self._placement.put([np.where(self._order[rows] < 0, -1, places)]),
                self._placement.put_examples([examples]),
                np.array([0, count], np.int32) if on_cpu else None,
            )


def _most_multiplications(run: Run, params: Any) -> int:
    """Those of an epoch's forward passes, if every convolution saw images of the full size."""
    pixels = math.prod(run.prepared_shape[:2])
    sizes = (leaf.size * (pixels if leaf.ndim > 3 else 1) for leaf in jax.tree.leaves(params))
    return len(run.data) * sum(sizes)


def _images(run: Run) -> np.ndarray:
    raw = np.asarray(run.data.images)
    if run.program.peak is not None:
        return raw
    return image.preprocess_all(run.recipe.preprocess, raw, peak=run.data.peak)
