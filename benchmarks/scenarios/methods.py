"""What a recipe's methods and a callback add to the time of training."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import deepconv as dc
from benchmarks.runner.timing import Record, record
from deepconv import compilation
from deepconv.training import Member, callbacks, step
from deepconv.training.runs.run import Run

VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "ema=0.99": {"ema": 0.99},
    "mixup=0.2": {"mixup": 0.2},
    "frozen=-1": {"frozen": -1},
}


def cost(folder: Path, net: str, batch: int, rounds: int) -> Iterator[Record]:
    """Times single steps of each variant in turn, and compares each with the plain one beside it.

    A callback runs once an epoch, so its share is that of an epoch of one step.
    """
    plain = dc.Recipe(dc.nets.parse(net), batch_size=batch)
    shape, (classes,) = plain.net.input_shape, plain.net.output_shape(())
    images = np.random.default_rng(0).integers(0, 256, (batch, *(shape or ())), np.uint8)
    data = dc.data.Dataset(images, np.arange(batch) % classes)
    jobs = {name: _Step(plain.replace(**fields), data) for name, fields in VARIANTS.items()}
    turns = [{name: job() for name, job in jobs.items()} | _idle_callback() for _ in range(rounds)]
    for name in turns[0]:
        share = statistics.median(turn[name] / turn["plain"] for turn in turns)
        yield record("deepconv", name, [turn[name] for turn in turns]) | {
            "percent_of_a_step": 100 * share
        }


class _Step:
    """Takes one of the loop's compiled steps, and gives its seconds."""

    def __init__(self, recipe: dc.Recipe, data: dc.data.Dataset) -> None:
        run = Run(Member(jax.random.key(0), recipe.replace(epochs=10**6)), data)
        self._carry = run.begin(), step.NO_TOTALS
        self._call = jax.device_put((run.order(1), (data.images, data.labels), None))
        advance = compilation.jit(step.advance, run.program, donate_argnums=0)
        self._advance = advance.lower(self._carry, *self._call).compile(
            recipe.net.compiler_options()
        )

    def __call__(self) -> float:
        began = time.perf_counter()
        self._carry, _ = jax.block_until_ready(self._advance(self._carry, *self._call))
        return time.perf_counter() - began


def _idle_callback() -> dict[str, float]:
    no_model: Any = None
    began = time.perf_counter()
    callbacks.notify([lambda _: None], [{"epoch": 1}], no_model, member=None, leads=True)
    return {"a callback that does nothing, alone": time.perf_counter() - began}
