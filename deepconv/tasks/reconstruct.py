"""Pre-training without labels."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import nets, ops
from deepconv.data import Dataset
from deepconv.nets.rewrites import autoencoder
from deepconv.tasks.result import Result
from deepconv.tasks.task import Task, Trained


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reconstruct(Task):
    """Trains each convolution of a classifier to restore its own input. Labels are not read.

    These are the stacked convolutional auto-encoders of Masci, Meier, Cireşan and Schmidhuber
    (2011): the decoder is the encoder's kernel, flipped, and max pooling zeroes all but the maxima.
    Unlike theirs, the decoder is linear and has a gain, and all layers learn at once, each from its
    own error. Give the model to `fit(..., start=model)`.

    Attributes:
        dropped: The share of the first convolution's inputs that are set to zero.
        noise: The standard deviation of the normal noise that is added to them.
    """

    dropped: float = 0.0
    noise: float = 0.0

    activation = "identity"
    mixes = False
    kind = "reconstruct"

    def __post_init__(self) -> None:
        if not (0 <= self.dropped < 1 and self.noise >= 0):
            raise ValueError(f"{self} needs dropped in [0, 1), and noise at least 0")

    def prepare(self, net: nets.Net, data: Dataset) -> tuple[Task, Dataset]:
        autoencoder.encoder(net)
        return self, data

    def forward(
        self, net: nets.Net, variables: nets.Variables, images: jax.Array, **mode: Any
    ) -> tuple[jax.Array, nets.Variables]:
        def corrupt(x: jax.Array) -> jax.Array:
            if not mode["train"]:
                return x
            drop_key, noise_key = jax.random.split(mode["key"])
            if self.dropped:
                x = jnp.where(ops.uniform(drop_key, x.shape) < self.dropped, 0, x)
            if self.noise:
                x += (self.noise * jax.random.normal(noise_key, x.shape)).astype(x.dtype)
            return x

        return autoencoder.unexplained(net, variables, images, corrupt=corrupt, **mode)

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return outputs.sum(1)

    def mistakes(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return jnp.minimum(outputs.mean(1), 1)

    def check_predicts(self) -> None:
        raise TypeError(
            "this model has learned no classes yet; give it to fit(..., start=model), or to"
            " deepconv train as --init"
        )

    def predict(
        self, net: nets.Net, variables: nets.Variables, images: jax.Array, **mode: Any
    ) -> jax.Array:
        return self.forward(net, variables, images, train=False, **mode)[0]

    def evaluate(self, model: Trained, data: Dataset, **how: Any) -> "Reconstruction":
        batches = model.member_predictions(data.images, **how)
        return Reconstruction(len(data), np.concatenate([batch.mean(0) for batch in batches]))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Reconstruction(Result):
    """How well a stack of auto-encoders restores images. `error` is the mean of `layer_errors`.

    Attributes:
        count: The number of images.
        shares: (count, convolutions): the squared error, as a share of the input's variance.
    """

    count: int
    shares: np.ndarray

    @property
    def by_example(self) -> tuple[np.ndarray, np.ndarray]:
        return self.shares.mean(1), np.ones(self.count, np.int64)

    @property
    def layer_errors(self) -> tuple[float, ...]:
        """The percentage of its input's variance that each convolution loses."""
        return tuple((100 * self.shares.mean(0)).tolist())

    @property
    def metrics(self) -> dict[str, float]:
        return {f"layer_{n}_error": error for n, error in enumerate(self.layer_errors, 1)}
