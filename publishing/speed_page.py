"""The generated blocks of the speed page, from `results/benchmarks/`."""

from pathlib import Path

from benchmarks.report import tables
from benchmarks.report.records import Store, best
from benchmarks.runner.pool import KINDS
from deepconv.table import Table

PAGE = Path("docs/speed.md")


def blocks(folder: Path) -> dict[str, str]:
    """The text of each block, given the files in `folder`."""
    stores = {kind: Store(folder / f"{kind}.json", kind) for kind in KINDS}
    sections = {kind: [*tables.summary(store)] for kind, store in stores.items()}
    record = stores["gpu"].entries.get("airbench/94")
    sections["airbench"] = tables.scenario(record) if record else []
    sections["gain"] = _gain(stores["cpu"], stores["gpu"])
    return {name: "\n\n".join(parts) or "This is unmeasured." for name, parts in sections.items()}


def _gain(cpu: Store, gpu: Store) -> list[str]:
    slow = {e["name"]: best(e, "deepconv") for e in tables.throughput_cases(cpu, "train")}
    rows = [
        (entry["name"], f"{on_gpu['rate'] / on_cpu['rate']:,.0f}x")
        for entry in tables.throughput_cases(gpu, "train")
        if (on_gpu := best(entry, "deepconv")) and (on_cpu := slow.get(entry["name"]))
    ]
    return [repr(Table(("Case", "GPU over CPU"), rows))] if rows else []
