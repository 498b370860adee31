"""Trains those rows of an experiment that are not finished."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence

import filelock
import jax

import deepconv as dc
from deepconv.training import fit_members
from deepconv.training.distributed import messages
from deepconv.training.distributed.devices import choose_devices
from deepconv.training.runs import folders
from experiments import provenance
from experiments.harness import estimate, records, scoring
from experiments.harness.jobs import Job, Request, job_for
from experiments.harness.records import Record
from experiments.harness.rows import Experiment, Row
from experiments.harness.trial import Trial


def run(experiment: Experiment, rows: Sequence[Row], request: Request) -> list[Record]:
    """Measures the rows and seeds that `WORKDIR/results.json` lacks; returns the rows' records.

    When the deadline comes, it returns those that are finished.
    """
    path = request.workdir / "results.json"
    jobs = [job_for(experiment, row, request) for row in rows]
    known = records.read(path)
    # The first process writes the records, and all must agree on which seeds are left.
    device = messages.gather(provenance.describe_devices(choose_devices(request.devices)))[0]
    found: dict[str, Record] = {}
    waiting: list[tuple[Job, Record | None]] = []
    for job in jobs:
        heading = _heading(experiment, job, request)
        alike = [record for record in known if heading.items() <= record.items()]
        if enough := [record for record in alike if record["seeds"] >= request.seeds]:
            found[job.row.name] = enough[0]
        else:
            begun = (r for r in alike if "examples" in r and r["device"] == device)
            waiting.append((job, next(begun, None)))
    rest = [job.after(earlier["seeds"] if earlier else 0) for job, earlier in waiting]
    _announce(experiment, rest, len(jobs), request)
    try:
        for job, earlier in waiting:
            late = request.deadline is not None and time.time() > request.deadline
            if any(messages.gather(late)):  # all processes stop, whatever their clocks say
                raise TimeoutError
            _say(job.row.name)
            record = found[job.row.name] = _measure(experiment, job, earlier, request)
            _say(f"{job.row.name}: {record['test_error']:.2f}% error")
            if jax.process_index() == 0:
                records.merge(path, [record])
    except TimeoutError:
        _say("Out of time. The same command goes on from here.")
    return [found[row.name] for row in rows if row.name in found]


def _heading(experiment: Experiment, job: Job, request: Request) -> Record:
    """What a record of the row as it is written today says. Any other is scored again."""
    return {
        "experiment": experiment.name,
        "row": job.row.name,
        "budget": request.budget,
        "trial": str(request.trial),
        "published_error": job.published_error,
        "identity": job.identity,
        "recipes": records.recipes_hash(job.row, request.budget),
    }


def _measure(experiment: Experiment, job: Job, earlier: Record | None, request: Request) -> Record:
    """Trains and scores the seeds that the `earlier` record lacks, and returns that of all."""
    heading = _heading(experiment, job, request)
    if _is_tuned(job, request):
        errors = earlier["tuning"] if earlier else _validation_errors(experiment, job.row, request)
        best = Trial(set=(min(errors, key=errors.__getitem__),))
        row = dataclasses.replace(job.row, fast=[*map(best.recipe, job.row.recipes("fast"))])
        job, heading = job_for(experiment, row, request), heading | {"tuning": errors}
    job = job.after(earlier["seeds"] if earlier else 0)
    record = scoring.score(heading, job, *_train(job, request), request)
    return records.joined(earlier, record) if earlier else record


def _is_tuned(job: Job, request: Request) -> bool:
    """A trial runs what its flags say, and the published recipe is fixed."""
    return bool(job.row.tuning) and request.budget == "fast" and not str(request.trial)


def _validation_errors(experiment: Experiment, row: Row, request: Request) -> dict[str, float]:
    """The error of the row's first net on held-out training examples, under each tuning change."""
    alone, errors = dataclasses.replace(row, fast=row.recipes("fast")[0]), {}
    for change in row.tuning:
        trial = dataclasses.replace(request, seeds=1, trial=Trial(validate=True, set=(change,)))
        job = job_for(experiment, alone, trial)
        (model,), _ = _train(job, trial)
        errors[change] = dc.evaluate(model, job.test, key=jax.random.key(0)).error
        _say(f"{row.name} with {change}: {errors[change]:.2f}% error on validation data")
    return errors


def _say(text: str) -> None:
    """Prints from the first process only."""
    if jax.process_index() == 0:
        print(text, flush=True)


def _announce(experiment: Experiment, waiting: list[Job], count: int, request: Request) -> None:
    if len(waiting) < count:
        _say(f"{count - len(waiting)} of {count} rows are already in {request.workdir}.")
    if not waiting:
        return
    devices = choose_devices(request.devices)
    times = {
        member.workdir: estimate.seconds(member.recipe, job.train)
        for job in waiting
        for member in job.members
        if member.workdir and not folders.is_finished(member.workdir)
    }
    total = sum(times.values()) / (1 if devices[0].platform == "cpu" else len(devices))
    _say(f"{experiment.title}, {request.budget} budget: {', '.join(j.row.name for j in waiting)}")
    _say(
        f"Nets to train: {len(times)}. That takes roughly {estimate.in_words(total)} on"
        f" {provenance.describe_devices(devices)}. The same command resumes in {request.workdir}."
    )
    if tuning := sum(len(job.row.tuning) for job in waiting if _is_tuned(job, request)):
        _say(f"Up to {tuning} more nets come first, to choose settings on validation data.")
    if any(job.curve for job in waiting) and not request.trial.validate:
        _say("Each epoch's validation error is on the test set, for the convergence figure only.")
    if request.budget == "paper":
        for note in dict.fromkeys(filter(None, (job.row.reconstructed for job in waiting))):
            _say(f"Reconstructed: {note}")


def _train(job: Job, request: Request) -> tuple[list[dc.Model], list[dc.Model]]:
    """The row's models, and the pre-trained ones that they started from, if any."""
    members, devices, deadline = job.members, request.devices, request.deadline
    with _sole_trainer(job, deadline):
        if job.pretraining:
            members = job.pretraining.started(members, devices=devices, deadline=deadline)
        validation = job.test if job.curve else None
        models = fit_members(
            members,
            job.train,
            validation=validation,
            devices=devices,
            per_device=request.per_device,
            deadline=deadline,
        )
    return models, [member.start for member in members if member.start]


@contextlib.contextmanager
def _sole_trainer(job: Job, deadline: float | None) -> Iterator[None]:
    """Waits for any other command that is training these nets, so as to reuse them."""
    # The processes of one command share its nets on purpose.
    workdirs = [m.workdir for m in job.members if m.workdir and jax.process_count() == 1]
    with contextlib.ExitStack() as held:
        for folder in sorted(workdirs):
            lock = filelock.FileLock(folder / ".lock")
            try:
                held.enter_context(lock.acquire(timeout=0))
            except filelock.Timeout:
                _say(f"Waiting for another command, which is training {folder}.")
                patience = -1 if deadline is None else max(0, deadline - time.time())
                held.enter_context(lock.acquire(timeout=patience))
        yield
