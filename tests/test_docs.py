"""Runs each page's Python blocks, top to bottom. A block fenced as `py` is left out."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```python *\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def script(page):
    """The page's code, each line at its number in the page, so that tracebacks point there."""
    code = ""
    for block in BLOCK.finditer(page):
        code += "\n" * (page.count("\n", 0, block.start(1)) - code.count("\n"))
        code += textwrap.dedent(block[1])
    return code


SCRIPTS = {
    str(page.relative_to(ROOT)): code
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")])
    if (code := script(page.read_text("utf-8")))
}


def test_blocks_keep_their_line_numbers():
    page = "```python\na\n```\n```py\nb\n```\n- item\n  ```python\n  c\n  ```\n"
    assert script(page).splitlines() == ["", "a", "", "", "", "", "", "", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("page", SCRIPTS)
def test_examples_run(page, tmp_path):
    path = tmp_path / f"{Path(page).stem}_md.py"
    path.write_text(SCRIPTS[page], "utf-8")
    environment = os.environ | {"DEEPCONV_DATA": str(tmp_path / "data")}
    subprocess.run([sys.executable, path], cwd=tmp_path, env=environment, check=True, timeout=900)
