"""Times whole-image scanning beside its peers. docs/segmentation.md gives the method.

python -m benchmarks.scanning speed|memory|unet [--json FILE] [--data NAME] [--seconds N]
    [--avx2] [--float32]
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import deepconv as dc
from benchmarks.memory import peak_bytes
from benchmarks.standalone import parse_with_processor, precisions, setting
from deepconv import files

NET = "1x95x95-48C4-MP2-48C5-MP2-48C4-MP2-48C4-MP2-200N-2N"
SIDE, LARGE_SIDE = 512, 8192
WINDOWS_TIMED = 1024
REPEATS = 3


def random_model(notation: str) -> dc.Model:
    net = dc.nets.parse(notation)
    shape = net.stages()[0].input_shape
    start = jax.jit(dc.nets.initialize, static_argnums=1)
    return dc.Model(net, start(jax.random.key(0), net, np.zeros((1, *shape))), shape, ("a", "b"))


def noise(side: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (side, side, 1), np.uint8)


def timed(run: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    """The result, and the least time of a few calls after the one that compiles."""
    result, times = run(), []
    for _ in range(REPEATS):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return result, min(times)


def speed(flags: argparse.Namespace) -> dict[str, Any]:
    """Window by window is timed on the first windows and scaled up, since each takes as long."""
    from benchmarks.sides import torch_scanning

    model, picture = random_model(NET), noise(SIDE)
    padded = np.pad(picture[..., 0], model.input_shape[0] // 2, "reflect")
    rows = np.lib.stride_tricks.sliding_window_view(padded, model.input_shape[:2])
    windows = rows[: WINDOWS_TIMED // SIDE].reshape(-1, *model.input_shape)

    def at(precision: str) -> dict[str, Any]:
        scanned, seconds = timed(lambda: model.scan(picture, precision=precision))
        alone, sample_seconds = timed(lambda: model.predict(windows, precision=precision))
        peers = {
            variant: timed(torch_scanning.dilated(model, picture, precision, variant))
            for variant in torch_scanning.VARIANTS
        }
        by_window = sample_seconds * SIDE**2 / len(windows)
        return {
            "scan_seconds": seconds,
            "window_by_window_seconds": by_window,
            "dilated_torch_seconds": {name: taken for name, (_, taken) in peers.items()},
            "times_faster_than_window_by_window": by_window / seconds,
            "times_faster_than_torch": min(taken for _, taken in peers.values()) / seconds,
            "difference_from_windows": float(
                abs(scanned.reshape(-1, 2)[: len(alone)] - alone).max()
            ),
            "difference_from_torch": max(float(abs(scanned - y).max()) for y, _ in peers.values()),
        }

    return {"net": NET, "side": SIDE} | {name: at(name) for name in precisions(flags)}


def memory(flags: argparse.Namespace) -> dict[str, Any]:
    """The whole process's peak, with the image and the result."""
    model, picture = random_model(flags.net), noise(LARGE_SIDE)
    began = time.perf_counter()
    model.scan(picture)
    return {
        "net": flags.net,
        "side": LARGE_SIDE,
        "seconds": time.perf_counter() - began,
        "peak_gigabytes": peak_bytes() / 1e9,
    }


def unet(flags: argparse.Namespace) -> dict[str, Any]:
    """Trains the peer on our targets for a fixed time, and scores it with our code."""
    from benchmarks.sides import torch_scanning

    train, _, test = dc.data.load_splits(flags.data)
    if test is None:
        raise ValueError(f"{flags.data} has no test set")
    task = dc.tasks.Segment() if train.instances is None else dc.tasks.Detect()
    scan, steps = torch_scanning.train_unet(*task.targets(train), seconds=flags.seconds)
    maps = (scan(picture) for picture in test.images[:])
    result: Any
    if isinstance(task, dc.tasks.Detect):
        result = task.score(maps, test, threshold=task.finish(scan, train).threshold or 0.5)
    else:
        result = task.score(maps, test)
    figures = {"data": test.source, "seconds": flags.seconds, "steps": steps}
    return figures | {"error": result.error, **result.metrics}


def main() -> None:
    parts = {part.__name__: part for part in (speed, memory, unet)}
    parser = argparse.ArgumentParser("python -m benchmarks.scanning", description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--json", type=Path, help="merge the result into this file")
    parser.add_argument("--net", default=NET, help="for memory")
    parser.add_argument("--data", default="isbi2012", help="for unet: isbi2012 or nuclei")
    parser.add_argument("--seconds", type=float, default=300, help="how long the U-Net trains")
    flags = parse_with_processor(parser)
    report = parts[flags.part](flags) | setting("scanning", sys.argv[1:], ["torch"])
    print(json.dumps(report, indent=1))
    if flags.json:
        name = f"unet {flags.data} {flags.seconds:g} s" if flags.part == "unet" else flags.part
        known = files.read_json(flags.json) if flags.json.exists() else {}
        files.write_json(flags.json, known | {name + " avx2" * flags.avx2: report})


if __name__ == "__main__":
    main()
