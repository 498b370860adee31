"""Rows that choose one of several settings on validation data before they train."""

import dataclasses

import jax

import deepconv as dc
from experiments.harness import training
from experiments.harness.console import say
from experiments.harness.jobs import Job, job_for


def trials(job: Job) -> dict[str, Job]:
    """The row's first net under each override that is still to be chosen from.

    A trial runs what its flags say, and the published recipe is fixed, so those have none.
    """
    if job.request.trial or job.request.budget != "fast" or "tuning" in job.heading:
        return {}
    alone = dataclasses.replace(job.row, fast=job.row.recipes("fast")[0])
    request = dataclasses.replace(job.request, seeds=1, validate=True)
    return {
        override: job_for(job.experiment, alone, dataclasses.replace(request, set=[override]))
        for override in job.row.tuning
    }


def validation_errors(job: Job) -> dict[str, float]:
    """Trains and scores the job's `trials`."""
    errors = {}
    for override, trial in trials(job).items():
        model = training.train(trial, trial.seeds)[0].models[0]
        errors[override] = dc.evaluate(model, trial.test, key=jax.random.key(0)).error
        say(f"{job.row.name} with {override}: {errors[override]:.2f}% error on validation data")
    return errors


def best(job: Job, errors: dict[str, float]) -> Job:
    """The job under the override that has the least of these errors."""
    chosen = dataclasses.replace(job.request, set=[min(errors, key=errors.__getitem__)])
    row = dataclasses.replace(job.row, fast=[*map(chosen.recipe, job.row.recipes("fast"))])
    heading = job.heading | {"tuning": errors}
    return dataclasses.replace(job_for(job.experiment, row, job.request), heading=heading)
