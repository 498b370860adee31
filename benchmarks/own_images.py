"""Measures the `deepconv` command on folders of image files, with no flags, beside PyTorch.

python -m benchmarks.own_images [CASE ...] [--json FILE] [--folder DIR] [--seeds N]
    [--avx2] [--float32]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

import deepconv as dc
from benchmarks.standalone import (
    in_fresh_process,
    in_turns,
    parse_with_processor,
    precisions,
    setting,
    timed,
)
from deepconv import files
from deepconv.data import parallel

Record = dict[str, Any]
SOURCES = {
    "digits": "mnist",
    "cifar10": "cifar10",
    "gtsrb": "gtsrb_sample",
    "svhn": "svhn_sample",
    "casia": "casia_sample",
}
WITH_PEER = ("gtsrb", "svhn", "casia")


def write_folders(name: str, root: Path) -> None:
    """Writes a set as root/train/CLASS/N.png and root/test/CLASS/N.png."""
    train, _, test = dc.data.load_splits(SOURCES[name])
    assert test is not None
    parts = {"train": train.limit(1000) if name == "digits" else train, "test": test}
    for split, part in parts.items():
        for index, (pixels, label) in enumerate(zip(part.images[:], part.labels, strict=True)):
            path = root / split / part.classes[label] / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.squeeze()).save(path)


def folders(name: str, folder: Path) -> Path:
    if not (folder / name).exists():
        write_folders(name, folder / f"{name}.partial")
        (folder / f"{name}.partial").rename(folder / name)
    return folder / name


def python(*arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def train(name: str, folder: Path, seed: int) -> Record:
    """Times the whole command with an empty compilation cache, then gives a peer as long."""
    root, model = folders(name, folder), Path(tempfile.mkdtemp(dir=folder, prefix=f"{name}-model"))
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "deepconv", "train", str(root), f"--out={model}"]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        began = time.perf_counter()
        printed = subprocess.check_output([*command, f"--seed={seed}"], env=environment, text=True)
        seconds = round(time.perf_counter() - began, 1)
    facts = dict(line.split(":", 1) for line in printed.splitlines())
    chosen = ("Images", "Input size", "Network", "Distortions", "Epochs", "Batch size", "Optimiser")
    record: Record = {
        "seed": seed,
        "seconds": seconds,
        "test_error": float(facts["Test error"].split("%")[0]),
        "chosen": {fact: facts[fact].strip() for fact in chosen},
    }
    if name in WITH_PEER:
        record["peer"] = in_fresh_process(_train_peer, root, seconds, seed)
    return record


def _train_peer(root: Path, seconds: float, seed: int) -> Record:
    from benchmarks.sides import own_images_torch

    train, _, test = dc.data.load_splits(root)
    distort = dc.default_recipe(dc.training.hold_out(train)[0]).distort
    bfloat16 = dc.ops.compute_dtype() != np.float32
    return own_images_torch.train(train, test, distort, seconds, seed=seed, bfloat16=bfloat16)


def _cifar_model(folder: Path) -> Path:
    """The default net for CIFAR-10, untrained: its speed does not depend on its weights."""
    if not (saved := folder / "untrained").exists():
        train, _ = dc.data.load(folders("cifar10", folder))
        net, sample = dc.default_recipe(train).net, dc.image.to_float(train.images[:100])
        variables = jax.jit(dc.nets.initialize, static_argnums=1)(jax.random.key(0), net, sample)
        dc.Model(net, variables, train.image_shape, train.classes).save(saved)
    return saved


def predict(folder: Path, flags: argparse.Namespace) -> Record:
    """From 10,000 files to their labels, with both sides warm and the same network."""
    from benchmarks.cases import describe
    from benchmarks.sides import own_images_torch
    from deepconv.cli import classify

    model: Any = dc.load(_cifar_model(folder))
    test, cores = folder / "cifar10" / "test", parallel.thread_count()
    layers = describe(model.net.steps, model.input_shape)

    def ours(precision: str) -> None:
        paths = dc.data.find_images(test)
        for read, images in dc.data.read_in_parts(paths, model.input_shape):
            list(classify.answers(model, read, images, precision))

    record = {}
    for precision in precisions(flags):
        ours(precision)
        jobs: dict[str, Callable[[], object]] = {"deepconv": partial(ours, precision)}
        for mode in ("eager", "compiled"):
            peer = own_images_torch.predictor(layers, precision, compiled=mode == "compiled")
            peer(test, 0)  # compiles for the last, shorter batch too
            jobs |= {f"{mode}, {n} workers": partial(peer, test, n) for n in (0, 1, cores)}
        seconds = in_turns(jobs, 2)
        own, *peers = map(statistics.median, seconds.values())
        record[precision] = {"seconds": seconds, "ratio": round(min(peers) / own, 2)}
    return record


def start(folder: Path) -> Record:
    """`deepconv predict` on one file, after a first call, beside importing JAX."""
    model, picture = _cifar_model(folder), next((folder / "cifar10" / "test").glob("*/*.png"))
    command = partial(python, "-m", "deepconv", "predict", model, picture)
    first = timed(command)
    seconds = in_turns({"predict": command, "import jax": partial(python, "-c", "import jax")}, 5)
    whole, importing = map(statistics.median, seconds.values())
    return {"first_call": first, "seconds": seconds, "after_import": round(whole - importing, 2)}


def export(folder: Path) -> Record:
    """Each model that the other cases have trained, in onnxruntime, on its test images."""
    import onnxruntime

    record = {}
    for description in sorted(folder.glob("*-model*/model.json")):
        saved = description.parent
        name, model = saved.name.partition("-")[0], dc.load(saved)
        model.export(saved / "model.onnx", overwrite=True)
        images = dc.data.load_test(folder / name, model.input_shape).images
        session = onnxruntime.InferenceSession(saved / "model.onnx")
        batches = np.array_split(images[:], 50)
        theirs = np.concatenate([session.run(None, {"images": batch})[0] for batch in batches])
        ours = model.predict(images)
        record[name] = {
            "images": len(images),
            "other_labels": int((ours.argmax(1) != theirs.argmax(1)).sum()),
            "largest_difference": float(np.abs(ours - theirs).max()),
        }
    if not record:
        sys.exit("error: train on a data set first, with the same --folder")
    return record


def main() -> None:
    others: dict[str, Callable[[Path], Record]]
    others = {"predict": lambda folder: predict(folder, flags), "start": start, "export": export}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join([*SOURCES, *others])}; or all")
    parser.add_argument("--json", type=Path, help="add the results to this file")
    parser.add_argument("--folder", type=Path, help="keep images and models here, for further runs")
    parser.add_argument("--seeds", type=int, default=1, help="how often to train on each set")
    parser.add_argument("--shared", action="store_true", help="record that other jobs ran too")
    flags = parse_with_processor(parser)
    if unknown := set(flags.cases) - {*SOURCES, *others}:
        parser.error(f"no such case: {', '.join(unknown)}")

    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.folder or Path(scratch)
        for case in flags.cases or [*SOURCES, *others]:
            if case in others:
                measured = others[case](folder)
            else:
                measured = {"runs": [train(case, folder, seed) for seed in range(flags.seeds)]}
            words = [case] if case in others else [case, f"--seeds={flags.seeds}"]
            words += ["--avx2"] * flags.avx2 + ["--float32"] * flags.float32
            measured |= setting("own_images", words, ["torch", "onnxruntime"])
            measured["shared"] = flags.shared
            print(json.dumps({case: measured}, indent=1), flush=True)
            if flags.json:
                earlier = files.read_json(flags.json) if flags.json.exists() else {}
                files.write_json(flags.json, earlier | {case + " avx2" * flags.avx2: measured})


if __name__ == "__main__":
    main()
