"""Whole-image scanning beside its peers. docs/segmentation.md gives the method."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import deepconv as dc
from benchmarks.runner import timing
from benchmarks.runner.timing import Record
from benchmarks.scenarios import image_files
from benchmarks.sides import with_stardist
from benchmarks.sides.with_deepconv import precisions, untrained
from deepconv.data.annotations.objects import objects_of
from deepconv.tasks.matching import average_precisions, mean_precisions
from deepconv.tasks.outlines import Objects

WINDOWS_TIMED = 1024
ROUNDS = 3


def _model_and_image(notation: str, size: int) -> tuple[dc.Model, np.ndarray]:
    net = dc.nets.parse(notation)
    model = untrained(net, np.zeros((1, *net.stages()[0].input_shape)), ("a", "b"))
    return model, np.random.default_rng(0).integers(0, 256, (size, size, 1), np.uint8)


def _best(side: str, variant: str, run: Callable[[], np.ndarray]) -> tuple[np.ndarray, Record]:
    """The result, and the least time of a few calls after the one that compiles."""
    return run(), timing.record(side, variant, [timing.timed(run) for _ in range(ROUNDS)], min)


def speed(folder: Path, net: str, size: int) -> Iterator[Record]:
    """Window by window is timed on the first windows and scaled up, since each takes as long.

    A record's `difference` is the largest between its probabilities and those of `scan`.
    """
    from benchmarks.sides.pytorch import scanning as peer

    model, image = _model_and_image(net, size)
    padded = np.pad(image[..., 0], model.input_shape[0] // 2, "reflect")
    rows = np.lib.stride_tricks.sliding_window_view(padded, model.input_shape[:2])
    windows = rows[: max(1, WINDOWS_TIMED // size)].reshape(-1, *model.input_shape)
    for precision in precisions():
        scanned, ours = _best(
            "deepconv", precision, partial(model.scan, image, precision=precision)
        )
        predict = partial(model.predict, windows, precision=precision)
        alone, by_window = _best("deepconv", f"{precision}, window by window", predict)
        by_window["seconds"] *= size**2 / len(windows)
        by_window["difference"] = float(abs(scanned.reshape(-1, 2)[: len(alone)] - alone).max())
        peers = []
        for mode in ("eager", "compiled"):
            scan = peer.dilated(model, image, precision, compiled=mode == "compiled")
            theirs, record = _best("torch", f"{precision} {mode}", scan)
            peers.append(record | {"difference": float(abs(scanned - theirs).max())})
        yield from (*timing.compared(ours, *peers), by_window)


def memory(folder: Path, net: str, size: int) -> Iterator[Record]:
    """The whole process's peak, with the image and the result."""
    model, image = _model_and_image(net, size)
    record = timing.record("deepconv", "float32", [timing.timed(lambda: model.scan(image))])
    yield record | {"peak_megabytes": timing.megabytes()}


def unet(folder: Path, data: str, seconds: int) -> Iterator[Record]:
    """Trains the peer on our targets for a fixed time, and scores it with our code."""
    from benchmarks.sides.pytorch import scanning as peer

    train, test = image_files.train_and_test(data)
    task = dc.tasks.Segment() if train.instances is None else dc.tasks.Detect()
    scan, steps = peer.train_unet(*task.targets(train), seconds=seconds)
    probabilities = map(scan, test.images[:])
    result: Any
    if isinstance(task, dc.tasks.Detect):
        result = task.score(
            probabilities, test, threshold=task.finish(scan, train).threshold or 0.5
        )
    else:
        result = task.score(probabilities, test)
    record = {"side": "torch", "variant": test.source, "seconds": seconds, "steps": steps}
    yield record | {"error": result.error, **result.metrics}


def stardist(folder: Path, data: str, seconds: int, python: str) -> Iterator[Record]:
    """Trains StarDist on one class for a fixed time, and scores its outlines with our code.

    `python` is an interpreter that has `stardist` and TensorFlow.
    """
    train, test = image_files.train_and_test(data)
    instances = [numbers for _, numbers in objects_of(train)]
    given, made = folder / "given.npz", folder / "made.npz"
    np.savez(given, images=train.images[:], instances=instances, test=test.images[:])
    command = [python, with_stardist.__file__, str(given), str(made), str(seconds)]
    subprocess.run(command, check=True, stdout=sys.stderr)
    by_image, result = [], np.load(made)
    for found, labelled in zip(result["found"], objects_of(test), strict=True):
        ones = np.ones(found.max(), int)
        by_image.append(average_precisions(Objects(found, ones, ones), *labelled))
    record = {"side": "stardist", "variant": test.source, "seconds": seconds}
    yield record | {"steps": int(result["steps"])} | mean_precisions(np.array(by_image))
