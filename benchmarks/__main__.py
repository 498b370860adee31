"""Times deepconv beside PyTorch and plain Flax, on Linux. docs/speed.md gives the method."""

import argparse
import fnmatch
import math
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from benchmarks import RESULTS, avx2, contest, preparation, report, startup
from benchmarks.cases import PRODUCT, Case, catalogue
from benchmarks.job import RECIPES
from benchmarks.pool import CORES, Pool
from deepconv import files, host
from experiments import provenance

_REPORT_SECONDS = 3


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, allow_abbrev=False
    )
    add, device = parser.add_argument, "gpu" if shutil.which("nvidia-smi") else "cpu"
    add("--cases", default="*", metavar="GLOB,...", help="which cases to run; by default all")
    add("--peers", default="torch,flax", help="any of torch,flax (the default); empty for none")
    add("--device", choices=["cpu", "gpu"], default=device, help="default: %(default)s")
    add("--avx2", action="store_true", help=f"{avx2.HELP}; the results go to cpu-avx2.json")
    add("--baseline", type=Path, metavar="CHECKOUT", help="also time that version of deepconv")
    add("--seconds", type=float, default=math.inf, help="stop by then; the next run resumes")
    add("--again", action="store_true", help="also measure the cases already in the output")
    add("--out", type=Path, help="JSON to merge into; default: results/benchmarks/DEVICE.json")
    add("--seed", type=int, default=0, help="draws the random networks and batch sizes")
    add("--jobs", type=int, default=CORES, help="how many workers compile at once")
    add(
        "--prepare",
        nargs="?",
        const="all",
        choices=["all", "peers"],
        help="only fill the compilation caches: of all sides, or of the peers",
    )
    add("--list", action="store_true", help="print the cases, and run nothing")
    return parser


def main(arguments: Sequence[str]) -> int:
    """Returns 1 if deepconv failed in some case, else 0."""
    parser = _parser()
    flags = parser.parse_args(arguments)
    peers = [peer.strip() for peer in flags.peers.split(",") if peer.strip()]
    if not set(peers) <= set(report.PEERS):
        parser.error(f"--peers takes {' and '.join(report.PEERS)}, not {flags.peers!r}")
    if flags.jobs < 1 or not flags.seconds > 0:
        parser.error("--jobs and --seconds must be positive")
    if flags.avx2 and flags.device != "cpu":
        parser.error("--avx2 needs --device=cpu")
    baseline = flags.baseline and flags.baseline.resolve()
    version = baseline and _version(baseline)
    if baseline and not version:
        parser.error(f"--baseline must name a checkout of deepconv, not {flags.baseline}")
    kind = flags.device + "-avx2" * flags.avx2
    out = flags.out or RESULTS / f"{kind}.json"
    if out.suffix != ".json":
        parser.error(f"--out must name a .json file, not {out}")
    known = {case.name: case for case in catalogue(flags.device, flags.seed)}
    chosen: dict[str, Case] = {}
    for pattern in flags.cases.split(","):
        if not (names := fnmatch.filter(known, pattern.strip())):
            parser.error(f"no case matches {pattern!r}; --list shows them")
        chosen |= {name: known[name] for name in names}
    if flags.list:
        for case in chosen.values():
            print(f"{case.name:24} {case.members:2} x batch {case.batch:<5} {case.net}")
        return 0

    seconds = max(0, flags.seconds - _REPORT_SECONDS)
    pool = Pool(flags.device, flags.jobs, seconds, held=flags.avx2, baseline=baseline)
    sides = [*pool.checkouts, *RECIPES, *peers]
    if flags.prepare:
        wanted = peers if flags.prepare == "peers" else sides
        return _prepare(pool, [*chosen.values()], wanted, flags.jobs)

    results = files.read_json(out) if out.exists() else {"device": kind, "cases": {}}
    if not isinstance(results, dict) or results.get("device") != kind:
        parser.error(f"{out} does not hold {kind} benchmarks; choose another --out")
    done = results["cases"]
    if PRODUCT not in done:  # every share of the peak depends on it
        chosen = {PRODUCT: known[PRODUCT]} | chosen
    cases = [
        case
        for case in chosen.values()
        if flags.again or not _is_done(case, done.get(case.name), sides)
    ]
    setting, status = _setting(arguments, version), 0

    def measure(case: Case) -> list[dict[str, Any]]:
        if case.work == "startup":
            return startup.measure(pool)
        return contest.measure(pool, case, sides)

    # Only some cases are open at a time, since their idle workers hold memory.
    with ThreadPoolExecutor(math.ceil(0.75 * flags.jobs)) as threads:
        try:
            running = {threads.submit(measure, case): case for case in cases}
            for future in as_completed(running):
                case, records = running[future], future.result()
                entry = vars(case) | {"flops": case.flops, "sides": sides, "run": setting}
                entry["contenders"] = records
                for record in (record for record in records if "failed" in record):
                    _say(f"{case.name}: {record['side']} {record['variant']}: {record['failed']}")
                    status |= record["side"] in report.OURS
                if _finished(entry) or (case.name not in done and report.best(entry, "deepconv")):
                    done[case.name] = entry
                    results["cases"] = {
                        name: done[name] for name in [*known, *done] if name in done
                    }
                    files.write_json(out, results)
                    _say(report.line(entry))
                else:
                    _say(f"{case.name}: out of time; run again to resume")
        finally:
            pool.stop()
    if done:
        text = report.tables(results)
        files.write_bytes(out.with_suffix(".md"), f"{text}\n".encode())
        report.chart(results, out.with_suffix(".png"))
        print(text)
    return status


