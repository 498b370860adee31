"""Fills the compilation caches, and times nothing, so that it needs no quiet machine."""

import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks import contest
from benchmarks.cases import Case
from benchmarks.job import Variant
from benchmarks.pool import Pool, Worker, end


def builds(pool: Pool, cases: Sequence[Case], sides: Sequence[str]) -> list[tuple[Case, Variant]]:
    """Whatever a run might compile, the likeliest first. Any eager variant might win its trial."""
    found = [
        (case, dataclasses.replace(variant, compiled=variant.side == "torch"))
        for case in cases
        if case.work in contest.COMPILED_WORK
        for variant in contest.variants(pool, case, sides)
    ]
    return sorted(found, key=lambda pair: (pair[1].piece > 32, pair[1].precision != "bfloat16"))


def prepare(
    pool: Pool, cases: Sequence[Case], sides: Sequence[str], jobs: int
) -> Iterator[tuple[Case, Worker]]:
    """Yields each worker once it has built its job and ended."""

    def build(pair: tuple[Case, Variant]) -> tuple[Case, Worker]:
        end([worker := pool.build(*pair)])
        return pair[0], worker

    with ThreadPoolExecutor(jobs) as threads:
        try:
            yield from threads.map(build, builds(pool, cases, sides))
        finally:
            pool.stop()
