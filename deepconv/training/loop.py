"""The one training loop."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import compilation, ops
from deepconv.data import Dataset
from deepconv.model import Model, evaluate
from deepconv.training import input_pipeline, step
from deepconv.training.distributed import messages
from deepconv.training.distributed.placement import Placement
from deepconv.training.progress import Progress
from deepconv.training.runs.run import Run

CHECKPOINT_SHARE = 0.03
"""Where saving every epoch would take more than this share of the time, some are skipped."""
QUICK_SAVE_SECONDS = 0.02


@dataclasses.dataclass(frozen=True)
class Options:
    """What does not change the trained weights. See `fit_members`."""

    validation: Dataset | None
    progress: bool
    deadline: float | None


@dataclasses.dataclass(frozen=True)
class Wave:
    """Runs that take their steps together, as lanes of equal depth, from the same epoch on."""

    lanes: Sequence[Sequence[Run]]
    placement: Placement

    @property
    def runs(self) -> list[Run]:
        return [run for lane in self.lanes for run in lane]


def train(wave: Wave, states: Sequence[step.State], options: Options, title: str) -> list[Model]:
    """Takes the runs of `wave` from `states` to their last epoch, showing `title` meanwhile."""
    runs, placement = wave.runs, wave.placement
    first = runs[0]
    epochs, done = first.recipe.epochs, len(first.history)
    source = input_pipeline.for_lanes(wave.lanes, placement)
    state = placement.put(states)
    stepper, saver = _Stepper(placement, first.program), _Saver(wave)
    progress = Progress(
        title, epochs=epochs, steps=first.steps_per_epoch, done=done, shown=options.progress
    )
    with contextlib.closing(progress):
        for epoch in range(done + 1, epochs + 1):
            began = time.perf_counter()
            totals = placement.put([step.NO_TOTALS] * len(runs))
            for call in source.calls([run.order(epoch) for run in runs]):
                state, totals = stepper((state, totals), call)
                sums = placement.get(totals)  # waits for the device
                _refuse_divergence(max(int(each.diverged_at) for each in sums))
                progress.advance(call.steps)
            compiling = stepper.take_compile_seconds()
            seconds = time.perf_counter() - began - compiling
            extras = _validate(wave, state, options.validation)
            for run, total, extra in zip(runs, sums, extras, strict=True):
                run.record({"epoch": epoch} | _metrics(wave, total, seconds, compiling) | extra)
            progress.finish_epoch([run.history[-1] for run in runs])
            if epoch < epochs:
                late = _would_be_late(placement, options.deadline, seconds)
                saver.save(state, at_any_cost=late)
                if late:
                    raise TimeoutError(f"out of time after epoch {epoch}; run again to resume")
    finals = _fetch(placement, state)
    return [run.finish(final.variables) for run, final in zip(runs, finals, strict=True)]


class _Stepper:
    """Calls the compiled step, and keeps the time of its compilation apart."""

    def __init__(self, placement: Placement, program: step.Program) -> None:
        self._advance = placement.advance(program)
        self._spans_processes = placement.spans_processes
        self._compiled: Any = None
        self._compile_seconds = 0.0

    def __call__(self, carry: Any, call: input_pipeline.Call) -> Any:
        """Runs `step.advance`."""
        if jax.config.values["jax_disable_jit"]:
            return self._advance(carry, *call)
        if not jax.debug_nans.value:
            return self._run_compiled(carry, call)
        with jax.debug_nans(False):  # which would only name the loop over the steps
            result = self._run_compiled(jax.tree.map(jnp.copy, carry), call)  # it is donated
        if any(jnp.isnan(leaf).any() for leaf in jax.tree.leaves(result)):
            with jax.disable_jit():
                self._advance(carry, *call)
        return result

    def _run_compiled(self, carry: Any, call: input_pipeline.Call) -> Any:
        if self._compiled is None:
            began = time.perf_counter()
            options = ops.compiler_options()
            self._compiled = compilation.compiled(self._advance, carry, *call, options=options)
            if self._spans_processes:  # a first collective waits only 30 s for a slower compiler
                messages.gather()
            self._compile_seconds = time.perf_counter() - began
        return self._compiled(carry, *call)

    def take_compile_seconds(self) -> float:
        seconds, self._compile_seconds = self._compile_seconds, 0.0
        return seconds


class _Saver:
    """Checkpoints after every epoch, unless epochs are so short that saving would slow them."""

    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._next_save = 0.0

    def save(self, state: Any, *, at_any_cost: bool) -> None:
        began = time.perf_counter()
        runs = self._wave.runs
        if not any(run.claimed for run in runs) or (began < self._next_save and not at_any_cost):
            return
        for run, its_state in zip(runs, _fetch(self._wave.placement, state), strict=True):
            run.checkpoint(its_state)
        cost = time.perf_counter() - began
        quick = ops.native_platform() == "cpu" and cost < QUICK_SAVE_SECONDS
        self._next_save = 0 if quick else began + cost / CHECKPOINT_SHARE


def _metrics(wave: Wave, total: step.Totals, seconds: float, compiling: float) -> dict[str, float]:
    """One run's figures for an epoch. The runs of a wave share its time equally."""
    runs, examples = len(wave.runs), len(wave.runs[0].data)
    return {
        "loss": float(total.loss) / examples,
        "train_error": 100 * float(total.mistakes) / examples,
        "images_per_second": examples * runs / seconds,
        "seconds": seconds / runs,
        "compile_seconds": compiling / runs,
    }


def _would_be_late(placement: Placement, deadline: float | None, seconds: float) -> bool:
    """Whether `seconds` more would pass the deadline, by the clock of any process of the step."""
    late = deadline is not None and time.time() + seconds > deadline
    return any(messages.gather(late)) if placement.spans_processes else late


def _validate(wave: Wave, state: Any, validation: Dataset | None) -> list[dict[str, float]]:
    if validation is None:
        return [{}] * len(wave.runs)
    errors = []
    for run, variables in zip(wave.runs, wave.placement.get(state.variables), strict=True):
        model, key = run.model(variables), run.member.key
        errors.append(evaluate(model, validation, key=key, precision=run.recipe.precision).error)
    return [{"validation_error": error} for error in errors]


def _fetch(placement: Placement, state: Any) -> list[step.State]:
    """The states on the host. The loss shows a bad update only one step later, so check here."""
    states = placement.get(state)
    for each in states:
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(each.variables)):
            _refuse_divergence(int(each.step))
    return states


def _refuse_divergence(at_step: int) -> None:
    if at_step:
        raise FloatingPointError(
            f"training diverged at step {at_step}: the loss is not finite, or above"
            f" {step.DIVERGED_LOSS:g}. Lower the learning rate; earlier checkpoints are kept"
        )
