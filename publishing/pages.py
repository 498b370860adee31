"""Rewrites the generated blocks of the README, the results page and the speed page."""

import argparse
from pathlib import Path

from deepconv import files
from publishing import markdown, results_page, speed_page


def refreshed(root: Path) -> dict[Path, str]:
    """What each page should hold, given the files in `results/`."""
    pages = results_page.blocks(root)
    pages[speed_page.PAGE] = speed_page.blocks(root / "results" / "benchmarks")
    return {
        root / path: markdown.spliced((root / path).read_text("utf-8"), blocks)
        for path, blocks in pages.items()
    }


def write(root: Path) -> None:
    """Brings the pages of the project at `root` up to date."""
    for path, text in refreshed(root).items():
        files.write_bytes(path, text.encode())


def parse_in_checkout(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """The arguments of a tool that works on the current folder."""
    arguments = parser.parse_args()
    if not results_page.PAGE.exists():
        parser.error(f"there is no {results_page.PAGE} here; run this in a checkout of deepconv")
    return arguments


if __name__ == "__main__":
    parse_in_checkout(argparse.ArgumentParser("python -m publishing.pages", description=__doc__))
    write(Path())
