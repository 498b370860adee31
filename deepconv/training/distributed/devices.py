"""Chooses the devices that training uses."""

import functools
import itertools
import os
import shutil
import subprocess
import warnings
from collections.abc import Sequence

import jax
import numpy as np

Devices = int | Sequence[jax.Device] | None


def choose_devices(devices: Devices) -> list[jax.Device]:
    """The first `devices` devices, or those listed; by default, every accelerator.

    They are taken from each process in turn. On a CPU the default is one device in each process:
    virtual devices share the same cores.
    """
    processes = jax.process_count()
    if devices is not None and not isinstance(devices, int | np.integer):
        chosen = list(dict.fromkeys(devices))
        if not all(isinstance(device, jax.Device) for device in chosen):
            raise TypeError(f"devices must be a count or a part of jax.devices(), got {devices!r}")
        if len({device.process_index for device in chosen}) < processes:
            raise ValueError(f"devices must list at least one of each process, got {devices!r}")
        return chosen
    turns = itertools.zip_longest(*map(jax.local_devices, range(processes)))
    available = [device for turn in turns for device in turn if device is not None]
    if devices is None:
        if _on_cpu():
            _point_out_unseen_gpu()
        return available[:processes] if _on_cpu() else available
    if not processes <= devices <= len(available):
        remedy = f"call deepconv.training.cluster.join(devices={devices}) before using JAX"
        raise ValueError(
            f"devices must lie from {processes} to {len(available)}, got {devices}"
            + (f"; for virtual ones, {remedy}" if _on_cpu() and devices > processes else "")
        )
    return available[:devices]


@functools.cache
def _point_out_unseen_gpu() -> None:
    hidden = jax.config.values["jax_platforms"] or os.environ.get("CUDA_VISIBLE_DEVICES") in (
        "",
        "-1",
    )
    if hidden or not (tool := shutil.which("nvidia-smi")):
        return
    listed = subprocess.run([tool, "-L"], capture_output=True, text=True, check=False).stdout
    if listed.startswith("GPU"):
        warnings.warn(
            f"training on the CPU, since JAX cannot use {listed.split(' (')[0].strip()}. Install"
            ' "deepconv[cuda]"; or "deepconv[cuda12]", for a V100 or older or a driver before 580.'
            " JAX_PLATFORMS=cpu chooses the CPU on purpose",
            stacklevel=4,
        )


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"
