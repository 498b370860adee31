"""How a detector's counts compare with the labelled ones."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from deepconv.plots import canvas
from deepconv.tasks import Detection


def counts(result: Detection) -> Figure:
    """A dot for each image: the objects found in it against those labelled."""
    found, labelled = result.counts.T
    figure, axes = canvas.chart("Objects labelled", "Objects found")
    figure.set_size_inches(4.6, 4.6)
    top = 1.05 * max(result.counts.max(), 1)
    axes.plot([0, top], [0, top], color="0.6", linewidth=1)
    axes.scatter(labelled, found, s=22, alpha=0.7, zorder=3, clip_on=False)
    axes.set(xlim=(0, top), ylim=(0, top), aspect="equal")
    axes.set_title(f"Count error {result.count_error:.1f}, bias {result.count_bias:+.1f}")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    return figure
