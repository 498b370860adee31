"""The file that holds one kind of processor's measurements, and what can be asked of a case."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.cases import Case, Scenario
from benchmarks.runner.timing import Record
from benchmarks.sides.job import RECIPES
from deepconv import files

OURS = ("deepconv", *RECIPES)
Entry = dict[str, Any]
"""A measured case: its fields, its `run`, its `contenders`' records, and any `sides` asked for."""


class Store:
    """The entries of one JSON file, by the names of their cases; those in `order` come first.

    Attributes:
        kind: One of `pool.KINDS`.
    """

    def __init__(self, path: Path, kind: str, order: Sequence[str] = ()) -> None:
        stored = files.read_json(path) if path.exists() else {"device": kind, "cases": {}}
        if not isinstance(stored, dict) or stored.get("device") != kind:
            raise ValueError(f"{path} does not hold {kind} benchmarks; choose another --out")
        self.path, self.kind, self._order = path, kind, order
        self.entries: dict[str, Entry] = stored["cases"]

    def has(self, case: Case | Scenario, sides: Sequence[str]) -> bool:
        """Whether the same work was measured to the end, undisturbed, with these sides."""
        entry = self.entries.get(case.name, {})
        if not vars(case).items() <= entry.items():
            return False
        same_sides = isinstance(case, Scenario) or set(sides) <= set(entry["sides"])
        return same_sides and _complete(entry) and not disturbed(entry)

    def add(self, entry: Entry) -> bool:
        """Saves the entry. An incomplete one must have a figure, and replaces nothing."""
        earlier = self.entries.get(entry["name"])
        if not _complete(entry) and (earlier or not best(entry, "deepconv")):
            return False
        merged = self.entries | {entry["name"]: entry}
        self.entries = {name: merged[name] for name in [*self._order, *merged] if name in merged}
        files.write_json(self.path, {"device": self.kind, "cases": self.entries})
        return True


def _complete(entry: Entry) -> bool:
    return not failed(entry) and not any("unfinished" in r for r in entry["contenders"])


def failed(entry: Entry) -> bool:
    """Whether deepconv failed in some variant."""
    return any("failed" in r for r in entry["contenders"] if r["side"] in OURS)


def best(entry: Entry, side: str) -> Record | None:
    """The side's variant with the highest median, among those that took the most turns."""
    timed = [r for r in entry["contenders"] if r["side"] == side and "rate" in r]
    return max(timed, key=lambda record: (len(record["rates"]), record["rate"]), default=None)


def ratio(entry: Entry, peer: str, side: str = "deepconv", of: str = "rate") -> float | None:
    """A figure of one of deepconv's sides over the peer's, each in its fastest variant."""
    ours, theirs = best(entry, side), best(entry, peer)
    return ours[of] / theirs[of] if ours and theirs else None


def disturbed(entry: Entry) -> bool:
    """Whether other programs kept the CPU busy while a figure that counts was timed."""
    return any("disturbed" in (best(entry, r["side"]) or r) for r in entry["contenders"])
