"""The talks' figures. Each function returns a matplotlib Figure: show it, or call `savefig`."""

from deepconv.plots.counts import counts
from deepconv.plots.embedding import embedding
from deepconv.plots.errors import committee, confusion, mistakes, rejection, reliability
from deepconv.plots.heatmaps import grad_cam, saliency
from deepconv.plots.intervals import intervals
from deepconv.plots.lines import curves, sweep
from deepconv.plots.overlays import labelled, overlay, overlays
from deepconv.plots.reports import report
from deepconv.plots.sheets import distortions, filters, preprocessed, sheet
from deepconv.plots.unpooling import unpooling

__all__ = [
    "committee",
    "confusion",
    "counts",
    "curves",
    "distortions",
    "embedding",
    "filters",
    "grad_cam",
    "intervals",
    "labelled",
    "mistakes",
    "overlay",
    "overlays",
    "preprocessed",
    "rejection",
    "reliability",
    "report",
    "saliency",
    "sheet",
    "sweep",
    "unpooling",
]
