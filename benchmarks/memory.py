"""This process's resident memory, on Linux."""

import re
from pathlib import Path


def resident_bytes() -> int:
    """What it holds now."""
    return _status("VmRSS")


def peak_bytes() -> int:
    """The most that it has held. `getrusage` would count the peak of its parent too."""
    return _status("VmHWM")


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
