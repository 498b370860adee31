"""What training, prediction and evaluation ask of a task."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import image, nets, settings
from deepconv.data import Dataset
from deepconv.data.annotations import palettes
from deepconv.image import Distort
from deepconv.tasks.evaluation import GUESSES_KEPT, Evaluation
from deepconv.tasks.outlines import Objects
from deepconv.tasks.peaks import Peaks, find_peaks
from deepconv.tasks.result import Result, Scores

_TINY = float(np.finfo(np.float32).tiny)
# Each output activation, with the way back from a mean of predictions to outputs.
_ACTIVATIONS: dict[str, tuple[Callable[..., jax.Array], Callable[..., np.ndarray]]] = {
    "softmax": (jax.nn.softmax, lambda p: np.log(p.clip(_TINY))),
    "sigmoid": (jax.nn.sigmoid, lambda p: np.log(p.clip(_TINY) / (1 - p).clip(2**-25))),
    "identity": (jnp.asarray, np.asarray),
}


def by_example(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """A task's `loss`, `mistakes` or `metrics`, held to one value for each example."""

    def checked(outputs: Any, targets: jax.Array) -> Any:
        result, count = method(outputs, targets), len(targets)
        shapes = [(count,), (count, 1), *([] if isinstance(result, Mapping) else [()])]

        def flat(values: jax.Array) -> jax.Array:
            if jnp.shape(values) not in shapes:
                raise ValueError(
                    f"the task's {method.__name__} must give a value for each example, but has"
                    f" shape {jnp.shape(values)} for targets of shape {targets.shape}. For a net"
                    " with one output, use outputs[:, 0]. Average over other axes, not the batch"
                )
            return values[:, 0] if jnp.ndim(values) == 2 else jnp.broadcast_to(values, count)

        return jax.tree.map(flat, result)

    return checked


class Trained(palettes.Known, Protocol):
    """What a task uses of a model or a committee. `Predictor` describes each part."""

    @property
    def threshold(self) -> float: ...

    def scan(self, picture: Any, *, precision: str) -> np.ndarray: ...

    def average(self, predictions: np.ndarray) -> np.ndarray: ...

    def member_predictions(
        self, images: Any, *, key: jax.Array | None, precision: str
    ) -> Iterator[np.ndarray]: ...


