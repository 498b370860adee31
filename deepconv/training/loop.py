"""The one training loop."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import compilation
from deepconv.data import Dataset
from deepconv.model import Model, evaluate
from deepconv.training import callbacks, input_pipeline, step
from deepconv.training.clock import Clock
from deepconv.training.distributed import messages
from deepconv.training.distributed.placement import Placement
from deepconv.training.progress import Progress
from deepconv.training.runs.checkpoints import BegunEpoch
from deepconv.training.runs.run import Run


@dataclasses.dataclass(frozen=True)
class Options:
    """See `fit_members`. `numbers` has each run's place in its committee."""

    validation: Dataset | None
    progress: bool
    deadline: float | None
    callbacks: Sequence[callbacks.Callback]
    numbers: Mapping[Run, int]


@dataclasses.dataclass(frozen=True)
class Group:
    """Runs that train in one compiled step, from the same point on.

    Attributes:
        by_device: An equally long list for each device; or one run, which may use many devices.
        placement: Where their arrays lie.
    """

    by_device: Sequence[Sequence[Run]]
    placement: Placement

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.by_device for run in runs]


def train(group: Group, states: Sequence[step.State], options: Options, title: str) -> list[Model]:
    """Takes the runs of `group` from `states` to their last epoch, showing `title` meanwhile."""
    first = group.runs[0]
    progress = Progress(
        title,
        epochs=first.recipe.epochs,
        steps=first.steps_per_epoch,
        done=(len(first.history), first.begun_epoch.steps),
        shown=options.progress,
    )
    with contextlib.closing(progress):
        loop = _Loop(group, states, options, progress)
        for epoch in range(len(first.history) + 1, first.recipe.epochs + 1):
            loop.train_epoch(epoch)
            loop.finish_epoch(epoch)
            if not loop.unfinished:
                break
            loop.pause(epoch, steps=0)
    return [loop.models[run] for run in group.runs]


class _Loop:
    """A group in training.

    Attributes:
        unfinished: The runs that go on, by their place in the group.
        models: Those of the others.
    """

    def __init__(
        self, group: Group, states: Sequence[step.State], options: Options, progress: Progress
    ) -> None:
        self._runs, self._placement = group.runs, group.placement
        self._options, self._progress = options, progress
        self.unfinished = dict(enumerate(self._runs))
        self.models: dict[Run, Model] = {}
        params = states[0].variables["params"]
        self._pipeline = input_pipeline.create(group.by_device, self._placement, params)
        self._state = self._placement.put(states)
        self._stepper = _Stepper(self._placement, self._runs[0])
        self._clock = Clock(options.deadline)
        self._steps = self._runs[0].steps_per_epoch

    def train_epoch(self, epoch: int) -> None:
        """Takes the steps that `epoch` has left, with a pause every few seconds."""
        began, taken = time.perf_counter(), self._runs[0].begun_epoch.steps
        self._pipeline.begin_epoch([run.order(epoch) for run in self._runs], taken)
        totals = self._placement.put([run.begun_epoch.totals for run in self._runs])
        while True:
            count = min(self._of_all_processes(self._clock.steps_per_call))
            stop = self._steps if self._pipeline.whole_epochs else min(taken + count, self._steps)
            for call in self._pipeline.calls(taken, stop):
                self._state, totals = self._stepper((self._state, totals), call)
                sums = self._placement.get(totals)  # waits for the device
                for place, run in self.unfinished.items():
                    _refuse_divergence(run, int(sums[place].diverged_at))
                self._progress.advance(call.steps)
            compiling = self._stepper.take_compile_seconds()
            seconds = time.perf_counter() - began - compiling
            self._clock.count(stop - taken, seconds)
            share = 1 / len(self._runs)
            for run, its_sums in zip(self._runs, sums, strict=True):
                run.begun_epoch = run.begun_epoch.after(
                    stop, its_sums, seconds * share, compiling * share
                )
            if (taken := stop) == self._steps:
                return
            self.pause(epoch, steps=taken)
            began = time.perf_counter()

    def finish_epoch(self, epoch: int) -> None:
        """Records `epoch`, tells the callbacks, and finishes the runs for which it is the last."""
        fetch = functools.cache(
            lambda: self._placement.get((self._state.variables, self._state.average))
        )
        variables = functools.cache(lambda at: self._runs[at].model_variables(*fetch()[at]))
        ending = [
            place
            for place, run in self.unfinished.items()
            if self._report(run, epoch, functools.partial(variables, place))
            or epoch == run.recipe.epochs
        ]
        lines = [run.history[-1] for run in self.unfinished.values()]
        self._progress.finish_epoch(lines, last=len(ending) == len(lines))
        for run in self._runs:
            run.begun_epoch = BegunEpoch()
        if ending:
            self._fetch()  # refuses weights that are not finite
        for place in ending:  # its steps go on while others need them, but no longer count
            run = self.unfinished.pop(place)
            self.models[run] = run.finish(variables(place))

    def _report(self, run: Run, epoch: int, variables: Callable[..., Any]) -> bool:
        """Adds a line to the history of `run`. Returns whether a callback stops it."""
        options = self._options
        metrics = {"epoch": epoch} | _training_metrics(run, self._stepper.metric_names)
        if options.validation is not None:
            metrics |= _validation_metrics(run, variables(), options.validation)
        run.record(self._of_all_processes(metrics)[0])
        run.keep_if_best(variables)
        if not options.callbacks:
            return False
        stops = callbacks.notify(
            options.callbacks,
            run.history,
            lambda: run.model(variables()),
            member=options.numbers.get(run),
            leads=not self._placement.spans_processes or jax.process_index() == 0,
        )
        return any(self._of_all_processes(stops))

    def pause(self, epoch: int, *, steps: int) -> None:
        """Checkpoints if it is time to, and stops at the deadline. `steps` is 0 between epochs."""
        late = self._clock.is_late(self._steps - steps, within_epoch=steps > 0)
        late = any(self._of_all_processes(late))
        due = late or self._clock.checkpoint_is_due(within_epoch=steps > 0)
        # Asking for a folder first records the probe, which must not count as the time of saving.
        if due and [run for run in self.unfinished.values() if run.own_folder()]:
            with self._clock.saving():
                for run, state in self._fetch().items():
                    run.checkpoint(state)
        if late:
            where = f"at step {steps} of" if steps else "after"
            raise TimeoutError(f"out of time {where} epoch {epoch}; run again to resume")

    def _fetch(self) -> dict[Run, step.State]:
        """The states on the host. The loss shows a bad update only one step later, so check."""
        states = self._placement.get(self._state)
        for place, run in self.unfinished.items():
            leaves = jax.tree.leaves(states[place].variables)
            if not all(np.isfinite(leaf).all() for leaf in leaves):
                _refuse_divergence(run, int(states[place].step))
        return {run: states[place] for place, run in self.unfinished.items()}

    def _of_all_processes(self, value: Any) -> list[Any]:
        """Processes that share each step must decide alike, though their clocks differ."""
        return messages.gather(value) if self._placement.spans_processes else [value]


