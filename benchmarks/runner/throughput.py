"""Measures images per second: builds every variant, drops the slow, times the rest in turns."""

import collections
import dataclasses
import itertools
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks.cases import ROWS, SCALES, TIMM_NETS, Case, Scenario
from benchmarks.runner.pool import Pool, Worker
from benchmarks.runner.timing import BUSY, Record
from benchmarks.sides.job import RECIPES, Variant

ROUNDS, ROUNDS_OF_LONG_TURNS = 5, 3
LONG_TURN_SECONDS = 1.5
UNSTEADY, UNSTEADY_ROUNDS = 0.4, 15
"""If a finalist's turns span this share of their median, all go on to so many."""
FAR_BEHIND = 0.7
"""A variant under this share of its side's best takes no more turns."""
OUT_OF_REACH = 0.1
"""Nor does one with long turns, under this share of the best of all sides."""
WORTH_COMPILING = 0.25
"""An ensemble's layout is compiled if it has this share of PyTorch's best eager speed."""
COMPILED_WORK = ("train", "predict")


def entrants(pool: Pool, case: Case | Scenario, sides: Sequence[str]) -> list[str]:
    """onnxruntime stands only beside the prediction of timm's nets, and cannot be held to AVX2."""
    predicts = isinstance(case, Case) and case.work == "predict" and case.net in TIMM_NETS
    suits = predicts and pool.device == "cpu" and not pool.held
    return [side for side in sides if side != "onnxruntime" or suits]


def variants(pool: Pool, case: Case, sides: Sequence[str]) -> list[Variant]:
    """Every way to do `case`, apart from `torch.compile`, which depends on the first results."""
    found, device = [], pool.device
    for side in entrants(pool, case, sides):
        if side == "onnxruntime":
            files = ["from deepconv", "from PyTorch"]
            found += [Variant(side, "float32", *v) for v in itertools.product(files, (1, 8))]
            continue
        if side in (*RECIPES, "baseline") and not case.name.startswith("train/"):
            continue
        if side == "experiment" and case.net not in ROWS:
            continue
        precisions, layouts, microbatches = ["float32", "bfloat16"], [""], {0}
        if side in RECIPES:
            precisions = ["auto"]
        if pool.float32_only or case.work == "memory" or case.net in TIMM_NETS:
            precisions = ["float32"]
        if case.members > 1 and (side == "torch" or case.work == "train"):
            layouts = ["loop", "grouped"] + ["streams"] * (side == "torch" and device == "gpu")
        if case.work == "predict" and side != "deepconv":
            sizes = (
                [1024] if device == "gpu" else [2, 8, 32] if case.net in TIMM_NETS else [32, 256]
            )
            microbatches = {min(size, case.batch) for size in sizes}
        found += [
            Variant(side, *v) for v in itertools.product(precisions, layouts, sorted(microbatches))
        ]
    return found


def measure(pool: Pool, case: Case, sides: Sequence[str]) -> list[Record]:
    """A record for each variant."""
    workers = _build(pool, case, variants(pool, case, sides))
    entered = collections.Counter(worker.variant.side for worker in workers)
    # A second trial only helps to choose among a side's variants; PyTorch's compiled ones follow.
    rivals = [w for w in workers if entered[w.variant.side] > 1 or w.variant.side == "torch"]
    with pool.alone() as finished:
        _round(pool, workers)
        _round(pool, [w for w in rivals if w.turn_seconds < LONG_TURN_SECONDS])
        finished += _hopeless(workers)
    if case.work in COMPILED_WORK:
        workers += _build(pool, case, _worth_compiling(workers))
    with pool.alone() as finished:
        finished += workers
        if case.work != "memory":
            _final_rounds(pool, [worker for worker in workers if worker.alive])
    if pool.device == "cpu" and case.work != "memory":
        for worker in workers:
            if worker.others and statistics.median(worker.others) > BUSY:
                worker.facts["disturbed"] = True
    return [_record(worker) for worker in workers]


def _build(pool: Pool, case: Case, wanted: Sequence[Variant]) -> list[Worker]:
    with ThreadPoolExecutor(len(wanted) or 1) as threads:
        return list(threads.map(lambda variant: pool.build(case, variant), wanted))


def _round(pool: Pool, workers: Sequence[Worker]) -> None:
    for worker in workers:
        if worker.alive:
            worker.turn(SCALES[pool.device].turn_seconds, pool.deadline)


def _final_rounds(pool: Pool, workers: list[Worker]) -> None:
    """Only these turns count, since every finalist takes them under the same conditions."""
    _round(pool, [worker for worker in workers if not worker.rates])
    hopeless = _hopeless(workers)
    workers = [worker for worker in workers if worker.alive and worker not in hopeless]
    long = any(worker.turn_seconds > LONG_TURN_SECONDS for worker in workers)
    for worker in workers:
        worker.rates.clear()
        worker.others.clear()
    rounds = ROUNDS_OF_LONG_TURNS if long else ROUNDS
    for number in range(UNSTEADY_ROUNDS):
        if number == rounds and all(map(_is_steady, workers)):
            break
        _round(pool, workers[::-1] if number % 2 else workers)


def _is_steady(worker: Worker) -> bool:
    rates = worker.rates or [0]
    return max(rates) - min(rates) <= UNSTEADY * statistics.median(rates)


def _best(workers: Sequence[Worker]) -> float:
    return max((rate for worker in workers for rate in worker.rates), default=0)


def _hopeless(workers: Sequence[Worker]) -> list[Worker]:
    def hopeless(worker: Worker) -> bool:
        rate, side = _best([worker]), [w for w in workers if w.variant.side == worker.variant.side]
        long = worker.turn_seconds > LONG_TURN_SECONDS
        return rate < FAR_BEHIND * _best(side) or (long and rate < OUT_OF_REACH * _best(workers))

    return list(filter(hopeless, workers))


def _worth_compiling(workers: Sequence[Worker]) -> list[Variant]:
    """The eager winner of each layout that is within reach of PyTorch's best."""
    eager = [worker for worker in workers if worker.variant.side == "torch" and worker.rates]
    winners = {w.variant.layout: w for w in sorted(eager, key=lambda worker: max(worker.rates))}
    return [
        dataclasses.replace(worker.variant, compiled=True)
        for worker in winners.values()
        if max(worker.rates) > WORTH_COMPILING * _best(eager)
    ]


def _record(worker: Worker) -> Record:
    variant, rates = worker.variant, [float(f"{rate:.5g}") for rate in worker.rates]
    record = {"side": variant.side, "variant": str(variant), "precision": variant.precision}
    timing = {"rate": statistics.median(rates), "rates": rates} if rates else {}
    return record | timing | worker.facts
