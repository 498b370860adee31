"""Pre-training without labels."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from deepconv import nets, ops
from deepconv.data import Dataset
from deepconv.nets.rewrites import autoencoder
from deepconv.tasks.task import Task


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

    def __post_init__(self) -> None:
        if not (0 <= self.dropped < 1 and self.noise >= 0):
            raise ValueError(f"{self} needs dropped in [0, 1), and noise at least 0")

    def check(self, output_shape: nets.Shape, data: Dataset) -> None:
        pass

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
