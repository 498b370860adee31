"""Measures a scenario: one worker runs it from start to end, while nothing else does."""

import tempfile

from benchmarks.cases import Scenario
from benchmarks.runner.pool import Pool
from benchmarks.runner.timing import BUSY, Record
from benchmarks.sides.job import Variant


def measure(pool: Pool, case: Scenario) -> list[Record]:
    """The scenario's records, or one that says why there are none."""
    with tempfile.TemporaryDirectory() as folder, pool.alone() as finished:
        finished.append(worker := pool.start(Variant("deepconv", "")))
        request = {"scenario": case.work, "folder": folder, "options": case.options}
        reply = worker.ask(request, pool.deadline)
    if reply is None:
        return [{"side": "deepconv", "variant": "the whole scenario"} | worker.facts]
    for record in reply["records"]:
        record["device"] = reply["device"]
        if "seconds" in record and pool.device == "cpu" and reply["others"] > BUSY:
            record["disturbed"] = True
    return reply["records"]
