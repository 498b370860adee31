"""One label for each image."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from deepconv.data import Dataset
from deepconv.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class Classify(Task):
    """Softmax cross-entropy against one label for each image.

    Attributes:
        label_smoothing: The share of each target that is spread evenly over all classes.
        balance: How far rare classes are repeated: an epoch samples each class in proportion to
            `size ** (1 - balance)`. 0 shows every image once, and 1 all classes equally often.
    """

    label_smoothing: float = 0.0
    balance: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.label_smoothing < 1:
            raise ValueError(f"label_smoothing must lie in [0, 1), got {self.label_smoothing}")
        if not 0 <= self.balance <= 1:
            raise ValueError(f"balance must lie from 0 to 1, got {self.balance}")

    def order(self, rng: np.random.Generator, data: Dataset) -> np.ndarray:
        order = super().order(rng, data)
        if not self.balance:
            return order
        # Evenly spaced samples, class after class, keep each count within 1 of its expected value.
        order = order[np.argsort(data.labels[order], kind="stable")]
        ends = np.cumsum(np.bincount(data.labels)[data.labels[order]] ** -float(self.balance))
        samples = (np.arange(len(data)) + rng.random()) * (ends[-1] / len(data))
        return rng.permutation(order[np.searchsorted(ends[:-1], samples)])

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        classes = outputs.shape[-1]
        wanted = jax.nn.one_hot(targets, classes) * (1 - self.label_smoothing)
        return -jnp.sum((wanted + self.label_smoothing / classes) * jax.nn.log_softmax(outputs), -1)

    def for_model(self) -> Self | None:
        return None if type(self) is Classify else self
