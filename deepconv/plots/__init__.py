"""The talks' figures. Each function returns a matplotlib Figure: show it, or call `savefig`."""

from deepconv.plots.errors import committee, confusion, mistakes, rejection, reliability
from deepconv.plots.intervals import intervals
from deepconv.plots.lines import curves, sweep
from deepconv.plots.overlays import labelled, overlay, overlays
from deepconv.plots.reports import report
from deepconv.plots.sheets import distortions, filters, preprocessed, sheet
from deepconv.plots.unpooling import unpooling

__all__ = [
    "committee",
    "confusion",
    "curves",
    "distortions",
    "filters",
    "intervals",
    "labelled",
    "mistakes",
    "overlay",
    "overlays",
    "preprocessed",
    "rejection",
    "reliability",
    "report",
    "sheet",
    "sweep",
    "unpooling",
]
