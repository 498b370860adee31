"""The `deepconv` command on folders of image files, with no flags, beside PyTorch."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import deepconv as dc
from benchmarks.cases import describe
from benchmarks.runner import timing
from benchmarks.runner.timing import Record
from benchmarks.scenarios import image_files
from benchmarks.sides.with_deepconv import precisions, untrained
from deepconv.cli import tasks
from deepconv.data import parallel

_CHOSEN = "Images", "Input size", "Network", "Distortions", "Epochs", "Batch size", "Optimiser"


def _python(*arguments: object, **variables: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def train(folder: Path, data: str, seeds: int, images: int | None = None) -> Iterator[Record]:
    """Times the whole command with an empty compilation cache, then gives a peer as long."""
    training, test = image_files.train_and_test(data)
    root = folder / "images"
    image_files.write(root / "train", training.limit(images) if images else training)
    image_files.write(root / "test", test)
    for seed in range(seeds):
        saved, cache = folder / f"model-{seed}", folder / f"cache-{seed}"
        command = "-m", "deepconv", "train", root, f"--out={saved}", f"--seed={seed}"
        began = time.perf_counter()
        printed = _python(*command, JAX_COMPILATION_CACHE_DIR=str(cache))
        seconds = time.perf_counter() - began
        facts = dict(line.split(":", 1) for line in printed.splitlines() if ":" in line)
        yield timing.record("deepconv", f"seed {seed}", [seconds]) | {
            "test_error": float(facts["Test error"].split("%")[0]),
            "chosen": {fact: facts[fact].strip() for fact in _CHOSEN},
            **_in_onnxruntime(saved, root),
        }
        peer = timing.in_fresh_process(_train_peer, root, seconds, seed)
        yield {"side": "torch", "variant": f"seed {seed}"} | peer


def _train_peer(root: Path, seconds: float, seed: int) -> Record:
    from benchmarks.sides.pytorch import own_images as peer

    train, _, test = dc.data.load_splits(root)
    distort = dc.default_recipe(dc.training.hold_out(train)[0]).distort
    return peer.train(train, test, distort, seconds, seed=seed, bfloat16="bfloat16" in precisions())


def _in_onnxruntime(saved: Path, root: Path) -> Record:
    """How far the exported model differs from deepconv on the test images."""
    import onnxruntime

    model = dc.load(saved)
    model.export(saved / "model.onnx")
    images = dc.data.load_test(root, model.input_shape).images
    session = onnxruntime.InferenceSession(saved / "model.onnx")
    batches = np.array_split(images[:], min(50, len(images)))
    theirs = np.concatenate([session.run(None, {"images": batch})[0] for batch in batches])
    ours = model.predict(images)
    return {
        "onnx_images": len(images),
        "onnx_other_labels": int((ours.argmax(1) != theirs.argmax(1)).sum()),
        "onnx_largest_difference": float(np.abs(ours - theirs).max()),
    }


def _model_and_files(folder: Path, data: str, images: int) -> tuple[Path, Path]:
    """Saves a set's default net, untrained since its speed is the same, and some test images."""
    train, test = image_files.train_and_test(data)
    sample = dc.image.to_float(train.images[:100])
    untrained(dc.default_recipe(train).net, sample, train.classes).save(folder / "model")
    return folder / "model", image_files.write(
        folder / "test", test.take(np.arange(len(test))[:images])
    )


def label(folder: Path, data: str, images: int) -> Iterator[Record]:
    """From files to their labels, with both sides warm and the same network."""
    from benchmarks.sides.pytorch import own_images as peer

    saved, test = _model_and_files(folder, data, images)
    model: Any = dc.load(saved)
    layers = describe(model.net.steps, model.input_shape)

    def ours(precision: str) -> None:
        options = argparse.Namespace(precision=precision)
        list(tasks.of_model(model).answers(model, dc.data.find_images(test), options))

    for precision in precisions():
        ours(precision)
        jobs: dict[tuple[str, str], Callable[[], object]]
        jobs = {("deepconv", precision): partial(ours, precision)}
        for mode in ("eager", "compiled"):
            theirs = peer.predictor(layers, precision, compiled=mode == "compiled")
            theirs(test, 0)  # compiles for the last, shorter batch too
            for workers in (0, 1, parallel.thread_count()):
                jobs["torch", f"{precision} {mode}, {workers} workers"] = partial(
                    theirs, test, workers
                )
        yield from timing.compared(*timing.in_turns(jobs, 2))


def start(folder: Path, data: str, rounds: int) -> Iterator[Record]:
    """`deepconv predict` on one file, at its first call and at later ones, beside importing JAX."""
    saved, test = _model_and_files(folder, data, 1)
    predict = partial(_python, "-m", "deepconv", "predict", saved, next(test.glob("*/*.png")))
    yield timing.record("deepconv", "predict, first call", [timing.timed(predict)])
    importing = partial(_python, "-c", "import jax")
    yield from timing.in_turns(
        {("deepconv", "predict"): predict, ("jax", "import"): importing}, rounds
    )
