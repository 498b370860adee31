"""What a run measured: its records and models, and how they compare."""

import dataclasses
import functools
import re
from typing import TYPE_CHECKING

import deepconv as dc
from deepconv.data import Dataset
from deepconv.table import Table
from experiments.harness import evidence, report
from experiments.harness.evidence import Evidence
from experiments.harness.records import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, repr=False)
class Results:
    """The rows of a run, or the points of a sweep. It prints, and displays, as its `table`.

    A row goes by its name, and a point by its row's name and its settings, as in
    "pooling/max optimizer.rate=0.01".

    Attributes:
        by_name: Each one's record, as `results.json` has it.
        models: Each one's model or committee, for each seed whose nets are in the workdir.
        data: The examples that each was scored on.
        scored_on: "validation" or "test".
        baseline: What the others are compared with: the first row that has none of the swept
            settings, or else the first point.
        diverged: The points of a sweep at which training diverged. They have no record.
    """

    by_name: dict[str, Record]
    models: dict[str, list[dc.Model | dc.Committee]]
    data: dict[str, Dataset]
    scored_on: str
    baseline: str
    diverged: list[str]

    @property
    def records(self) -> list[Record]:
        """In the order of the table."""
        return list(self.by_name.values())

    @functools.cached_property
    def comparisons(self) -> dict[str, dc.Comparison]:
        """Each one's error minus that of the `baseline`, from every example's result."""
        known = {name: Evidence.of(r) for name, r in self.by_name.items()}
        baseline = known.pop(self.baseline, None)
        return {name: each.compare(baseline) for name, each in known.items() if baseline}

    @property
    def table(self) -> Table:
        """Each error with its spread over the seeds, and its difference from the `baseline`."""
        lines = []
        for name, record in self.by_name.items():
            error = report.percent(record["test_error"], record["test_error_spread"])
            compared = "baseline" * (name == self.baseline), "", ""
            if name in self.comparisons:
                compared = evidence.cells(self.comparisons[name])
            lines.append((name, error, str(record["seeds"]), *compared))
        lines += [(name, "diverged", "", "", "", "") for name in self.diverged]
        error = f"{self.scored_on.capitalize()} error (%)"
        return Table(("Row", error, "Seeds", "Difference", "95% interval", "p"), lines)

    @property
    def figure(self) -> "Figure":
        """The differences from the `baseline`, with their 95% intervals."""
        marks = {self.baseline: (0.0, 0.0, 0.0)}
        marks |= {name: (c.difference, *c.interval) for name, c in self.comparisons.items()}
        series = {self._label(name): marks[name] for name in self.by_name if name in marks}
        figure = dc.plots.intervals({"mean, 95% interval": series})
        (axes,) = figure.axes
        axes.axvline(0, color="0.3", linewidth=0.8)
        axes.autoscale(axis="x")
        axes.set_xlabel(f"{self.scored_on} error minus the baseline's (points)")
        return figure

    def _label(self, name: str) -> str:
        """With each setting by its last name only, so that a grid's labels fit."""
        short = re.sub(r" [\w.]+\.(?=\w+=)", " ", name)
        return f"{short}: {self.by_name[name]['test_error']:.2f}%"

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()