@dataclasses.dataclass(frozen=True)
class Task(settings.Registered):
    """Base class of tasks. Your own is a frozen dataclass of plain values that defines `loss`.

    Attributes:
        activation: What turns the net's outputs into predictions: "softmax", "sigmoid" or
            "identity". Committees and test-time augmentation average the predictions.
        scans: Whether the model classifies the window around each pixel of images of any size.
        mixes: Whether a target is for the whole image, so that mixup and CutMix can weigh losses.
        border: What scanning puts beyond an image's edge, as NumPy pads: "reflect" or "edge".
    """

    activation = "softmax"
    scans = False
    mixes = True
    border = "reflect"
    unrecorded_radius: ClassVar[float | None] = None  # for a model whose `reading` has none

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        """The loss of each example, from the net's outputs (the logits) and the labels."""
        raise NotImplementedError(f"{type(self).__name__} needs a method loss(outputs, targets)")

    def mistakes(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        """How wrong each example is, from 0 to 1. The error is their mean, in percent."""
        return (outputs.argmax(-1) != targets).astype(jnp.float32)

    def metrics(self, outputs: jax.Array, targets: jax.Array) -> Mapping[str, jax.Array]:
        """Further figures by name, each with a value for every example. Their means are shown."""
        return {}

    @property
    def kind(self) -> str:
        """The row that the command and the report choose in their tables by task."""
        return "classify" if self.activation == "softmax" else "predict values"

    def output_names(self, classes: Sequence[str]) -> tuple[str, ...]:
        """What each of the net's outputs stands for, if it has one for each of these `classes`."""
        return tuple(classes)

    # Before training.

    def input_shape(self, net: nets.Net, data: Dataset) -> nets.Shape:
        """The shape of the raw images that the trained model takes."""
        return data.image_shape

    def check_inputs(
        self, preprocess: tuple[image.Step, ...], distort: Distort, views: image.Views
    ) -> None:
        """Raises a ValueError unless a recipe with these fields can train for this task."""
        if self.activation not in _ACTIVATIONS:
            raise ValueError(
                f"activation must be one of {', '.join(_ACTIVATIONS)}, got {self.activation!r}"
            )

    def check(self, output_shape: nets.Shape, data: Dataset) -> None:
        """Raises a ValueError unless a net with this output can learn the targets of `data`."""
        if self.activation != "softmax":
            return
        if data.labels.ndim != 1:
            raise ValueError(f"classification needs one label for each image, but got {data}")
        if output_shape != (len(data.classes),):
            raise ValueError(
                f"the network's output has shape {output_shape}, but the data has"
                f" {len(data.classes)} classes; end the network with {len(data.classes)}N"
            )

    def prepare(self, net: nets.Net, data: Dataset) -> tuple["Task", Dataset]:
        """The task that the loop runs, fitted to `data`, and its examples."""
        return self, data

    def sample(self, images: np.ndarray) -> np.ndarray:
        """What the net is initialised on, from the raw images of some examples."""
        return images

    def names_in(self, model: palettes.Known, data: Dataset) -> list[str]:
        """What a `model` of this task calls each class of `data`, to go on training from it."""
        return list(data.classes)

    # In training.

    def order(self, rng: np.random.Generator, data: Dataset) -> np.ndarray:
        """The examples of one epoch, as `len(data)` indices."""
        return rng.permutation(len(data))

    def augment(
        self, key: jax.Array, distort: Distort, images: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The inputs and targets of a training step, from a preprocessed batch."""
        return distort(key, images), targets

    def forward(
        self, net: nets.Net, variables: nets.Variables, images: jax.Array, **mode: Any
    ) -> tuple[jax.Array, nets.Variables]:
        """The outputs that `loss` reads. Arguments and results are those of `nets.forward`."""
        return nets.forward(net, variables, images, **mode)

    def finish(self, scan: Callable[[np.ndarray], np.ndarray], data: Dataset) -> Self:
        """The task with the settings that are chosen once the model is trained and can `scan`."""
        return self

    # After training.

    def for_model(self) -> Self | None:
        """What a trained model keeps as its `task`."""
        return self

    def check_predicts(self) -> None:
        """Raises a TypeError if a model of this task has no answers to give."""

    def predict(
        self, net: nets.Net, variables: nets.Variables, images: jax.Array, **mode: Any
    ) -> jax.Array:
        """What `Model.predict` and the ONNX file give for a preprocessed batch."""
        outputs, _ = nets.forward(net, variables, images, train=False, **mode)
        return _ACTIVATIONS[self.activation][0](outputs)

    def scanned_image(self, data: Dataset, index: int) -> np.ndarray:
        """The pixels that are scanned to score an image of `data`."""
        return data.images[index]

    def peaks(self, maps: np.ndarray, threshold: float) -> Peaks:
        """What `Model.detect` makes of a scanned image."""
        return find_peaks(maps, threshold=threshold)

    def check_outlines(self) -> None:
        """Raises a TypeError if a model of this task cannot outline objects."""

    def objects(self, maps: np.ndarray, threshold: float, peaks: Peaks | None = None) -> Objects:
        """What `Model.instances` makes of a scanned image. Give its `peaks` if they are known."""
        return Objects.connected(maps)

    def export_metadata(self, model: Trained) -> dict[str, str]:
        """What an ONNX file must say besides its graph, for the answers to be repeated."""
        return {}

    def evaluate(self, model: Trained, data: Dataset, **how: Any) -> Result:
        """Scores `model`. `how` is the `key` and the `precision` of `deepconv.evaluate`."""
        data = palettes.matched(data, model)
        batches = model.member_predictions(data.images, **how)
        if self.activation == "softmax":
            return self._classified(model, batches, data)
        measures = self._measures(np.concatenate([batch.mean(0) for batch in batches]), data.labels)
        return Scores(len(data), measures.pop("mistakes"), np.ones(len(data)), measures)

    def _classified(
        self, model: Trained, batches: Iterator[np.ndarray], data: Dataset
    ) -> Evaluation:
        """Only the best guesses are kept, since there may be thousands of classes."""
        guesses, confidences, wrong_alone, wrong_together, own = [], [], [], [], []
        done = 0
        for batch in batches:
            labels = data.labels[done : done + batch.shape[1]]
            done += len(labels)
            sums = batch.cumsum(0)
            wrong_alone.append(batch.argmax(-1) != labels[None])
            wrong_together.append(sums.argmax(-1) != labels[None])
            guesses.append(np.argsort(-sums[-1], axis=1, kind="stable")[:, :GUESSES_KEPT].copy())
            confidences.append(np.take_along_axis(mean := model.average(batch), guesses[-1], 1))
            if not settings.is_built_in(type(self)):
                own.append(self._measures(mean, labels))
        alone, together = (np.concatenate(each, axis=1) for each in (wrong_alone, wrong_together))
        return Evaluation(
            data.classes,
            data.labels,
            np.concatenate(guesses),
            np.concatenate(confidences),
            member_errors=tuple((100 * alone.sum(1) / done).tolist()),
            errors_by_size=tuple((100 * together.sum(1) / done).tolist()),
            member_wrong=alone,
            measures=jax.tree.map(lambda *parts: np.concatenate(parts), *own) if own else {},
        )

    def _measures(self, predictions: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        arguments = jnp.asarray(_ACTIVATIONS[self.activation][1](predictions)), jnp.asarray(labels)
        measures = {**by_example(self.metrics)(*arguments)}
        measures["mistakes"] = by_example(self.mistakes)(*arguments)
        return {name: np.asarray(values, np.float64) for name, values in measures.items()}
