"""Knowledge distillation (Hinton, Vinyals and Dean, 2015) from a model or a committee."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import nets, tasks
from deepconv.data import Dataset
from deepconv.model import Predictor, temperature
from deepconv.model.inference import Inference
from deepconv.training import fingerprints


@dataclasses.dataclass(frozen=True)
class Teacher:
    """What a training step computes of a teacher. Its variables are an argument of the step.

    Attributes:
        members: What each of its nets computes.
        calibration: The `temperature` of each member, and at last that of their mean.
        columns: For each of the student's classes, the teacher's output of that name.
        temperature: What softens the predictions of both.
        weight: The teacher's share of the loss.
        fingerprint: Keeps apart the runs whose teachers differ only in their weights.
    """

    members: tuple[Inference, ...]
    calibration: tuple[float, ...]
    columns: tuple[int, ...]
    temperature: float
    weight: float
    fingerprint: str

    def log_targets(
        self,
        variables: Sequence[nets.Variables],
        inputs: Sequence[jax.Array],
        key: jax.Array,
        dtype: Any,
    ) -> jax.Array:
        """The logarithms of its softened probabilities, where each member sees its `inputs`."""
        each = []
        for number, member in enumerate(self.members):
            own_key = jax.random.fold_in(key, number)
            predicted = member.one_pass(dtype, variables[number], inputs[number], own_key)
            each.append(temperature.scaled(predicted, self.calibration[number]))
        mean = temperature.scaled(sum(each) / len(each), self.calibration[-1])
        logits = jnp.log(jnp.maximum(mean[:, np.array(self.columns)], jnp.finfo("float32").tiny))
        return jax.nn.log_softmax(logits / self.temperature)

    def loss(self, task_loss: jax.Array, logits: jax.Array, log_targets: jax.Array) -> jax.Array:
        """Each example's loss. The squared temperature keeps the gradient's size as it changes."""
        log_ratios = log_targets - jax.nn.log_softmax(logits / self.temperature)
        divergence = jnp.sum(jnp.exp(log_targets) * log_ratios, -1)
        return (1 - self.weight) * task_loss + self.weight * self.temperature**2 * divergence


def teacher_for(data: Dataset, model: Predictor, *, temperature: float, weight: float) -> Teacher:
    """`model` as the teacher of a net that trains on `data`, or a ValueError that says why not."""
    try:
        model.check_images(data.images)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the teacher must take the training images: {error}") from None
    columns = {name: column for column, name in enumerate(model.classes)}
    if unknown := [name for name in data.classes if name not in columns]:
        raise ValueError(
            f"the teacher lacks {len(unknown)} of the data's classes, such as {unknown[0]!r}; its"
            f" own begin {model.classes[:5]}. Classes are matched by name, so name them alike"
        )
    return Teacher(
        tuple(member.inference for member in model.members),
        (*(member.temperature for member in model.members), model.mean_temperature),
        tuple(columns[name] for name in data.classes),
        temperature,
        weight,
        fingerprints.of_predictions(model),
    )


def check_task(task: tasks.Task, whose: str) -> None:
    """Raises a ValueError unless `task` gives one distribution over classes for each image."""
    if task.activation != "softmax" or task.scans:
        raise ValueError(
            f"distillation needs nets that classify whole images, but the {whose} task is"
            f" {type(task).__name__}; leave out the teacher"
        )
