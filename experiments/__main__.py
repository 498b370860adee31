"""Lists the experiments."""

import importlib

from experiments.harness import console
from experiments.harness.collection import every_experiment


def main() -> None:
    """Prints each experiment's name and purpose, and how to run one."""
    console.escape_missing_letters()
    names = list(every_experiment())
    for name in names:
        purpose = str(importlib.import_module(f"experiments.{name}").__doc__).splitlines()[0]
        print(f"{name:{max(map(len, names))}}  {purpose}")
    print(f"\nRun one with `python -m experiments.{names[0]}`; add --list for its rows, or --help.")


if __name__ == "__main__":
    main()
