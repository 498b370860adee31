"""Turns measurements into Markdown. Each section is a list of paragraphs and tables."""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from benchmarks.cases import PRODUCT
from benchmarks.report.records import Entry, Store, best, disturbed, ratio
from benchmarks.runner.timing import Record
from deepconv.table import Table

PEERS = {"torch": "PyTorch", "onnxruntime": "onnxruntime"}
RECIPES = {"default": "the default recipe", "experiment": "the experiment's recipe"}
SIDES = {"deepconv": "deepconv", **RECIPES, **PEERS, "baseline": "the baseline"}
GROUPS = {
    "train": "Training",
    "named": "Training the other papers' nets",
    "predict": "Prediction, large batch",
    "predict-one": "Prediction, batch 1",
    "committee": "Ensembles",
    "fine-tune": "Fine-tuning at 224 pixels",
    "predict-224": "Prediction at 224 pixels",
}
_NOT_SHOWN = ("times", "device", "disturbed", "chosen", "accuracies")


def everything(store: Store) -> str:
    """All that one kind of processor has measured."""
    parts = [*summary(store), *_speeds(store), *_costs(store)]
    parts += [part for entry in _scenarios(store) for part in scenario(entry)]
    return "\n\n".join(parts) + "\n"


def throughput_cases(store: Store, group: str = "") -> list[Entry]:
    """The cases that compare images per second, or those of one group."""
    groups = [group] if group else GROUPS
    return [e for g in groups for name, e in store.entries.items() if name.split("/")[0] == g]


def _scenarios(store: Store) -> list[Entry]:
    return [entry for entry in store.entries.values() if "options" in entry]


