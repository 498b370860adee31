"""deepconv beside its peers. `python -m benchmarks --help` lists the options."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results" / "benchmarks"
