"""Trains those rows of an experiment that are not finished."""

import contextlib
import time
from collections.abc import Iterator, Sequence

import filelock
import jax

import deepconv as dc
from deepconv.training import fit_members, folders, messages
from deepconv.training.devices import choose_devices
from experiments import provenance
from experiments.harness import estimate, records, scoring
from experiments.harness.jobs import Job, Request, job_for
from experiments.harness.records import Record
from experiments.harness.rows import Experiment, Row


def run(experiment: Experiment, rows: Sequence[Row], request: Request) -> list[Record]:
    """Measures the rows that `WORKDIR/results.json` lacks, and returns the records of `rows`.

    When the deadline comes, it returns those that are finished.
    """
    path = request.workdir / "results.json"
    jobs = [job_for(experiment, row, request) for row in rows]
    known = records.read(path)
    found = {job.row.name: _finished(job, request, known) for job in jobs}
    waiting = [job for job in jobs if not found[job.row.name]]
    _announce(experiment, waiting, len(jobs), request)
    try:
        for job in waiting:
            late = request.deadline is not None and time.time() > request.deadline
            if any(messages.gather(late)):  # all processes stop, whatever their clocks say
                raise TimeoutError
            _say(job.row.name)
            record = scoring.score(experiment, job, *_train(job, request), request)
            found[job.row.name] = record
            _say(f"{job.row.name}: {record['test_error']:.2f}% error")
            if jax.process_index() == 0:
                records.merge(path, [record])
    except TimeoutError:
        _say("Out of time. The same command goes on from here.")
    return [record for record in found.values() if record]


def _say(text: str) -> None:
    """Prints from the first process only."""
    if jax.process_index() == 0:
        print(text, flush=True)


def _finished(job: Job, request: Request, known: list[Record]) -> Record | None:
    """The record of the row as it is written today. Any other is scored again from its nets."""
    wanted = {
        "row": job.row.name,
        "budget": request.budget,
        "trial": str(request.trial),
        "identity": job.identity,
        "recipes": records.recipes_hash(job.row, request.budget),
        "published_error": job.published_error,
        "target": job.row.target,
    }
    alike = (record for record in known if wanted.items() <= record.items())
    return next((record for record in alike if record["seeds"] >= request.seeds), None)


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
