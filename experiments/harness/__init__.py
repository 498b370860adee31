"""What all experiments share: rows as data, the flags, the runner and the reports."""

from experiments.harness.flags import main
from experiments.harness.results import Results
from experiments.harness.rows import Experiment, Row
from experiments.harness.study import run

__all__ = ["Experiment", "Results", "Row", "main", "run"]
