"""Errors against epochs, and against a setting."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from deepconv.plots import canvas

_MOST_TICKS = 12


def curves(
    histories: Mapping[str, Sequence[Mapping[str, float]]], *, held_out: str = "validation"
) -> Figure:
    """Training and validation error by epoch; the loss, for a task that has no error.

    Args:
        histories: Each run's name, and its `model.history`.
        held_out: What the legend calls the data that was given to `fit` as `validation`.
    """
    if not isinstance(histories, Mapping) or not histories or not all(histories.values()):
        raise ValueError("histories must name at least one run's epochs: {'name': model.history}")
    has_error = all("train_error" in history[0] for history in histories.values())
    train, validation = (
        ("train_error", "validation_error") if has_error else ("loss", "validation_loss")
    )
    figure, axes = canvas.chart("epoch", "error (%)" if has_error else "loss")
    entries: list[tuple[Artist, str]] = []
    styles: dict[str, str] = {}
    for (name, history), colour in zip(histories.items(), colours(len(histories)), strict=True):
        for metric, part, line_style, marker in [
            (train, "training", ":", "x"),
            (validation, held_out, "-", "."),
        ]:
            points = [(line["epoch"], line[metric]) for line in history if metric in line]
            if points:
                styles[part] = line_style + marker * (len(points) <= 20)
                axes.plot(*zip(*points, strict=True), styles[part], color=colour)
        entries.append((Line2D([], [], color=colour, linewidth=6), name))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    values = [np.asarray(line.get_ydata()) for line in axes.lines]
    axes.set_ylim(bottom=min(0, *map(np.min, values)))
    # The first epochs can be so high that they would flatten all the rest.
    top = 5 * max(max(np.median(line), line[-1]) for line in values)
    if 0 < top < max(map(np.max, values)):
        axes.set_ylim(top=top)
    entries += [(axes.plot([], [], s, c="0.3")[0], part) for part, s in styles.items()]
    canvas.legend(figure, entries)
    return figure


def sweep(
    series: Mapping[str, Mapping[float, float]],
    *,
    published: Mapping[str, Mapping[float, float]] | None = None,
    x_label: str,
    log_x: bool = False,
    held_out: str = "test",
) -> Figure:
    """Error against one setting, such as the pool size or the number of training images.

    Args:
        series: Each line's name, and its error in percent at each value of the setting.
        published: The same for published errors, dashed in the colour of the line of that name.
        x_label: The setting's name.
        log_x: Whether the setting's axis is logarithmic.
        held_out: What the error's axis calls the data that was scored.
    """
    published = published or {}
    names = list({**series, **published})
    settings = sorted({x for line in [*series.values(), *published.values()] for x in line})
    if not settings:
        raise ValueError("series has no points; give each line's errors: {'max': {2: 21.1}}")
    figure, axes = canvas.chart(x_label, f"{held_out} error (%)")
    entries: list[tuple[Artist, str]] = []
    for name, colour in zip(names, colours(len(names)), strict=True):
        for lines, style, fill, suffix in [
            (series, "o-", "full", ""),
            (published, "o--", "none", ", published"),
        ]:
            if points := sorted(lines.get(name, {}).items()):
                (line,) = axes.plot(*zip(*points, strict=True), style, c=colour, fillstyle=fill)
                entries.append((line, name + suffix))
    if log_x:
        axes.set_xscale("log")
    if len(settings) <= _MOST_TICKS:
        axes.set_xticks(settings, [f"{x:,.10g}" for x in settings])
        axes.minorticks_off()
        if max(settings) >= 1000:
            axes.tick_params(axis="x", labelrotation=45)
    canvas.legend(figure, entries)
    return figure


def colours(count: int) -> np.ndarray:
    """That many RGBA colours that are easy to tell apart."""
    if count <= 10:
        return matplotlib.colormaps["tab10"](np.arange(count))
    return matplotlib.colormaps["turbo"](np.linspace(0, 1, count))
