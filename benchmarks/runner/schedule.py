"""Works through the chosen cases, several at a time, and stores each as it ends."""

import math
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from benchmarks.cases import Case, Scenario
from benchmarks.report import records, tables
from benchmarks.runner import scenario, startup, throughput
from benchmarks.runner.pool import Pool


def measure(
    pool: Pool,
    cases: Sequence[Case | Scenario],
    sides: Sequence[str],
    store: records.Store,
    run: dict[str, Any],
    *,
    again: bool,
) -> int:
    """Measures the cases that `store` lacks, or all. Returns 1 if deepconv failed, else 0."""

    def measured(case: Case | Scenario) -> records.Entry:
        if isinstance(case, Scenario):
            return vars(case) | {"run": run, "contenders": scenario.measure(pool, case)}
        entry = vars(case) | {"flops": case.flops, "sides": sides, "run": run}
        if case.work == "startup":
            return entry | {"contenders": startup.measure(pool)}
        return entry | {"contenders": throughput.measure(pool, case, sides)}

    wanted = [c for c in cases if again or not store.has(c, throughput.entrants(pool, c, sides))]
    status = 0
    if len(wanted) < len(cases):
        _say(
            f"Already in {store.path.name}: {len(cases) - len(wanted)}. --again measures them anew."
        )
    # Only some cases are open at a time, since their idle workers hold memory.
    with ThreadPoolExecutor(math.ceil(0.75 * pool.jobs)) as threads:
        try:
            for future in as_completed([threads.submit(measured, case) for case in wanted]):
                entry = future.result()
                for r in (record for record in entry["contenders"] if "failed" in record):
                    _say(f"{entry['name']}: {r['side']} {r['variant']}: {r['failed']}")
                status |= records.failed(entry)
                if store.add(entry):
                    _say(tables.line(entry))
                elif not records.failed(entry):
                    _say(f"{entry['name']}: out of time; run again to resume")
        finally:
            pool.stop()
    return status


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
