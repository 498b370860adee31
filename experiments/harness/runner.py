"""Measures jobs, and keeps of their earlier records what their nets bear out."""

import dataclasses
import itertools
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax

import deepconv as dc
from deepconv import settings
from deepconv.training import Member
from deepconv.training.distributed import messages
from deepconv.training.distributed.devices import choose_devices
from experiments import provenance
from experiments.harness import console, figures, records, scoring, training, tuning
from experiments.harness.console import say
from experiments.harness.jobs import Job, job_for
from experiments.harness.records import Record
from experiments.harness.request import Request


class Measured(NamedTuple):
    """A job's record, and its model or committee for each seed whose nets are at hand."""

    record: Record
    models: list[dc.Model | dc.Committee]


class _Plan(NamedTuple):
    """A job's earlier record, the seeds of that whose nets are stored, and those that it lacks."""

    job: Job
    earlier: Record | None
    stored: list[list[Member]]
    new: list[list[Member]]


def run(jobs: Mapping[str, Job], request: Request) -> tuple[dict[str, Measured], list[str]]:
    """What the named jobs measure until the deadline, and the points of a sweep that diverge."""
    known = records.read(request.results, next(iter(jobs.values())).experiment.name)
    # The first process writes the records, and all must agree on which seeds are left.
    device = messages.gather(provenance.describe_devices(choose_devices(request.devices)))[0]
    plans = {name: _plan(job, [] if request.again else known, device) for name, job in jobs.items()}
    measured, diverged = {}, []
    try:
        if request.again:
            _forget(list(jobs.values()), request)
        _announce(list(plans.values()), request, device)
        for name, plan in plans.items():
            late = request.deadline is not None and time.time() > request.deadline
            if plan.new and any(messages.gather(late)):  # whatever the others' clocks say
                raise TimeoutError
            try:
                measured[name] = _measure(name, plan)
            except FloatingPointError as error:
                if not request.sweep:
                    raise
                say(f"{name}: {error}")
                diverged.append(name)
    except TimeoutError:
        say(f"Out of time. {console.HOW_TO_RESUME}")
    if same := sum(each.record is plans[name].earlier for name, each in measured.items()):
        say(f"{same} of {len(jobs)} rows are already in {request.workdir}.")
    return measured, diverged


def _plan(job: Job, known: Sequence[Record], device: str) -> _Plan:
    """Builds on a record that has enough seeds, or to which this device can add some."""
    alike = [record for record in known if job.heading.items() <= record.items()]
    enough = [record for record in alike if record["seeds"] >= job.request.seeds]
    begun = [record for record in alike if "examples" in record and record["device"] == device]
    if not (earlier := next(iter(enough + begun), None)):
        return _Plan(job, None, [], job.seeds)
    done = earlier["seeds"]
    if done > job.request.seeds:
        job = job_for(job.experiment, job.row, dataclasses.replace(job.request, seeds=done))
    if "tuning" in earlier:
        job = tuning.best(job, earlier["tuning"])
    finished = [all(map(training.is_finished, seed)) for seed in job.seeds[:done]]
    stored = list(itertools.compress(job.seeds, messages.gather(finished)[0]))
    new = job.seeds[done:]
    # Only a net's folder shows whether its code has changed. So a record never stands alone, and
    # stands for nets that are gone only if no code of the user's trained them.
    recipes = tuple(member.recipe for member in (*job.members, *job.forerunners))
    if len(stored) == done or ((stored or new) and _is_built_in(recipes)):
        return _Plan(job, earlier, stored, new)
    return _Plan(job, None, [], job.seeds)


def _is_built_in(setting: Any) -> bool:
    if isinstance(setting, tuple):
        return all(map(_is_built_in, setting))
    if dataclasses.is_dataclass(setting) and settings.is_built_in(type(setting)):
        return all(_is_built_in(getattr(setting, f.name)) for f in dataclasses.fields(setting))
    return isinstance(setting, str | int | float | None)


def _measure(name: str, plan: _Plan) -> Measured:
    job, earlier, stored, new = plan
    if new:
        say(name)
    if errors := tuning.validation_errors(job):
        job = tuning.best(job, errors)
        new = job.seeds
    seeds = training.train(job, stored + new)
    tested = [scoring.as_tested(seed.models, job.row) for seed in seeds]
    models = [each if len(each) > 1 else each.members[0] for each in tested]
    if earlier and len(stored) == earlier["seeds"]:
        # No two trainings take the same time, so this tells whether the nets are the record's.
        seconds = scoring.training_seconds(m for seed in seeds[: len(stored)] for m in seed.models)
        earlier = earlier if math.isclose(seconds / len(stored), earlier["seconds"]) else None
    if earlier and not new:
        return Measured(earlier, models)
    first = len(stored) if earlier else 0
    record, result = scoring.score(job, seeds[first:], tested[first:])
    record = records.joined(earlier, record) if earlier else record
    say(f"{name}: {record['test_error']:.2f}% error")
    if jax.process_index() == 0:
        records.merge(job.request.results, [record])
        if not earlier:
            figures.draw_row(job, tested[0], result)
    return Measured(record, models)


def _forget(jobs: Sequence[Job], request: Request) -> None:
    """Removes the jobs' records and nets, all before any trains, since rows share nets."""
    platform = {"platform": choose_devices(request.devices)[0].platform}
    with messages.together():
        if jax.process_index() == 0:
            records.remove(request.results, [job.heading | platform for job in jobs])
            for job in jobs:
                training.discard(job)
                for override, trial in tuning.trials(job).items():
                    training.discard(trial)
                    training.discard(tuning.best(job, {override: 0}))


def _announce(plans: Sequence[_Plan], request: Request, device: str) -> None:
    if not (jobs := [plan.job for plan in plans if plan.new]):
        return
    nets = (
        net
        for plan in plans
        for member in itertools.chain(*plan.new)
        for net in (member, *plan.job.forerunners_of(member))
    )
    count = len({net.workdir for net in nets if not training.is_finished(net)})
    names = ", ".join(dict.fromkeys(job.row.name for job in jobs))
    data = "; ".join(dict.fromkeys(job.train.source or job.experiment.title for job in jobs))
    say(f"{data}, {request.budget} budget: {names}")
    say(f"Nets to train: {count}, on {device}, in {request.workdir}.")
    if more := sum(len(tuning.trials(job)) for job in jobs):
        say(f"Up to {more} more nets come first, to choose settings on validation data.")
    if request.validate:
        say("Errors are on a held-out tenth of the training set.")
        say("To score the test set, add --novalidate, or pass validate=False.")
    elif any(job.curve for job in jobs):
        say("Each epoch's validation error is on the test set, for the convergence figure only.")
