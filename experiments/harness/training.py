"""Trains a job's nets in their folders, which commands take turns at."""

import contextlib
import dataclasses
import shutil
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import filelock
import jax

import deepconv as dc
from deepconv.training import Member, fit_members
from deepconv.training.runs import folders
from experiments.harness.console import say
from experiments.harness.jobs import Job

_LOCK = ".lock"


class Trained(NamedTuple):
    """The models of one seed, and the pre-trained ones that they started from, if any."""

    models: list[dc.Model]
    starts: list[dc.Model]


def train(job: Job, seeds: Sequence[Sequence[Member]]) -> list[Trained]:
    """Trains the nets that are not finished, and has `fit_members` check those that are."""
    request, members = job.request, [member for seed in seeds for member in seed]
    first = [job.pretraining[member] for member in members if job.pretraining]
    options: dict[str, Any] = {"devices": request.devices, "deadline": request.deadline}
    try:
        with _sole_trainer(members, request.deadline):
            starts = fit_members(first, job.whole, **options) if first else []
            for number, start in enumerate(starts):
                members[number] = dataclasses.replace(members[number], start=start)
            for number, member in enumerate(members):
                if teachers := job.teachers.get(member):
                    teacher = dc.Committee(fit_members(teachers, job.train, **options))
                    recipe = member.recipe.replace(teacher=teacher)
                    members[number] = dataclasses.replace(member, recipe=recipe)
            validation = job.test if job.curve else None
            models = fit_members(
                members, job.train, validation=validation, per_device=request.per_device, **options
            )
    except (ValueError, FileExistsError) as error:
        if any(str(member.workdir) in str(error) for member in members + job.forerunners):
            error.add_note(f"To train {job.row.name} anew, add --again, or pass again=True")
        raise
    size = len(seeds[0])
    return [
        Trained(models[n : n + size], starts[n : n + size]) for n in range(0, len(models), size)
    ]


def is_finished(member: Member) -> bool:
    """Whether the net's folder holds its model."""
    return member.workdir is not None and folders.is_finished(member.workdir)


def discard(job: Job) -> None:
    """Empties the folders of the job's nets."""
    with _sole_trainer(job.members, job.request.deadline):
        for member in (*job.members, *job.forerunners):
            for path in member.workdir.glob("*") if member.workdir else ():
                if path.is_dir():
                    shutil.rmtree(path)
                elif not path.name.endswith(_LOCK):
                    path.unlink()


@contextlib.contextmanager
def _sole_trainer(members: Sequence[Member], deadline: float | None) -> Iterator[None]:
    """Waits for any other command that is training these nets, so as to reuse them."""
    # The processes of one command share its nets on purpose.
    workdirs = [m.workdir for m in members if m.workdir and jax.process_count() == 1]
    with contextlib.ExitStack() as held:
        for folder in sorted(workdirs):
            lock = filelock.FileLock(folder / _LOCK)
            try:
                held.enter_context(lock.acquire(timeout=0))
            except filelock.Timeout:
                say(f"Waiting for another command, which is training {folder}.")
                patience = -1 if deadline is None else max(0, deadline - time.time())
                held.enter_context(lock.acquire(timeout=patience))
        yield
