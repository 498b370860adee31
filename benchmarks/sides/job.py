"""What a worker is asked to do, and what each side builds from it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

LEARNING_RATE, MOMENTUM = 0.001, 0.9
RECIPES = ("default", "experiment")
"""The sides on which deepconv trains as its users do, and not with plain SGD."""


@dataclasses.dataclass(frozen=True)
class Variant:
    """One way in which one side can do a case.

    Attributes:
        side: "deepconv", "torch" or "onnxruntime"; deepconv with the "default" recipe or with that
            of an "experiment"; or "baseline", which is deepconv from another checkout.
        precision: "float32" or "bfloat16"; "auto" for a recipe's own choice.
        layout: How an ensemble's members share the device: "loop", "grouped" or "streams". For
            onnxruntime, whose export it runs.
        piece: The size of the microbatches in which a peer predicts; 0 for the whole batch.
        compiled: Whether PyTorch uses `torch.compile`.
    """

    side: str
    precision: str
    layout: str = ""
    piece: int = 0
    compiled: bool = False

    def __str__(self) -> str:
        words = [self.precision, self.layout, self.piece and f"by {self.piece}"]
        return " ".join(str(word) for word in [*words, self.compiled and "compiled"] if word)


@dataclasses.dataclass(frozen=True)
class Spec:
    """The fields of `Case.plain`, with the variant and the device ("cpu" or "gpu")."""

    variant: Variant
    device: str
    work: str
    net: str
    batch: int
    members: int
    examples: int
    shape: Sequence[int] = ()
    classes: int = 0
    layers: Sequence[dict[str, Any]] = ()

    def images(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).integers(256, size=(count, *self.shape), dtype=np.uint8)

    def labels(self) -> np.ndarray:
        return np.random.default_rng(1).integers(self.classes, size=self.examples, dtype=np.int32)

    def batches(self) -> np.ndarray:
        """Shuffled indices, (steps, batch, members)."""
        rng = np.random.default_rng(2)
        orders = [rng.permutation(self.examples) for _ in range(self.members)]
        return np.stack(orders, -1).reshape(-1, self.batch, self.members)


class Job(NamedTuple):
    """Compiled work.

    Attributes:
        images: How many one repeat handles.
        run: Does so many repeats and waits for them. It returns their seconds if it keeps its own
            clock, else None.
    """

    images: int
    run: Callable[[int], float | None]


def repeating(
    images: int,
    once: Callable[[], Any],
    wait: Callable[[Any], Any] = lambda result: None,
    *,
    warm_up: Callable[[], Any] | None = None,
) -> Job:
    """The job of calling `once` again and again, and waiting for the last result.

    It is warm, from one call of `warm_up` or else of `once`.
    """

    def run(repeats: int) -> None:
        for _ in range(repeats):
            result = once()
        wait(result)

    wait((warm_up or once)())
    return Job(images, run)
