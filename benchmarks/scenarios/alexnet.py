"""Trains AlexNet from a folder of JPEG files: does it fit them, and does the stream keep up?

The files are small colour images, enlarged to ImageNet's usual 500x375 and given enough grain to be
as large as its files.
"""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from PIL import Image

import deepconv as dc
from benchmarks.runner.timing import Record, timed
from benchmarks.scenarios import image_files
from experiments.imagenet import FAST


def _setup(
    folder: Path, data: str, images: int, batch: int
) -> tuple[dc.Recipe, dc.data.Dataset, Record]:
    """The recipe, the files as a data set, and the start of a record."""
    dc.use_compilation_cache()
    small = dc.data.load(data)[0].limit(images)
    large = np.stack([Image.fromarray(pixels).resize((500, 375)) for pixels in small.images[:]])
    grain = np.random.default_rng(0).integers(-24, 25, (len(large), 375, 500, 1))
    grainy = dc.data.Dataset(
        (large + grain).clip(0, 255).astype(np.uint8), small.labels, small.classes
    )
    train = image_files.write(folder / "imagenet" / "train", grainy, "JPEG", quality=90)
    train.with_name("val").symlink_to(train)
    kilobytes = sum(path.stat().st_size for path in train.glob("*/*")) / len(small) / 1e3
    recipe = FAST.replace(
        net=str(FAST.net).removesuffix("1000N") + f"{len(small.classes)}N",
        optimizer=dc.Adam(1e-4, schedule=dc.training.Linear(warmup=0.05)),
        batch_size=batch,
    )
    record = {"side": "deepconv", "variant": "streamed", "file_kb": kilobytes}
    return recipe, dc.data.load("imagenet", data_dir=folder)[0], record


def fit(folder: Path, data: str, images: int, batch: int, epochs: int) -> Iterator[Record]:
    """The loss and the error on the training files."""
    recipe, files, record = _setup(folder, data, images, batch)
    model = dc.fit(jax.random.key(0), recipe.replace(epochs=epochs), files, progress=False)
    error = dc.evaluate(model, files, precision="auto").error
    yield record | {"last_loss": model.history[-1]["loss"], "train_error": error}


def stream(folder: Path, data: str, images: int, batch: int, steps: int) -> Iterator[Record]:
    """Times an epoch from the files, and one over the same images in memory.

    `waited_share` is the part of the streamed epoch in which the step had no batch. On a CPU,
    decoding also takes cores from the step: `decode_core_ms` says how much for an image.
    """
    recipe, files, record = _setup(folder, data, images, batch)
    order, batches = np.arange(steps * batch) % len(files), dc.data.stream
    waits: list[float] = []  # seconds in each epoch

    def watched(data: dc.data.Dataset, indices: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        waits.append(0)
        asked = time.perf_counter()
        for batch in batches(data, indices):
            waits[-1] += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def second_epoch(data: dc.data.Dataset) -> dict[str, float]:
        return dc.fit(jax.random.key(0), recipe.replace(epochs=2), data, progress=False).history[-1]

    with mock.patch.object(dc.data, "stream", watched):
        streamed = second_epoch(files.take(order))
    decoding = timed(lambda: files.images[:], time.process_time)
    resident = second_epoch(
        dc.data.Dataset(files.images[:][order], files.labels[order], files.classes)
    )
    yield record | {
        "images_per_second": streamed["images_per_second"],
        "streamed_share": resident["seconds"] / streamed["seconds"],
        "waited_share": waits[1] / streamed["seconds"],
        "decode_core_ms": 1e3 * decoding / len(files),
    }
    yield {
        "side": "deepconv",
        "variant": "resident",
        "images_per_second": resident["images_per_second"],
    }