class _Stepper:
    """Calls the compiled step, and keeps the time of its compilation apart.

    Attributes:
        metric_names: Those of the task's own metrics, known after the first call.
    """

    def __init__(self, placement: Placement, run: Run) -> None:
        key, self._net = (placement.layout, run.program), run.recipe.net
        self._advance = run.shared.get(key, lambda: placement.advance(run.program))
        self._teacher = placement.put_shared(run.teacher_variables)
        self._spans_processes = placement.spans_processes
        self.metric_names: list[str] = []
        self._compiled: Any = None
        self._compile_seconds = 0.0

    def __call__(self, carry: Any, call: input_pipeline.Call) -> Any:
        """Runs `step.advance`."""
        if jax.config.values["jax_disable_jit"] or not jax.debug_nans.value:
            return self._run_compiled(carry, call)
        with jax.debug_nans(False):  # which would only name the loop over the steps
            result = self._run_compiled(jax.tree.map(jnp.copy, carry), call)  # it is donated
        if any(jnp.isnan(leaf).any() for leaf in jax.tree.leaves(result)):
            with jax.disable_jit():
                self._advance(carry, *call, self._teacher)
        return result

    def _run_compiled(self, carry: Any, call: input_pipeline.Call) -> Any:
        if self._compiled is None:
            began = time.perf_counter()
            options = self._net.compiler_options()
            self._compiled = compilation.compiled(
                self._advance, carry, *call, self._teacher, options=options
            )
            if self._spans_processes:  # a first collective waits only 30 s for a slower compiler
                messages.gather()
            self._compile_seconds = time.perf_counter() - began
        carry, names = self._compiled(carry, *call, self._teacher)
        self.metric_names = sorted(names)
        return carry

    def take_compile_seconds(self) -> float:
        seconds, self._compile_seconds = self._compile_seconds, 0.0
        return seconds


def _training_metrics(run: Run, names: Sequence[str]) -> dict[str, float]:
    """One run's figures for an epoch. The runs of a group share its time equally."""
    epoch, examples = run.begun_epoch, len(run.data)
    return {
        "loss": float(epoch.totals.loss) / examples,
        "train_error": 100 * float(epoch.totals.mistakes) / examples,
        **{n: float(x) / examples for n, x in zip(names, epoch.totals.metrics, strict=False)},
        "images_per_second": examples / epoch.seconds,
        "seconds": epoch.seconds,
        "compile_seconds": epoch.compile_seconds,
    }


def _validation_metrics(run: Run, variables: Any, validation: Dataset) -> dict[str, float]:
    model, precision = run.model(variables), run.recipe.precision
    result = evaluate(model, validation, key=run.member.key, precision=precision)
    figures = {"error": result.error} | result.metrics
    return {f"validation_{name}": float(value) for name, value in figures.items()}


def _refuse_divergence(run: Run, at_step: int) -> None:
    if at_step:
        run.mark_diverged()
        raise FloatingPointError(
            f"training diverged at step {at_step}: the loss is not finite, or above"
            f" {step.DIVERGED_LOSS:g}. Lower the learning rate and run again; the same folder will"
            " do, and earlier checkpoints are kept"
        )
