"""Measured errors with their intervals, beside published ones."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from deepconv.plots import canvas

_INCHES_A_MARK = 0.15


def intervals(
    series: Mapping[str, Mapping[str, tuple[float, float, float]]],
    *,
    published: Mapping[str, float] | None = None,
    title: str = "",
) -> Figure:
    """A line for each row of a table, with its published error and its measured ones.

    Args:
        series: Each kind of measurement's name, and for each row its error in percent and the low
            and high ends of its interval.
        published: Each row's published error. A row that no series has is marked "not run".
        title: Stands above the chart.
    """
    published = published or {}
    measured = [row for points in series.values() for row in points]
    rows = list(dict.fromkeys([*published, *measured]))
    if not rows:
        raise ValueError("series has no rows; give each one's error: {'ours': {'max': (5, 4, 6)}}")
    figure, axes = canvas.chart("test error (%)", "")
    drawn = [name for name, points in series.items() if points]
    marks = ["published"] * bool(published) + drawn
    offsets = (np.arange(len(marks)) - (len(marks) - 1) / 2) / (len(marks) + 1)
    entries: list[tuple[Artist, str]] = []
    if published:
        heights = np.arange(len(published)) + offsets[0]
        (line,) = axes.plot(list(published.values()), heights, "D", c="0.2", ms=5, fillstyle="none")
        entries.append((line, "published"))
    for name, offset in zip(drawn, offsets[bool(published) :], strict=True):
        errors, lows, highs = np.transpose(list(series[name].values()))
        heights = np.array([rows.index(row) for row in series[name]]) + offset
        colour = f"C{list(series).index(name)}"  # the same, whichever other series are empty
        axes.hlines(heights, lows, highs, color=colour)
        entries.append((axes.plot(errors, heights, "o", c=colour, ms=5)[0], name))
    names = [canvas.legible(row) + " (not run)" * (row not in measured) for row in rows]
    axes.set_yticks(range(len(rows)), names, fontsize="small", **canvas.plain())
    for number in range(0, len(rows), 2):
        axes.axhspan(number - 0.5, number + 0.5, color="0.95", zorder=0)
    axes.set(xlim=(0, 1.05 * axes.dataLim.xmax or 1), ylim=(len(rows) - 0.5, -0.5))
    axes.grid(False, axis="y")
    axes.tick_params(axis="y", length=0)
    axes.set_title(canvas.legible(title), loc="left", **canvas.plain())
    figure.set_figheight(0.9 + len(rows) * max(2, len(marks)) * _INCHES_A_MARK)
    canvas.legend(figure, entries)
    margin = max(label.get_window_extent().width for label in axes.get_yticklabels())
    figure.set_figwidth(figure.get_figwidth() - 1 + margin / figure.dpi)
    return figure
