"""A bar chart of deepconv's speed over its peers'."""

from pathlib import Path

from benchmarks.report.records import Store, ratio
from benchmarks.report.tables import PEERS, throughput_cases


def draw(store: Store, path: Path) -> None:
    """Saves the chart, with a bar for each case and peer."""
    from matplotlib.figure import Figure

    cases = throughput_cases(store)
    figure = Figure(figsize=(8, 1.6 + 0.34 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for (peer, name), shift in zip(PEERS.items(), (-0.2, 0.2), strict=True):
        found = {row + shift: r for row, case in enumerate(cases) if (r := ratio(case, peer))}
        if found:
            bars = axes.barh(list(found), [r - 1 for r in found.values()], 0.38, 1, label=name)
            axes.bar_label(bars, [f"{r:.2f}x" for r in found.values()], padding=3, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.use_sticky_edges = False
    axes.margins(0.12, 0.02)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(cases)), [case["name"] for case in cases])
    axes.invert_yaxis()
    axes.set_xlabel(f"deepconv's speed over the peer's best, on the {store.kind[:3].upper()}")
    if axes.containers:
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=120)