def line(entry: Entry) -> str:
    """One case, for a progress log."""
    winners = filter(None, (best(entry, side) for side in SIDES))
    words = [f"{r['side']} {_number(r['rate'])}/s ({r['variant']})" for r in winners]
    words += [f"{_times(speedup)} ({variant})" for variant, speedup in _speedups(entry).items()]
    warning = " (disturbed by other programs)" * disturbed(entry)
    return f"{entry['name']}: {'; '.join(words) or 'done'}{warning}"


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def _times(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Empty columns are left out."""
    kept = [any(column) for column in zip(*rows, strict=True)]
    header, *rows = ([*itertools.compress(row, kept)] for row in (header, *rows))
    return [title, repr(Table(header, rows))] if rows else []


def _rivals(store: Store) -> dict[str, str]:
    """The peers' names, and the baseline's."""
    versions = {entry["run"].get("baseline") for entry in store.entries.values()} - {None}
    return PEERS | {"baseline": f"version {' or '.join(sorted(versions))}"}


def _setting(entries: Sequence[Entry]) -> str:
    """Where and with what they were measured."""
    runs = [entry["run"] for entry in entries]

    def listed(words: Iterable[str]) -> str:
        return ", ".join(dict.fromkeys(words))

    devices = [r.get("device", "cpu") for entry in entries for r in entry["contenders"]]
    machine = [device for device in devices if device != "cpu"]
    machine += [f"{run['cores']} cores of {run['processor']}" for run in runs if "cores" in run]
    shared = ", shared with other jobs" * any(run.get("shared") for run in runs)
    versions = listed(" ".join(pair) for run in runs for pair in run["versions"].items())
    commits = listed(run["commit"] for run in runs)
    return f"Measured on {listed(machine)}{shared}; commit {commits}; {versions}."


def summary(store: Store) -> Iterator[str]:
    """The setting, the mean speed-ups, every case that a peer wins, memory and start-up."""
    if entries := [entry for entry in store.entries.values() if "options" not in entry]:
        commands = {entry["run"]["command"] for entry in entries}
        how = f"`{min(commands)}`" if len(commands) == 1 else f"in `{store.path.name}`"
        held = " The run was held to AVX2." * store.kind.endswith("avx2")
        yield f"{_setting(entries)}{held} Each case's command is {how}."
    if busy := [f"`{name}`" for name, entry in store.entries.items() if disturbed(entry)]:
        yield f"**Disturbed by other programs, and not to be trusted:** {', '.join(busy)}."
    if means := [*_means(store), *_scenario_means(store)]:
        yield from means
        losses = ", ".join(_losses(store))
        yield f"A peer wins in: {losses}." if losses else "No peer wins a measured case."
    yield from [*_memory(store), *_startup(store), *_gaps(store)]


def _mean(speedups: dict[str, float]) -> str:
    if len(speedups) < 2:
        return "".join(f"{_times(speedup)} (`{name}`)" for name, speedup in speedups.items())
    mean, lowest = (
        statistics.geometric_mean(speedups.values()),
        min(speedups, key=speedups.__getitem__),
    )
    return f"{_times(mean)} (lowest {_times(speedups[lowest])} of {len(speedups)}: `{lowest}`)"


def _matches(store: Store) -> dict[str, tuple[str, Iterable[str]]]:
    """Each of deepconv's sides, with the words that name it and the peers to compare it with."""
    # The recipes do more than the plain SGD of the others, and are set against PyTorch alone.
    recipes = {side: (f" with {name}", ["torch"]) for side, name in RECIPES.items()}
    return {"deepconv": ("", _rivals(store)), **recipes}


def _means(store: Store) -> list[str]:
    def cell(group: str, side: str, peer: str) -> str:
        found = {e["name"]: ratio(e, peer, side) for e in throughput_cases(store, group)}
        return _mean({name.partition("/")[2]: r for name, r in found.items() if r})

    rivals = _rivals(store)
    rows = [
        [title + suffix, *cells]
        for group, title in GROUPS.items()
        for side, (suffix, peers) in _matches(store).items()
        if any(cells := [cell(group, side, peer) if peer in peers else "" for peer in rivals])
    ]
    header = ["Work", *(f"Against {name}" for name in rivals.values())]
    return _table("**deepconv's speed over its peers'**, in geometric mean.", header, rows)


def _speedups(entry: Entry) -> dict[str, float]:
    return {r["variant"]: r["speedup"] for r in entry["contenders"] if "speedup" in r}


def _scenario_means(store: Store) -> list[str]:
    rows = [
        [entry["name"], _mean(speedups), entry["run"]["versions"]["deepconv"]]
        for entry in _scenarios(store)
        if (speedups := _speedups(entry))
    ]
    title = "**Scenarios**, each with the version of deepconv that was measured."
    return _table(title, ["Case", "Against its best peer", "Version"], rows)


def _losses(store: Store) -> Iterator[str]:
    for entry in throughput_cases(store):
        for side, (suffix, peers) in _matches(store).items():
            for peer in peers:
                if (r := ratio(entry, peer, side)) and r < 1:
                    yield f"`{entry['name']}`{suffix} ({_rivals(store)[peer]}, by {_times(1 / r)})"
    for entry in _scenarios(store):
        for variant, speedup in _speedups(entry).items():
            if speedup < 1:
                yield f"`{entry['name']}` for {variant} (by {_times(1 / speedup)})"


def _speeds(store: Store) -> list[str]:
    def cell(record: Record | None) -> str:
        if record is None:
            return ""
        rate, rates = record["rate"], record["rates"]
        spread = f"±{(max(rates) - min(rates)) / 2 / rate:.0%}" if rates[1:] else "(one turn)"
        return f"{_number(rate)} {spread}, {record['variant']}"

    rivals = _rivals(store)
    rows = [
        [entry["name"], f"{entry['members']} x " * (entry["members"] > 1) + str(entry["batch"])]
        + [cell(best(entry, side)) for side in ("deepconv", "torch")]
        + [_times(ratio(entry, peer)) for peer in rivals]
        + [_times(ratio(entry, "torch", side)) for side in RECIPES]
        + [_times(ratio(entry, "torch", of="peak_megabytes"))]
        for entry in throughput_cases(store)
    ]
    title = (
        "**Images per second**: the median, half the range, and each side's best variant."
        " A recipe's speed is over that of PyTorch's plain SGD, and peak memory is over PyTorch's."
    )
    header = ["Case", "Batch", "deepconv", "PyTorch", *(f"Over {name}" for name in rivals.values())]
    return _table(title, [*header, "Default recipe", "Experiment's recipe", "Memory"], rows)


def _costs(store: Store) -> list[str]:
    sides = {side: SIDES[side] for side in ("deepconv", "torch")}
    peaks: dict[str, float] = {}
    product = store.entries.get(PRODUCT, {"contenders": []})
    for r in (record for record in product["contenders"] if "rate" in record):
        peaks[r["precision"]] = max(peaks.get(r["precision"], 0), r["rate"] * product["flops"])

    def cells(entry: Entry, side: str) -> tuple[str, ...]:
        if (r := best(entry, side)) is None:
            return ("-",) * 3
        peak = peaks.get(r["precision"])
        share = f"{r['rate'] * entry['flops'] / peak:.0%}" if peak and entry["flops"] else "-"
        return f"{r['compile_seconds']:.1f}" + "c" * r["cached"], f"{r['peak_megabytes']:,}", share

    rows = [
        [entry["name"], *map(" / ".join, zip(*(cells(entry, s) for s in sides), strict=True))]
        for entry in throughput_cases(store)
    ]
    measured = ", ".join(f"{_number(peak / 1e9)} GFLOP/s in {name}" for name, peak in peaks.items())
    title = (
        f"**Costs** of those variants, as {' / '.join(sides.values())}. A c marks a compilation"
        " that was served from the disk cache. Shares count the plain definition's operations,"
        f" against the matrix-product peak: {measured or 'unmeasured'}."
    )
    return _table(title, ["Case", "Compilation, s", "Peak memory, MB", "Share of peak"], rows)


def _memory(store: Store) -> Iterator[str]:
    ratios = {name: ratio(e, "torch", of="peak_megabytes") for name, e in store.entries.items()}
    if peaks := [(r, name) for name, r in ratios.items() if r and name != PRODUCT]:
        worst, name = max(peaks)
        yield f"Peak memory is at most {_times(worst)} PyTorch's, in `{name}`."
    rows = [
        [f"{entry['examples']:,}"]
        + [
            f"{r['peak_megabytes']:,}" if (r := best(entry, s)) else ""
            for s in ("deepconv", "torch")
        ]
        for entry in store.entries.values()
        if entry["work"] == "memory"
    ]
    title = "**Peak memory against data**, in MB, training a light net on 32x32 colour images."
    yield from _table(title, ["Images", "deepconv", "PyTorch"], rows)


def _startup(store: Store) -> list[str]:
    entries = [entry for entry in store.entries.values() if entry["work"] == "startup"]
    records = [record for entry in entries for record in entry["contenders"] if "seconds" in record]
    theirs = {r["variant"]: r["seconds"] for r in records if r["side"] == "baseline"}
    rows = [
        [r["variant"], f"{r['seconds']:.2f}"]
        + ([f"{t:.2f}", _times(r["seconds"] / t)] if (t := theirs.get(r["variant"])) else ["", ""])
        for r in records
        if r["side"] == "deepconv"
    ]
    header = ["Command", "Seconds", f"In {_rivals(store)['baseline']}", "Time over its time"]
    return _table("**Start-up**, from the start of the process.", header, rows)


def _gaps(store: Store) -> list[str]:
    names = SIDES | _rivals(store)
    gaps = [
        f"- `{name}`: {names[record['side']]}, {record['variant']}: {gap}."
        for name, entry in store.entries.items()
        for record in entry["contenders"]
        for gap in ("failed", "unfinished")
        if gap in record
    ]
    title = "**Not measured.** These variants are missing above, and might have been the best."
    return [title, "\n".join(gaps)] if gaps else []


def scenario(entry: Entry) -> list[str]:
    """A row for each of its records, and a column for each kind of figure."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.4g}" if value < 1000 else f"{value:,.0f}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    records = entry["contenders"]
    keys = [*dict.fromkeys(key for record in records for key in record if key not in _NOT_SHOWN)]
    options = "".join(f", {name}={value}" for name, value in entry["options"].items() if value)
    return _table(
        f"**`{entry['name']}`**{options}. {_setting([entry])}",
        [key.replace("_", " ").capitalize() for key in keys],
        [[cell(record.get(key, "")) for key in keys] for record in records],
    )