def _prepare(pool: Pool, cases: Sequence[Case], sides: Sequence[str], jobs: int) -> int:
    status = 0
    for case, worker in preparation.prepare(pool, cases, sides, jobs):
        facts, variant = worker.facts, worker.variant
        outcome = facts.get("failed", "out of time" if "unfinished" in facts else "prepared")
        _say(f"{case.name}: {variant.side} {variant}: {outcome}")
        status |= "failed" in facts and variant.side in report.OURS
    return status


def _version(checkout: Path) -> str | None:
    source = checkout / "deepconv" / "__init__.py"
    if not source.is_file() or not (checkout / "benchmarks" / "worker.py").is_file():
        return None
    found = re.search(r'__version__ = "(.+)"', source.read_text("utf-8"))
    return found[1] if found else None


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _finished(entry: dict[str, Any]) -> bool:
    return not any("unfinished" in record for record in entry["contenders"])


def _is_done(case: Case, entry: dict[str, Any] | None, sides: Sequence[str]) -> bool:
    """Whether the same work was measured to the end, with the same peers, and deepconv did it."""
    if entry is None or not vars(case).items() <= entry.items():
        return False
    failed = any("failed" in r for r in entry["contenders"] if r["side"] in report.OURS)
    spoiled = failed or report.disturbed(entry)
    return _finished(entry) and set(sides) <= set(entry["sides"]) and not spoiled


def _setting(arguments: Sequence[str], baseline: str | None) -> dict[str, Any]:
    """What it takes to repeat a figure. The baseline goes by its version, and not by its path."""
    words = [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if before != "--baseline" and not word.startswith("--baseline")
    ]
    words += [f"--baseline=CHECKOUT-OF-{baseline}"] if baseline else []
    return {
        "command": shlex.join(["python", "-m", "benchmarks", *words]),
        "baseline": baseline,
        "processor": host.processor_name(),
        "cores": CORES,
        "versions": provenance.versions("jax", "jaxlib", "flax", "optax", "llvmlite", "torch"),
        "commit": provenance.commit() or "unknown",
    }


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are ended
    sys.exit(main(sys.argv[1:]))
