"""Turns measurements into Markdown tables and a chart."""

import itertools
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.cases import PRODUCT
from deepconv.table import Table

PEERS = {"torch": "PyTorch", "flax": "plain Flax"}
RECIPES = {"default": "the default recipe", "experiment": "the experiment's recipe"}
OURS = {"deepconv": "deepconv", **RECIPES}
SIDES = {**OURS, **PEERS, "baseline": "the baseline"}
GROUPS = {
    "train": "Training",
    "named": "Training the other papers' nets",
    "predict": "Prediction, large batch",
    "predict-one": "Prediction, batch 1",
    "committee": "Committees",
    "distort": "Distortions",
}
Json = dict[str, Any]


def best(case: Json, side: str) -> Json | None:
    """The side's variant with the highest median, among those that took the most turns."""
    timed = [record for record in case["contenders"] if record["side"] == side and "rate" in record]
    return max(timed, key=lambda record: (len(record["rates"]), record["rate"]), default=None)


def ratio(case: Json, peer: str, side: str = "deepconv") -> float | None:
    """The speed of one of deepconv's sides over the peer's."""
    ours, theirs = best(case, side), best(case, peer)
    return ours["rate"] / theirs["rate"] if ours and theirs else None


def memory_ratio(case: Json) -> float | None:
    """deepconv's peak memory over PyTorch's, each in its fastest variant."""
    ours, theirs = best(case, "deepconv"), best(case, "torch")
    return ours["peak_megabytes"] / theirs["peak_megabytes"] if ours and theirs else None


def disturbed(case: Json) -> bool:
    """Whether other programs kept the CPU busy while some side's best was timed."""
    return any("disturbed" in (best(case, side) or {}) for side in SIDES)


def races(results: Json, group: str = "") -> list[Json]:
    """The cases that compare speeds, or those of one group."""
    groups = [group] if group else GROUPS
    return [c for g in groups for name, c in results["cases"].items() if name.split("/")[0] == g]


def line(case: Json) -> str:
    """One case, for a progress log."""
    winners = filter(None, (best(case, side) for side in SIDES))
    rates = "; ".join(f"{r['side']} {_number(r['rate'])}/s ({r['variant']})" for r in winners)
    return f"{case['name']}: {rates or 'done'}" + " (disturbed by other programs)" * disturbed(case)


