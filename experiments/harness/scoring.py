"""Makes a row's record from its trained nets."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import jax

import deepconv as dc
from deepconv.data import Dataset
from deepconv.training.distributed.devices import choose_devices
from experiments import provenance
from experiments.harness import console, examples, records
from experiments.harness.jobs import Job
from experiments.harness.records import Record
from experiments.harness.rows import Row
from experiments.harness.training import Trained

TRAIN_ERROR_EXAMPLES = 10_000
TRAIN_ERROR_WINDOWS = 2**18


def score(
    job: Job, seeds: Sequence[Trained], tested: Sequence[dc.Committee]
) -> tuple[Record, dc.Evaluation]:
    """The record of some seeds of `job`, and the evaluation of the first."""
    row, request, key = job.row, job.request, jax.random.key(0)
    models = [model for seed in seeds for model in seed.models]
    starts = [start for seed in seeds for start in seed.starts]
    results = [dc.evaluate(committee, job.test, key=key) for committee in tested]
    windows = math.prod(job.train.labels.shape[1:])  # of each image
    seen = job.train.limit(min(TRAIN_ERROR_EXAMPLES, math.ceil(TRAIN_ERROR_WINDOWS / windows)))
    errors = [each.error for each in results]
    epochs = [line for model in models for line in model.history]
    seconds = training_seconds(models)
    origin = provenance.describe(choose_devices(request.devices))
    record = {
        "format_version": records.FORMAT_VERSION,
        **job.heading,
        "test_error": statistics.fmean(errors),
        "test_error_spread": statistics.stdev(errors) if len(errors) > 1 else None,
        "test_errors": errors,
        "train_error": statistics.fmean(_train_error(seed.models, seen) for seed in seeds),
        "metrics": _metrics(row, results, models[0]),
        "examples": examples.pack(results, job.test),
        "seeds": len(seeds),
        "nets": len(tested[0]),
        "epochs": max(len(model.history) for model in models),
        "seconds": seconds / len(seeds),
        "pretraining": _pretraining(starts, len(seeds)),
        "compile_seconds": sum(line["compile_seconds"] for line in epochs),
        "images_per_second": len(epochs) * len(job.train) / seconds,
        "shared_device": request.shared,
        "data": {
            "label": job.train.source,
            "hash": job.train.fingerprint,
            "official": job.official,
            "comparable": job.comparable,
            "train_size": len(job.train),
            "test_size": len(job.test),
        },
        "command": console.command(),
        "seed_commits": [origin["commit"]] * len(seeds),
    }
    return record | origin, results[0]


def as_tested(models: Sequence[dc.Model], row: Row) -> dc.Committee:
    """The nets of one seed, with the row's pooling at test time."""
    if row.test_pooling is None:
        return dc.Committee(models)
    kind, samples = row.test_pooling
    return dc.Committee(model.with_pooling(kind, draws=samples) for model in models)


def training_seconds(models: Iterable[dc.Model]) -> float:
    """How long they took to train, together."""
    return sum(line["seconds"] for model in models for line in model.history)


def _pretraining(starts: Sequence[dc.Model], seeds: int) -> dict[str, float] | None:
    if not starts:
        return None
    return {"epochs": len(starts[0].history), "seconds": training_seconds(starts) / seeds}


def _train_error(models: Sequence[dc.Model], seen: Dataset) -> float:
    """Without augmentation, and with the pooling of training, as in the papers."""
    return dc.evaluate(dc.Committee(models), seen, key=jax.random.key(0), precision="auto").error


def _metrics(row: Row, results: list[Any], first: dc.Model) -> Record:
    names = [name for name in results[0].metrics if all(name in s.metrics for s in results)]
    metrics: Record = {name: statistics.fmean(s.metrics[name] for s in results) for name in names}
    if not isinstance(results[0], dc.Evaluation):
        return metrics
    if row.top:
        metrics[f"top_{row.top}_error"] = statistics.fmean(s.top_error(row.top) for s in results)
    if len(results[0].member_errors) > 1:
        metrics["member_errors"] = [s.member_errors for s in results]
        metrics["errors_by_size"] = [s.errors_by_size for s in results]
        metrics["error_after_rejecting"] = {
            f"{percent}%": statistics.fmean(s.error_after_rejecting(percent) for s in results)
            for percent in (0.5, 1, 2, 5, 10)
        }
    if row.curve and all("validation_error" in line for line in first.history):
        metrics["curve"] = {
            name: " ".join(f"{line[name]:.2f}" for line in first.history)
            for name in ("train_error", "validation_error")
        }
    return metrics
