"""An exported classifier in 8-bit integers, and what that costs in error and gains in speed."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from deepconv.data import Dataset, Seen
from deepconv.table import Table
from deepconv.tasks import Result, Task
from deepconv.tasks.result import Scores

MOST_CALIBRATED = 128
_CALIBRATION_BATCH = 4
_PIXELS_IN_A_BATCH = 1 << 18


class Measured(NamedTuple):
    """One ONNX file in onnxruntime on this machine's CPU: its size in bytes, error and speed."""

    size: int
    result: Result
    images_per_second: float


@dataclasses.dataclass(frozen=True, repr=False)
class Quantization:
    """What `export(int8=...)` returns. It prints as a table.

    Attributes:
        float32: The file that `export` would have written without `int8`.
        int8: The file that it wrote.
        calibrated: How many images set the ranges of the activations.
        changed: How many of the scored images get another label in int8.
        seen: How many of them were used for calibration or training.
    """

    float32: Measured
    int8: Measured
    calibrated: int
    changed: int
    seen: int

    def __repr__(self) -> str:
        rows = [
            (
                name,
                f"{each.size / 1e6:.3g} MB ({each.size / self.float32.size:.0%})",
                f"{each.images_per_second:,.{int(each.images_per_second < 100)}f}",
                each.result.summary(),
            )
            for name, each in [("float32", self.float32), ("int8", self.int8)]
        ]
        count = self.int8.result.count
        lines = [
            repr(Table(("File", "Size", "Images per second", "Error"), rows)),
            f"Calibrated on {self.calibrated:,} images. The label changes for {self.changed:,} of"
            f" the {count:,} that were scored.",
        ]
        if self.seen:
            lines.append(
                f"Of those, {self.seen:,} were used in training or calibration; expect higher"
                " errors on new images."
            )
        return "\n".join(lines)


def check(task: Task, data: object, test: object) -> None:
    """Raises with the remedy unless these are arguments that `Predictor.export` takes."""
    if data is None and test is None:
        return
    if not isinstance(data, Dataset) or not isinstance(test, Dataset | None):
        raise TypeError("give Datasets of labelled images: export(path, int8=train, test=test)")
    check_task(task)


def check_task(task: Task) -> None:
    """Refuses a model that is no classifier."""
    if task.kind != "classify":
        raise ValueError(
            f"int8 is for classifiers, and this model is to {task.kind}; export it without"
        )


def quantize(
    content: bytes, classes: Sequence[str], seen: Seen | None, data: Dataset, test: Dataset | None
) -> tuple[bytes, Quantization]:
    """See `Predictor.export`. `content` is the float32 file."""
    from deepconv.interchange.onnx import int8  # onnxruntime is optional

    order = np.random.default_rng(0).permutation(len(data))
    count = min(MOST_CALIBRATED, len(data) if test else -(-len(data) // 2))
    calibration = data.take(np.sort(order[:count]))
    test = test or (data.take(np.sort(order[count:])) if count < len(data) else data)
    test = test.with_classes(classes)
    size = max(1, _PIXELS_IN_A_BATCH // (data.images.shape[1] * data.images.shape[2]))

    def batches(part: Dataset, size: int = size) -> Iterator[np.ndarray]:
        return (np.asarray(part.images[at : at + size]) for at in range(0, len(part), size))

    files = content, int8.quantized(content, batches(calibration, _CALIBRATION_BATCH))
    runs = [*map(int8.runner, files)]
    for run in runs:
        run(next(batches(test)))  # the first call allocates
    guesses: list[list[int]] = [[], []]
    seconds = [0.0, 0.0]
    for batch in batches(test):  # in turns, so that a slow spell of the machine falls on both
        for number, run in enumerate(runs):
            began = time.perf_counter()
            probabilities = run(batch)
            seconds[number] += time.perf_counter() - began
            guesses[number] += probabilities.argmax(1).tolist()
    before, after = (
        Measured(len(file), _scored(np.array(own), test), len(test) / took)
        for file, own, took in zip(files, guesses, seconds, strict=True)
    )
    changed, known = np.not_equal(guesses[0], guesses[1]), Seen(calibration, seen).covers(test)
    return files[1], Quantization(before, after, count, int(changed.sum()), int(known.sum()))


def _scored(guesses: np.ndarray, test: Dataset) -> Result:
    return Scores(len(test), guesses != test.labels, np.ones(len(test)), {}).of(test)
