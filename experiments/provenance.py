"""Where and with what a figure is measured. The benchmarks share this, so it imports no JAX."""

import importlib.metadata
import platform
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import deepconv
from deepconv import host

if TYPE_CHECKING:
    import jax


def describe(devices: Sequence["jax.Device"]) -> dict[str, Any]:
    """The platform, device, versions and commit, as a record has them."""
    return {
        "platform": devices[0].platform,
        "device": describe_devices(devices),
        "versions": {"deepconv": deepconv.__version__} | versions("jax", "flax", "optax"),
        "commit": commit(),
    }


def describe_devices(devices: Sequence["jax.Device"]) -> str:
    """Such as "NVIDIA H100 80GB HBM3" or "AMD EPYC, 2 cores"."""
    name = devices[0].device_kind
    if devices[0].platform == "cpu":
        cores = host.core_count()
        name = f"{host.processor_name()}, {cores} {'core' if cores == 1 else 'cores'}"
        return name if len(devices) == 1 else f"{name}, {len(devices)} virtual devices"
    return name if len(devices) == 1 else f"{len(devices)} x {name}"


def versions(*packages: str) -> dict[str, str]:
    """Of Python, and of those `packages` that are installed."""
    found = (each for name in packages for each in importlib.metadata.distributions(name=name))
    return {"python": platform.python_version()} | {each.name: each.version for each in found}


def commit() -> str | None:
    """The commit of the checkout that deepconv runs from, if it runs from one."""
    checkout = Path(deepconv.__file__).parent.parent
    if not (checkout / ".git").exists():
        return None
    # Publishing a row changes the checkout's results, but not the code that measures the next.
    changes = ["git", "status", "--porcelain", "--", "deepconv", "experiments", "benchmarks"]
    try:
        name, changed = (
            subprocess.check_output(command, cwd=checkout, text=True).strip()
            for command in (["git", "rev-parse", "--short", "HEAD"], changes)
        )
    except OSError, subprocess.CalledProcessError:
        return None
    return f"{name}-dirty" if changed else name
