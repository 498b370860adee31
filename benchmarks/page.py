"""Rewrites the figures of docs/speed.md from results/benchmarks: `python -m benchmarks.page`."""

import re
from pathlib import Path

from benchmarks import RESULTS, ROOT, report
from deepconv import files
from deepconv.table import Table

PAGE = ROOT / "docs" / "speed.md"


def refreshed(page: str, folder: Path) -> str:
    """`page`, with new text between `<!-- NAME -->` and `<!-- /NAME -->` for each section."""
    paths = {device: folder / f"{device}.json" for device in ("cpu", "cpu-avx2", "gpu")}
    results = {device: files.read_json(path) for device, path in paths.items() if path.exists()}
    sections = {
        device: report.tables(measured, costs=False) for device, measured in results.items()
    }
    if {"cpu", "gpu"} <= results.keys():
        sections["gain"] = _gain(results["cpu"], results["gpu"])
    if (folder / "record.json").exists():
        sections["record"] = _record(files.read_json(folder / "record.json"))

    def fill(match: re.Match[str]) -> str:
        text = sections.get(match[1]) or "This is unmeasured."
        return f"<!-- {match[1]} -->\n\n{text}\n\n<!-- /{match[1]} -->"

    return re.sub(
        r"<!-- (cpu|cpu-avx2|gpu|gain|record) -->.*?<!-- /\1 -->", fill, page, flags=re.DOTALL
    )


def _gain(cpu: report.Json, gpu: report.Json) -> str:
    slow = {case["name"]: report.best(case, "deepconv") for case in report.races(cpu, "train")}
    rows = [
        (case["name"], f"{on_gpu['rate'] / on_cpu['rate']:,.0f}x")
        for case in report.races(gpu, "train")
        if (on_gpu := report.best(case, "deepconv")) and (on_cpu := slow.get(case["name"]))
    ]
    return repr(Table(("Case", "GPU over CPU"), rows)) if rows else ""


def _record(race: report.Json) -> str:
    rows = [
        (
            side,
            f"{runs['mean_accuracy']:.2f}%",
            f"{runs['mean_seconds']:.2f} s",
            str(len(runs["seconds"])),
        )
        for side in ("deepconv", "airbench")
        if (runs := race.get(side))
    ]
    table = Table(("Recipe", "Mean accuracy", "Mean time", "Runs"), rows)
    return f"`{race['command']}` at commit {race['commit']}, on {race['device']}.\n\n{table}"


if __name__ == "__main__":
    files.write_bytes(PAGE, refreshed(PAGE.read_text("utf-8"), RESULTS).encode())
