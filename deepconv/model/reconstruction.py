"""Scores a stack of auto-encoders."""

import dataclasses
import functools

import jax
import numpy as np

from deepconv import image, nets, ops, tasks
from deepconv.data import Dataset
from deepconv.model.model import Model
from deepconv.model.predictor import Predictor

_BATCH = 128


@dataclasses.dataclass(frozen=True)
class Reconstruction:
    """How well a stack of auto-encoders restores images.

    Attributes:
        count: The number of images.
        layer_errors: The percentage of its input's variance that each convolution loses.
    """

    count: int
    layer_errors: tuple[float, ...]

    @property
    def error(self) -> float:
        """The mean over the convolutions."""
        return float(np.mean(self.layer_errors))

    @property
    def metrics(self) -> dict[str, float]:
        """Every figure but `error`, by name."""
        return {f"layer_{n}_error": error for n, error in enumerate(self.layer_errors, 1)}


def score(
    predictor: Predictor, task: tasks.Reconstruct, data: Dataset, precision: str
) -> Reconstruction:
    """`evaluate`, for a model that was trained to reconstruct."""
    mode = {"train": False, "key": None, "weights": None, "dtype": ops.compute_dtype(precision)}

    @functools.partial(jax.jit, static_argnums=0)
    def errors(model: Model, variables: nets.Variables, raw: jax.Array) -> jax.Array:
        seen = model.views(image.preprocess(model.preprocess, image.to_float(raw, model.peak)))
        return task.forward(model.net, variables, seen[0], **mode)[0]

    batches = [
        np.asarray(errors(member, member.variables, data.images[start : start + _BATCH]))
        for member in predictor.members
        for start in range(0, len(data), _BATCH)
    ]
    return Reconstruction(len(data), tuple((100 * np.concatenate(batches).mean(0)).tolist()))
