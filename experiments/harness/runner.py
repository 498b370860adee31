"""Trains those rows of an experiment that are not finished."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import Any

import filelock
import jax

import deepconv as dc
from deepconv.training import Member, fit_members
from deepconv.training.distributed import messages
from deepconv.training.distributed.devices import choose_devices
from deepconv.training.runs import folders
from experiments import provenance
from experiments.harness import figures, records, scoring
from experiments.harness.console import say
from experiments.harness.jobs import Job, job_for
from experiments.harness.records import Record
from experiments.harness.request import Request


def run(jobs: Sequence[Job], request: Request) -> list[Record]:
    """Measures the rows and seeds that `WORKDIR/results.json` lacks; returns the rows' records.

    When the deadline comes, it returns those that are finished.
    """
    known = records.read(request.results, jobs[0].experiment.name)
    # The first process writes the records, and all must agree on which seeds are left.
    device = messages.gather(provenance.describe_devices(choose_devices(request.devices)))[0]
    earlier = [_earlier(job, known, device) for job in jobs]
    if done := sum(r["seeds"] >= request.seeds for r in earlier if r):
        say(f"{done} of {len(jobs)} rows are already in {request.workdir}.")
    _announce(jobs, request, device)
    found = []
    try:
        for job, record in zip(jobs, earlier, strict=True):
            if not record or record["seeds"] < request.seeds:
                late = request.deadline is not None and time.time() > request.deadline
                if any(messages.gather(late)):  # all processes stop, whatever their clocks say
                    raise TimeoutError
                say(job.row.name)
                record = _measure(job, record)
                say(f"{job.row.name}: {record['test_error']:.2f}% error")
            found.append(record)
    except TimeoutError:
        say("Out of time. The same command goes on from here.")
    return found


def _earlier(job: Job, known: Sequence[Record], device: str) -> Record | None:
    """The job's record, if it has enough seeds or if more can be added on this device."""
    alike = [record for record in known if job.heading.items() <= record.items()]
    enough = [record for record in alike if record["seeds"] >= job.request.seeds]
    begun = [record for record in alike if "examples" in record and record["device"] == device]
    return next(iter(enough + begun), None)


def _measure(job: Job, earlier: Record | None) -> Record:
    """Trains and scores the seeds that the `earlier` record lacks, and returns that of all."""
    if _is_tuned(job):
        job = _tuned(job, earlier["tuning"] if earlier else _validation_errors(job))
    seeds = job.seeds[earlier["seeds"] if earlier else 0 :]
    record, first = scoring.score(job, *_train(job, seeds))
    record = records.joined(earlier, record) if earlier else record
    if jax.process_index() == 0:
        records.merge(job.request.results, [record])
        if not earlier:
            figures.draw_row(job, *first)
    return record


def _is_tuned(job: Job) -> bool:
    """A trial runs what its flags say, and the published recipe is fixed."""
    return bool(job.row.tuning) and job.request.budget == "fast" and not job.request.trial


def _tuned(job: Job, errors: dict[str, float]) -> Job:
    """The job under the override that has the least of these validation errors."""
    best = dataclasses.replace(job.request, set=[min(errors, key=errors.__getitem__)])
    row = dataclasses.replace(job.row, fast=[*map(best.recipe, job.row.recipes("fast"))])
    heading = job.heading | {"tuning": errors}
    return dataclasses.replace(job_for(job.experiment, row, job.request), heading=heading)


def _validation_errors(job: Job) -> dict[str, float]:
    """The error of the row's first net on held-out examples, under each of its overrides."""
    alone, errors = dataclasses.replace(job.row, fast=job.row.recipes("fast")[0]), {}
    for override in job.row.tuning:
        request = dataclasses.replace(job.request, seeds=1, validate=True, set=[override])
        trial = job_for(job.experiment, alone, request)
        [[model]], _ = _train(trial, trial.seeds)
        errors[override] = dc.evaluate(model, trial.test, key=jax.random.key(0)).error
        say(f"{job.row.name} with {override}: {errors[override]:.2f}% error on validation data")
    return errors


def _announce(jobs: Sequence[Job], request: Request, device: str) -> None:
    nets = {member.workdir for job in jobs for member in job.members}
    count = sum(not folders.is_finished(folder) for folder in nets if folder)
    names = ", ".join(dict.fromkeys(job.row.name for job in jobs))
    say(f"{jobs[0].experiment.title}, {request.budget} budget: {names}")
    say(f"Nets to train: {count}, on {device}. The same command resumes in {request.workdir}.")
    if tuning := sum(len(job.row.tuning) for job in jobs if _is_tuned(job)):
        say(f"Up to {tuning} more nets come first, to choose settings on validation data.")
    if any(job.curve for job in jobs) and not request.validate:
        say("Each epoch's validation error is on the test set, for the convergence figure only.")


def _train(job: Job, seeds: list[list[Member]]) -> tuple[list[list[dc.Model]], list[dc.Model]]:
    """The models of each seed, and the pre-trained ones that they started from, if any."""
    request, members = job.request, [member for seed in seeds for member in seed]
    first = [job.pretraining[member] for member in members if job.pretraining]
    options: dict[str, Any] = {"devices": request.devices, "deadline": request.deadline}
    with _sole_trainer(members, request.deadline):
        starts = fit_members(first, job.whole, **options) if first else []
        for number, start in enumerate(starts):
            members[number] = dataclasses.replace(members[number], start=start)
        validation = job.test if job.curve else None
        models = fit_members(
            members, job.train, validation=validation, per_device=request.per_device, **options
        )
    size = len(seeds[0])
    return [models[start : start + size] for start in range(0, len(models), size)], starts


@contextlib.contextmanager
def _sole_trainer(members: Sequence[Member], deadline: float | None) -> Iterator[None]:
    """Waits for any other command that is training these nets, so as to reuse them."""
    # The processes of one command share its nets on purpose.
    workdirs = [m.workdir for m in members if m.workdir and jax.process_count() == 1]
    with contextlib.ExitStack() as held:
        for folder in sorted(workdirs):
            lock = filelock.FileLock(folder / ".lock")
            try:
                held.enter_context(lock.acquire(timeout=0))
            except filelock.Timeout:
                say(f"Waiting for another command, which is training {folder}.")
                patience = -1 if deadline is None else max(0, deadline - time.time())
                held.enter_context(lock.acquire(timeout=patience))
        yield
