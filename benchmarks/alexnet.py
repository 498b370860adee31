"""Trains AlexNet from a folder of JPEG files: does it fit them, and does the stream keep up?

The files are 200 CIFAR-10 images, enlarged to ImageNet's usual 500x375 and given enough grain to
be as large as its files. `waited_share` is the part of a streamed epoch in which the step had no
batch. On a CPU, decoding also takes cores from the step: `decode_core_ms` says how much an image.

python -m benchmarks.alexnet [--json FILE] [--epochs N] [--steps N] [--batch_size N]
"""

import argparse
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from PIL import Image

import deepconv as dc
from benchmarks.standalone import publish
from experiments.imagenet import FAST

IMAGES = 200


def write_files(folder: Path, data_dir: str | None) -> float:
    """Writes train/ and val/ as ImageNet has them. Returns a file's mean size in kilobytes."""
    rng = np.random.default_rng(0)
    train, _ = dc.data.load("cifar10", data_dir=data_dir)
    chosen = train.limit(IMAGES)
    for index, (pixels, label) in enumerate(zip(chosen.images[:], chosen.labels, strict=True)):
        large = np.asarray(Image.fromarray(pixels).resize((500, 375)))
        grainy = (large + rng.integers(-24, 25, (375, 500, 1))).clip(0, 255).astype(np.uint8)
        path = folder / "train" / chosen.classes[label] / f"{index}.JPEG"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(grainy).save(path, quality=90)
    (folder / "val").symlink_to(folder / "train")
    return round(sum(path.stat().st_size for path in folder.glob("train/*/*")) / IMAGES / 1e3, 1)


def time_stream(
    key: jax.Array, recipe: dc.Recipe, files: dc.data.Dataset, order: np.ndarray
) -> dict[str, Any]:
    """Times an epoch over `order` from the files, and one over the same images in memory."""
    stream = dc.data.stream
    waits: list[float] = []  # seconds in each epoch

    def timed(data: dc.data.Dataset, indices: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        waits.append(0)
        asked = time.perf_counter()
        for batch in stream(data, indices):
            waits[-1] += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def second_epoch(data: dc.data.Dataset) -> dict[str, float]:
        return dc.fit(key, recipe.replace(epochs=2), data, progress=False).history[-1]

    with mock.patch.object(dc.data, "stream", timed):
        streamed = second_epoch(files.take(order))
    began = time.process_time()
    images = files.images[:]
    decoding = time.process_time() - began
    resident = second_epoch(dc.data.Dataset(images[order], files.labels[order], files.classes))
    return {
        "images_per_second": {
            "streamed": round(streamed["images_per_second"]),
            "resident": round(resident["images_per_second"]),
        },
        "streamed_share": round(resident["seconds"] / streamed["seconds"], 2),
        "waited_share": round(waits[1] / streamed["seconds"], 3),
        "decode_core_ms": round(1e3 * decoding / len(images), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--json", type=Path, help="write the results to this file")
    add("--epochs", type=int, default=150, help="over the 200 images; 0 leaves the fit out")
    add("--steps", type=int, default=40, help="in each timed epoch; 0 leaves the timing out")
    add("--batch_size", type=int, default=100)
    add("--data_dir", help="the folder that holds cifar10/")
    flags = parser.parse_args()
    dc.use_compilation_cache()
    key = jax.random.key(0)
    recipe = FAST.replace(
        net=str(FAST.net).removesuffix("1000N") + "10N",
        optimizer=dc.Adam(1e-4, schedule=dc.training.Linear(warmup=0.05)),
        batch_size=flags.batch_size,
    )

    with tempfile.TemporaryDirectory() as scratch:
        results: dict[str, Any] = {
            "file_kb": write_files(Path(scratch, "imagenet"), flags.data_dir)
        }
        files, _ = dc.data.load("imagenet", data_dir=scratch)
        if flags.epochs:
            model = dc.fit(key, recipe.replace(epochs=flags.epochs), files)
            results["last_loss"] = model.history[-1]["loss"]
            results["train_error"] = dc.evaluate(model, files, precision="auto").error
        if flags.steps:
            order = np.arange(flags.steps * flags.batch_size) % IMAGES
            results |= time_stream(key, recipe, files, order)
    publish("alexnet", results, flags.json)


if __name__ == "__main__":
    main()
