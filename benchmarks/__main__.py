"""Times deepconv beside its peers, on Linux. docs/speed.md gives the method."""

import argparse
import dataclasses
import fnmatch
import math
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import deepconv
from benchmarks import RESULTS, cases
from benchmarks.cases import PRODUCT, Case, Scenario
from benchmarks.report import chart, tables
from benchmarks.report.records import Store
from benchmarks.runner import schedule
from benchmarks.runner.pool import CORES, Pool, kind_of
from benchmarks.sides.job import RECIPES
from deepconv import files, host
from experiments import provenance

_REPORT_SECONDS = 3
_LIBRARIES = "jax", "jaxlib", "flax", "optax", "llvmlite", "torch"
_LIBRARIES_OF_TIMM_NETS = "timm", "onnxruntime"
_LIBRARIES_OF_SCENARIOS = "pillow", "imagecodecs", "grain", "scikit-image", "onnxruntime"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, allow_abbrev=False
    )
    add, device = parser.add_argument, "gpu" if shutil.which("nvidia-smi") else "cpu"
    add("--cases", metavar="GLOB,...", help="which to run; by default all but the scenarios")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a scenario's option")
    add("--peers", default=",".join(tables.PEERS), help="default: %(default)s; empty for none")
    add("--device", choices=["cpu", "gpu"], default=device, help="default: %(default)s")
    add("--avx2", action="store_true", help="hold every side to AVX2, in float32")
    add("--baseline", type=Path, metavar="CHECKOUT", help="also time that version of deepconv")
    add("--seconds", type=float, default=math.inf, help="stop by then; the next run resumes")
    add("--again", action="store_true", help="also measure the cases already in the output")
    add("--out", type=Path, help="JSON to merge into; default: results/benchmarks/KIND.json")
    add("--seed", type=int, default=0, help="draws the random networks and batch sizes")
    add("--jobs", type=int, default=CORES, help="how many workers compile at once")
    add("--list", action="store_true", help="print the cases, and run nothing")
    return parser


def main(arguments: Sequence[str]) -> int:
    """Returns 1 if deepconv failed in some case, else 0."""
    parser = _parser()
    flags = parser.parse_args(arguments)
    peers = [peer.strip() for peer in flags.peers.split(",") if peer.strip()]
    kind = kind_of(flags.device, held=flags.avx2)
    known: list[Case | Scenario]
    known = [*cases.catalogue(flags.device, flags.seed), *cases.scenarios(flags.device)]
    try:
        _check(flags, peers)
        version = _version(flags.baseline) if flags.baseline else None
        chosen = _with_options(_chosen(known, flags.cases or "*" * flags.list), flags.set)
        store = Store(flags.out or RESULTS / f"{kind}.json", kind, [case.name for case in known])
    except ValueError as error:
        parser.error(str(error))
    if flags.list:
        print(*chosen, sep="\n")
        return 0

    seconds = max(0, flags.seconds - _REPORT_SECONDS)
    baseline = flags.baseline and flags.baseline.resolve()
    pool = Pool(flags.device, flags.jobs, seconds, held=flags.avx2, baseline=baseline)
    sides = [*pool.checkouts, *RECIPES, *peers]
    synthetic = [case for case in chosen if isinstance(case, Case)]
    if synthetic and PRODUCT not in store.entries:  # every share of the peak depends on it
        chosen = [known[0], *(case for case in chosen if case.name != PRODUCT)]
    more: tuple[str, ...] = _LIBRARIES_OF_SCENARIOS * any(isinstance(c, Scenario) for c in chosen)
    more += _LIBRARIES_OF_TIMM_NETS * any(case.net in cases.TIMM_NETS for case in synthetic)
    run = _run(arguments, version, more)
    status = schedule.measure(pool, chosen, sides, store, run, again=flags.again)
    if store.entries:
        print(text := tables.everything(store))
        files.write_bytes(store.path.with_suffix(".md"), text.encode())
        chart.draw(store, store.path.with_suffix(".png"))
    return status


def _check(flags: argparse.Namespace, peers: Sequence[str]) -> None:
    if not set(peers) <= set(tables.PEERS):
        raise ValueError(f"--peers takes {' and '.join(tables.PEERS)}, not {flags.peers!r}")
    if flags.jobs < 1 or not flags.seconds > 0:
        raise ValueError("--jobs and --seconds must be positive")
    if flags.avx2 and flags.device != "cpu":
        raise ValueError("--avx2 needs --device=cpu")
    if flags.out and flags.out.suffix != ".json":
        raise ValueError(f"--out must name a .json file, not {flags.out}")
    if flags.set and not (flags.out or flags.again or flags.list):
        raise ValueError("--set would replace the stored figures; add --out=FILE.json or --again")


def _chosen(known: Sequence[Case | Scenario], globs: str) -> list[Case | Scenario]:
    if not globs:
        return [case for case in known if isinstance(case, Case)]
    chosen: dict[str, Case | Scenario] = {}
    for glob in globs.split(","):
        if not (found := {c.name: c for c in known if fnmatch.fnmatch(c.name, glob.strip())}):
            raise ValueError(f"no case matches {glob!r} on this device; --list shows them")
        chosen |= found
    return [*chosen.values()]


def _with_options(chosen: list[Case | Scenario], settings: Sequence[str]) -> list[Case | Scenario]:
    """Each NAME=VALUE changes every chosen scenario that has such an option."""
    for setting in settings:
        name, _, text = setting.partition("=")
        having = {
            n: c for n, c in enumerate(chosen) if isinstance(c, Scenario) and name in c.options
        }
        if not having:
            raise ValueError(f"no chosen case has the option {name!r}; --list shows the options")
        for number, case in having.items():
            whole = isinstance(case.options[name], int)
            if whole and not (text.isdecimal() and int(text) > 0):
                raise ValueError(f"--set={name} takes a positive whole number, not {text!r}")
            options = case.options | {name: int(text) if whole else text}
            chosen[number] = dataclasses.replace(case, options=options)
    return chosen


def _version(checkout: Path) -> str:
    source = checkout / "deepconv" / "__init__.py"
    runs = source.is_file() and (checkout / "benchmarks" / "worker.py").is_file()
    if runs and (found := re.search(r'__version__ = "(.+)"', source.read_text("utf-8"))):
        return found[1]
    raise ValueError(f"--baseline must name a checkout of deepconv, not {checkout}")


def _run(arguments: Sequence[str], baseline: str | None, more: Sequence[str]) -> dict[str, Any]:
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
        "versions": {"deepconv": deepconv.__version__} | provenance.versions(*_LIBRARIES, *more),
        "commit": provenance.commit() or "unknown",
    }


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are ended
    sys.exit(main(sys.argv[1:]))
