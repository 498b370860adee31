"""Everything that decides a training run, apart from its data and key."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from deepconv import image, nets, settings, tasks
from deepconv.data import Dataset
from deepconv.model.inference import net_input_shape
from deepconv.training.optim.optimizers import Muon, Optimizer

if TYPE_CHECKING:
    import optax

PRECISIONS = ("auto", "float32", "bfloat16")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train a network. `recipe.replace(epochs=3)` changes one thing.

    Attributes:
        net: A network, its notation, or any Linen module from NHWC images to logits.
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
        self.task.check_inputs(self.preprocess, self.distort, self.views)
        if self.views.crop not in (None, self.distort.crop):
            raise ValueError(
                f"views.crop is {self.views.crop}, but distort.crop {self.distort.crop}"
            )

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
        return {name: settings.describe(value) for name, value in fields.items()}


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
