"""How well a model or committee does on labelled images."""

import dataclasses
from typing import Any

import jax
import numpy as np

from deepconv import tasks
from deepconv.data import Dataset
from deepconv.data.annotations import palettes
from deepconv.model import reconstruction
from deepconv.model.predictor import Predictor
from deepconv.table import Table

GUESSES_KEPT = 10


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Every example's label and best guesses. All errors are in percent.

    Attributes:
        classes: The names that labels and guesses index.
        labels: (count,).
        guesses: (count, up to 10): the likeliest classes, best first.
        confidences: Their probabilities.
        member_errors: Each member's own error.
        errors_by_size: The error of the first member, of the first two together, and so on.
        member_wrong: (members, count): whether each member's own first guess is wrong.
    """

    classes: tuple[str, ...]
    labels: np.ndarray
    guesses: np.ndarray
    confidences: np.ndarray
    member_errors: tuple[float, ...]
    errors_by_size: tuple[float, ...]
    member_wrong: np.ndarray | None = None

    @property
    def count(self) -> int:
        """The number of examples."""
        return len(self.labels)

    @property
    def wrong(self) -> np.ndarray:
        """Whether each first guess is wrong."""
        return self.guesses[:, 0] != self.labels

    @property
    def error(self) -> float:
        """The share of wrong first guesses."""
        return self.top_error(1)

    def top_error(self, guesses: int) -> float:
        """The share of examples whose label is not among the first `guesses`, at most 10."""
        if not 1 <= guesses <= GUESSES_KEPT:
            raise ValueError(f"guesses must lie from 1 to {GUESSES_KEPT}, got {guesses}")
        missed = (self.guesses[:, :guesses] != self.labels[:, None]).all(1)
        return 100 * int(missed.sum()) / self.count

    def mistakes(self) -> np.ndarray:
        """The indices of the wrong examples, most confident first."""
        indices = np.flatnonzero(self.wrong)
        return indices[np.argsort(-self.confidences[indices, 0], kind="stable")]

    def confusion(self) -> np.ndarray:
        """Counts, with a row for each label and a column for each guess."""
        counts = np.zeros((len(self.classes),) * 2, np.int32)
        np.add.at(counts, (self.labels, self.guesses[:, 0]), 1)
        return counts

    def rejection(self) -> tuple[np.ndarray, np.ndarray]:
        """The share of examples rejected, least confident first, and the error of the rest."""
        kept = np.arange(self.count, 0, -1)
        wrong = self.wrong[np.argsort(-self.confidences[:, 0], kind="stable")]
        return 100 * (1 - kept / self.count), 100 * wrong.cumsum()[::-1] / kept

    def error_after_rejecting(self, percent: float) -> float:
        """The error once the least confident `percent` of the examples are set aside."""
        if not 0 <= percent < 100:
            raise ValueError(f"percent must be at least 0 and under 100, got {percent}")
        return float(self.rejection()[1][int(self.count * percent / 100)])

    def table(self) -> Table:
        """The figures, for people."""
        rows = [
            ("Error", f"{self.error:.2f}% ({self.wrong.sum():,} of {self.count:,} images)"),
            ("Error with a second guess", f"{self.top_error(2):.2f}%"),
            ("Error after rejecting 1%", f"{self.error_after_rejecting(1):.2f}%"),
        ]
        if len(self.member_errors) > 1:
            rows.append(("Members' errors", ", ".join(f"{e:.2f}%" for e in self.member_errors)))
        return Table(("Measure", "Value"), rows)

    def __repr__(self) -> str:
        return f"Evaluation({self.error:.2f}% error: {self.wrong.sum():,} of {self.count:,})"

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def evaluate(
    model: Predictor, data: Dataset, *, key: jax.Array | None = None, precision: str = "float32"
) -> Any:
    """Scores every image of `data` once. Classes are matched by name, and in masks by colour.

    Args:
        model: A `Model` or a `Committee`.
        data: Labelled raw images.
        key: Needed only where inference samples.
        precision: As for `predict`.

    Returns:
        An `Evaluation`; or, for the model's `task`, a `tasks.Segmentation`, a `tasks.Detection` or
        the errors of its reconstructions. Each has `error`, in percent, and `count`.
    """
    model.check_data(data)
    if isinstance(model.task, tasks.Reconstruct):
        return reconstruction.score(model, model.task, data, precision)
    data = palettes.matched(data, model)
    if model.task is None:
        return _classified(model, data, key, precision)
    maps = (model.scan(data.images[index], precision=precision) for index in range(len(data)))
    if isinstance(model.task, tasks.Detect):
        return model.task.score(maps, data, threshold=model.threshold)
    return model.task.score(maps, data)


def mistakes_by_example(
    model: Predictor, data: Dataset, *, key: jax.Array | None = None, precision: str = "float32"
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's mistakes, and its chances to make one. Their sums' ratio is `evaluate`'s error.

    A chance is the image itself, each labelled pixel of a mask, or each object and each peak found.
    """
    if isinstance(model.task, tasks.Reconstruct):
        raise ValueError("an auto-encoder makes no mistakes to count; use deepconv.evaluate")
    if model.task is None:
        wrong = evaluate(model, data, key=key, precision=precision).wrong
        return wrong, np.ones_like(wrong)
    mistakes, chances = np.zeros((2, len(data)), np.int64)
    for index in range(len(data)):
        image = data.take(np.array([index]))
        if isinstance(model.task, tasks.Detect):
            result = evaluate(model, image, precision=precision)
            chances[index], right = result.found + result.objects, 2 * result.matched
        elif image.labels.max() >= 0:
            confusion = evaluate(model, image, precision=precision).confusion
            chances[index], right = confusion.sum(), confusion.trace()
        else:
            continue
        mistakes[index] = chances[index] - right
    return mistakes, chances


def _classified(
    model: Predictor, data: Dataset, key: jax.Array | None, precision: str
) -> Evaluation:
    guesses, confidences, wrong_alone = [], [], []
    wrong_together = np.zeros(len(model.members))
    done = 0
    for batch in model.member_predictions(data.images, key=key, precision=precision):
        wanted = data.labels[None, done : done + batch.shape[1]]
        done += batch.shape[1]
        sums = batch.cumsum(0)
        wrong_alone.append(batch.argmax(-1) != wanted)
        wrong_together += (sums.argmax(-1) != wanted).sum(1)
        guesses.append(np.argsort(-sums[-1], axis=1, kind="stable")[:, :GUESSES_KEPT].copy())
        confidences.append(np.take_along_axis(sums[-1], guesses[-1], 1) / len(batch))
    member_wrong = np.concatenate(wrong_alone, axis=1)
    return Evaluation(
        model.classes,
        data.labels,
        np.concatenate(guesses),
        np.concatenate(confidences),
        member_errors=tuple((100 * member_wrong.sum(1) / done).tolist()),
        errors_by_size=tuple((100 * wrong_together / done).tolist()),
        member_wrong=member_wrong,
    )
