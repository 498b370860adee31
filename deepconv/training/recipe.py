"""Everything that decides a training run, apart from its data and key."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from deepconv import image, nets, settings, tasks
from deepconv.data import Dataset
from deepconv.model import Predictor, load
from deepconv.model.inference import net_input_shape
from deepconv.training import fingerprints
from deepconv.training.methods import distillation, freezing
from deepconv.training.optim.optimizers import Muon, Optimizer

if TYPE_CHECKING:
    import optax

PRECISIONS = ("auto", "float32", "bfloat16")
_RANGES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "ema": ("of at least 0 and under 1, such as 0.99", lambda x: 0 <= x < 1),
    "mixup": ("of at least 0, such as 0.2", lambda x: 0 <= x < math.inf),
    "cutmix": ("of at least 0, such as 1", lambda x: 0 <= x < math.inf),
    "clip_norm": ("above 0, or None", lambda x: 0 < x < math.inf),
    "teacher_temperature": ("above 0", lambda x: 0 < x < math.inf),
    "teacher_weight": ("from 0 to 1", lambda x: 0 <= x <= 1),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train a network. `recipe.replace(epochs=3)` changes one thing.

    Attributes:
        net: A network, its notation, or any Linen or NNX module from NHWC images to logits.
        preprocess: Steps applied to every image, in training and in prediction.
        distort: Data augmentation, after them: afresh for each image and epoch, in training only.
        optimizer: `Muon`, `SGD`, `Adam`, or any optax transformation.
        epochs: Passes over the data. The optimiser's schedule stretches to fit.
        batch_size: The most examples in one step, over all devices.
        init: How the weights start.
        task: The targets and the loss.
        views: Test-time augmentation. A crop in `distort` implies the central crop here.
        precision: The type of activations in training: "float32", "bfloat16", or "auto" for the
            faster of them on this machine. Weights are always float32.
        ema: The decay of a moving average of the weights, such as 0.99. The model gets that
            average, with batch statistics measured for it.
        mixup: The alpha of mixup, which blends pairs of images and their losses.
        cutmix: The alpha of CutMix, which pastes a box from one image into another.
        clip_norm: A gradient with a larger global norm is scaled down to this.
        frozen: What does not train. A number stands for `net.steps[:frozen]`. A list holds indices
            of steps, or names of variables such as "conv0" or "backbone/stem".
        teacher: A model, a committee or the folder of one, whose predictions the net learns.
        teacher_temperature: What divides the logits of teacher and student, to soften them.
        teacher_weight: The teacher's share of the loss. The rest is the task's.
    """

    net: nets.Net
    _: dataclasses.KW_ONLY
    preprocess: tuple[image.Step, ...] = ()
    distort: image.Distort = dataclasses.field(default_factory=image.Distort)
    optimizer: "Optimizer | optax.GradientTransformation" = dataclasses.field(default_factory=Muon)
    epochs: int = 10
    batch_size: int = 128
    init: nets.Init = dataclasses.field(default_factory=nets.Init)
    task: tasks.Task = dataclasses.field(default_factory=tasks.Classify)
    views: image.Views = dataclasses.field(default_factory=image.Views)
    precision: str = "auto"
    ema: float | None = settings.added(None)
    mixup: float = settings.added(0.0)
    cutmix: float = settings.added(0.0)
    clip_norm: float | None = settings.added(None)
    frozen: freezing.Choice = settings.added(())  # noqa: RUF009
    teacher: Predictor | str | os.PathLike[str] | None = settings.added(None)  # noqa: RUF009
    teacher_temperature: float = settings.added(2.0)
    teacher_weight: float = settings.added(0.9)

    def __post_init__(self) -> None:
        vars(self)["net"] = nets.as_net(self.net)
        steps = self.preprocess
        vars(self)["preprocess"] = (steps,) if isinstance(steps, image.Step) else tuple(steps)
        _check_spellings(self.net)
        if not isinstance(self.optimizer, Optimizer) and not hasattr(self.optimizer, "update"):
            raise TypeError(
                "optimizer must be like deepconv.Muon(rate=0.01) or optax.adam(1e-3),"
                f" got {self.optimizer!r}"
            )
        for name in ("epochs", "batch_size"):
            if not isinstance(value := getattr(self, name), int | np.integer) or value < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}")
        if self.precision not in PRECISIONS:
            raise ValueError(f"precision must be one of {PRECISIONS}, got {self.precision!r}")
        if not isinstance(self.task, tasks.Task):
            raise TypeError(
                f"task must be an instance, such as tasks.Classify(), got {self.task!r}"
            )
        self.task.check_inputs(self.preprocess, self.distort, self.views)
        if self.views.crop not in (None, self.distort.crop):
            raise ValueError(
                f"views.crop is {self.views.crop}, but distort.crop {self.distort.crop}"
            )
        vars(self).update(frozen=_as_choice(self.frozen), teacher=_as_teacher(self.teacher))
        self._check_methods()

    def _check_methods(self) -> None:
        for name, (wanted, is_valid) in _RANGES.items():
            value = getattr(self, name)
            is_off = value is None and getattr(Recipe, name) is None
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if not (is_off or (is_number and is_valid(value))):
                raise ValueError(f"{name} must be a number {wanted}, got {value!r}")
        vars(self)["ema"] = self.ema or None
        if self.mixup or self.cutmix:
            if not self.task.mixes:
                raise ValueError(
                    "mixup and cutmix need a target for the whole image, which"
                    f" {type(self.task).__name__} does not have; leave them at 0"
                )
            if self.batch_size < 2:
                raise ValueError("mixup and cutmix pair the images of a batch; raise batch_size")
        if isinstance(self.teacher, Predictor):
            distillation.check_task(self.task, "recipe's")
            distillation.check_task(self.teacher.trained_for, "teacher's")

    def replace(self, **changes: Any) -> "Recipe":
        """The same recipe with some fields changed."""
        return dataclasses.replace(self, **changes)

    @property
    def test_views(self) -> image.Views:
        """`views`, at the size that the net is trained on."""
        return dataclasses.replace(self.views, crop=self.distort.crop)

    def net_input_shape(self, data: Dataset) -> nets.Shape:
        """The shape of what the net sees of an image of `data`: preprocessed, and cropped."""
        raw = self.task.input_shape(self.net, data)
        return net_input_shape(raw, self.preprocess, self.test_views)

    def describe(self) -> dict[str, Any]:
        """The recipe as JSON data. `Member.identity` adds the rest of what identifies a run."""
        fields = settings.described_fields(self)
        fields["net"] = str(self.net)
        if not isinstance(self.optimizer, Optimizer):
            fields["optimizer"] = "optax transformation"
        if isinstance(self.teacher, Predictor):
            fields["teacher"] = fingerprints.of_predictions(self.teacher)
        return {name: settings.describe(value) for name, value in fields.items()}