def tables(results: Json, *, costs: bool = True) -> str:
    """Everything that one device has measured."""
    parts = [_setting(results), *_summary(results), *_speeds(results)]
    parts += _costs(results) if costs else []
    return "\n\n".join([*parts, *_memory(results), *_startup(results), *_gaps(results)])


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def _times(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def _table(title: str, header: list[str], rows: list[list[str]]) -> list[str]:
    """Empty columns are left out."""
    kept = [any(column) for column in zip(*rows, strict=True)]
    header, *rows = ([*itertools.compress(row, kept)] for row in (header, *rows))
    return [title, repr(Table(header, rows))] if rows else []


def _rivals(results: Json) -> dict[str, str]:
    """The peers' names, and the baseline's."""
    versions = {case["run"].get("baseline") for case in results["cases"].values()} - {None}
    return PEERS | {"baseline": f"version {' or '.join(sorted(versions))}"}


def _setting(results: Json) -> str:
    cases = results["cases"].values()
    runs = [case["run"] for case in cases]

    def listed(words: Iterable[str]) -> str:
        return ", ".join(dict.fromkeys(words))

    commands = {run["command"] for run in runs}
    how = f"`{min(commands)}`" if len(commands) == 1 else "The commands in the JSON file"
    cards = [r["device"] for c in cases for r in c["contenders"] if r.get("device", "cpu") != "cpu"]
    machine = listed([*cards, *(f"{run['cores']} cores of {run['processor']}" for run in runs)])
    held = ", held to AVX2" * results["device"].endswith("avx2")
    versions = listed(" ".join(pair) for run in runs for pair in run["versions"].items())
    return f"{how}, at {listed(run['commit'] for run in runs)}: {machine}{held}; {versions}."


def _summary(results: Json) -> Iterator[str]:
    if busy := [f"`{name}`" for name, case in results["cases"].items() if disturbed(case)]:
        yield f"**Disturbed by other programs, and not to be trusted:** {', '.join(busy)}."

    def cell(group: str, side: str, peer: str) -> str:
        found = {c["name"]: r for c in races(results, group) if (r := ratio(c, peer, side))}
        if not found:
            return ""
        mean, lowest = statistics.geometric_mean(found.values()), min(found, key=found.__getitem__)
        name = lowest.partition("/")[2]
        return f"{_times(mean)} (lowest {_times(found[lowest])} of {len(found)}: `{name}`)"

    rivals = _rivals(results)
    # The recipes do more than the plain SGD of the others, and are set against PyTorch alone.
    pairs = [("deepconv", peer) for peer in rivals] + [(side, "torch") for side in RECIPES]
    suffixes = {"deepconv": ""} | {side: f" with {name}" for side, name in RECIPES.items()}
    rows = [
        [title + suffix, *cells]
        for group, title in GROUPS.items()
        for side, suffix in suffixes.items()
        if any(cells := [cell(group, side, p) if (side, p) in pairs else "" for p in rivals])
    ]
    header = ["Work", *(f"Against {name}" for name in rivals.values())]
    yield from _table("**deepconv's speed over its peers'**, in geometric mean.", header, rows)
    nets = [case for case in results["cases"].values() if case["name"] != PRODUCT]
    peaks = [(r, case["name"]) for case in nets if (r := memory_ratio(case))]
    if peaks:
        worst, name = max(peaks)
        yield f"Peak memory is at most {_times(worst)} PyTorch's, in `{name}`."
    losses = [
        f"`{case['name']}`{suffixes[side]} ({rivals[peer]}, by {_times(1 / r)})"
        for case in races(results)
        for side, peer in pairs
        if (r := ratio(case, peer, side)) and r < 1
    ]
    if rows:
        yield f"A peer wins in: {', '.join(losses)}." if losses else "No peer wins a measured case."


def _speeds(results: Json) -> list[str]:
    def cell(record: Json | None) -> str:
        if record is None:
            return ""
        rate, rates = record["rate"], record["rates"]
        spread = f"±{(max(rates) - min(rates)) / 2 / rate:.0%}" if rates[1:] else "(one turn)"
        return f"{_number(rate)} {spread}, {record['variant']}"

    rivals = _rivals(results)
    rows = [
        [case["name"], f"{case['members']} x " * (case["members"] > 1) + str(case["batch"])]
        + [cell(best(case, side)) for side in ("deepconv", "torch")]
        + [_times(ratio(case, peer)) for peer in rivals]
        + [_times(ratio(case, "torch", side)) for side in RECIPES]
        + [_times(memory_ratio(case))]
        for case in races(results)
    ]
    title = (
        "**Images per second**: the median, half the range, and each side's best variant."
        " A recipe's speed is over that of PyTorch's plain SGD, and peak memory is over PyTorch's."
    )
    header = ["Case", "Batch", "deepconv", "PyTorch", *(f"Over {name}" for name in rivals.values())]
    return _table(title, [*header, "Default recipe", "Experiment's recipe", "Memory"], rows)


def _costs(results: Json) -> list[str]:
    sides = {"deepconv": "deepconv", **PEERS}
    peaks: dict[str, float] = {}
    product = results["cases"].get(PRODUCT, {"contenders": []})
    for r in (record for record in product["contenders"] if "rate" in record):
        peaks[r["precision"]] = max(peaks.get(r["precision"], 0), r["rate"] * product["flops"])

    def cells(case: Json, r: Json | None) -> list[str]:
        if r is None:
            return ["-"] * 3
        peak = peaks.get(r["precision"])
        share = f"{r['rate'] * case['flops'] / peak:.0%}" if peak and case["flops"] else "-"
        return [
            f"{r['compile_seconds']:.1f}" + "c" * r["cached"],
            f"{r['peak_megabytes']:,}",
            share,
        ]

    rows = [
        [
            case["name"],
            *map(" / ".join, zip(*(cells(case, best(case, s)) for s in sides), strict=True)),
        ]
        for case in races(results)
    ]
    measured = ", ".join(f"{_number(peak / 1e9)} GFLOP/s in {name}" for name, peak in peaks.items())
    title = (
        f"**Costs** of those variants, as {' / '.join(sides.values())}. A c marks a compilation"
        " that was served from the disk cache. Shares count the plain definition's operations,"
        f" against the matrix-product peak: {measured or 'unmeasured'}."
    )
    return _table(title, ["Case", "Compilation, s", "Peak memory, MB", "Share of peak"], rows)


def _memory(results: Json) -> list[str]:
    sides = ["deepconv", "torch"]
    rows = [
        [f"{case['examples']:,}"]
        + [f"{r['peak_megabytes']:,}" if (r := best(case, side)) else "" for side in sides]
        for case in results["cases"].values()
        if case["work"] == "memory"
    ]
    title = "**Peak memory against data**, in MB, training a light net on 32x32 colour images."
    return _table(title, ["Images", *(SIDES[side] for side in sides)], rows)


def _startup(results: Json) -> list[str]:
    cases = [case for case in results["cases"].values() if case["work"] == "startup"]
    records = [record for case in cases for record in case["contenders"] if "seconds" in record]
    theirs = {r["variant"]: r["seconds"] for r in records if r["side"] == "baseline"}
    rows = [
        [r["variant"], f"{r['seconds']:.2f}"]
        + ([f"{t:.2f}", _times(r["seconds"] / t)] if (t := theirs.get(r["variant"])) else ["", ""])
        for r in records
        if r["side"] == "deepconv"
    ]
    header = ["Command", "Seconds", f"In {_rivals(results)['baseline']}", "Time over its time"]
    return _table("**Start-up**, from the start of the process.", header, rows)


def _gaps(results: Json) -> list[str]:
    names = SIDES | _rivals(results)
    gaps = [
        f"- `{name}`: {names[record['side']]}, {record['variant']}: {gap}."
        for name, case in results["cases"].items()
        for record in case["contenders"]
        for gap in ("failed", "unfinished")
        if gap in record
    ]
    title = "**Not measured.** These variants are missing above, and might have been the best."
    return [title, "\n".join(gaps)] if gaps else []


def chart(results: Json, path: Path) -> None:
    """Draws deepconv's speed over each peer's, case by case."""
    from matplotlib.figure import Figure

    cases = races(results)
    figure = Figure(figsize=(8, 1.6 + 0.34 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for (peer, name), shift in zip(PEERS.items(), (-0.2, 0.2), strict=True):
        found = {row + shift: r for row, case in enumerate(cases) if (r := ratio(case, peer))}
        if found:
            bars = axes.barh(list(found), [r - 1 for r in found.values()], 0.38, 1, label=name)
            axes.bar_label(bars, list(map(_times, found.values())), padding=3, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.use_sticky_edges = False
    axes.margins(0.12, 0.02)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(cases)), [case["name"] for case in cases])
    axes.invert_yaxis()
    axes.set_xlabel(f"deepconv's speed over the peer's best, on the {results['device'].upper()}")
    if axes.containers:
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=120)