def _as_choice(frozen: Any) -> freezing.Choice:
    """`frozen` in one spelling, so that equal choices make the same run."""
    is_list = isinstance(frozen, Iterable) and not isinstance(frozen, str)
    items = list(frozen) if is_list else [frozen]
    if not all(isinstance(x, str | int | np.integer) and not isinstance(x, bool) for x in items):
        raise TypeError(
            f"frozen must be a count of steps, or a list of their indices or names; got {frozen!r}"
        )
    if isinstance(frozen, int | np.integer):
        return int(frozen) or ()
    return tuple(item if isinstance(item, str) else int(item) for item in items)


def _as_teacher(teacher: Any) -> Predictor | None:
    """A folder is read at once, so that a run cannot see two versions of it."""
    if not isinstance(teacher, Predictor | str | os.PathLike | None):
        raise TypeError(f"teacher must be a model, a committee or its folder, got {teacher!r}")
    return load(teacher) if isinstance(teacher, str | os.PathLike) else teacher


def _check_spellings(net: nets.Net) -> None:
    """A run is identified, and its model saved, by the net's notation."""
    for layer in net.every_layer():
        if not vars(type(layer)).get("spelling"):
            raise ValueError(
                f"{type(layer).__name__} needs a `spelling` of its own, or a model with it would"
                " load as another net"
            )
        if settings.describe(type(layer).read(str(layer))) != settings.describe(layer):
            raise ValueError(
                f"{layer!r} is spelled {layer}, which loses a setting when a model is saved; add"
                f" it to the `spelling` or the `options` of {type(layer).__name__}"
            )
