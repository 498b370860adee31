"""Weight initialisation."""

import dataclasses
from typing import Literal, get_args

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.nets.layer import Shape

Distribution = Literal["fan_in", "identity", "uniform", "normal"]


@dataclasses.dataclass(frozen=True)
class Init:
    """The initializer of a network's kernels. Biases start at zero.

    Attributes:
        law: The distribution. "fan_in" is uniform with variance `scale`² / fan-in. "identity" is
            the same, but the first channels of each convolution start by passing their input on.
            "uniform" lies within ±`scale`, as in the IDSIA papers, and "normal" has standard
            deviation `scale`.
        scale: See `law`.
    """

    law: Distribution = "fan_in"
    scale: float = 1.0

    def __post_init__(self) -> None:
        if self.law not in get_args(Distribution):
            raise ValueError(f"law must be one of {get_args(Distribution)}, got {self.law!r}")
        if not self.scale > 0:
            raise ValueError(f"scale must be positive, got {self.scale}")

    def __call__(self, key: jax.Array, shape: Shape, fan_in: int) -> jax.Array:
        if self.law == "normal":
            return self.scale * jax.random.normal(key, shape, jnp.float32)
        bound = self.scale if self.law == "uniform" else self.scale * (3 / fan_in) ** 0.5
        kernel = bound * (2 * ops.uniform(key, shape) - 1)
        if self.law != "identity" or len(shape) != 4 or shape[2] > shape[3]:
            return kernel
        middle = jnp.zeros_like(kernel).at[shape[0] // 2, shape[1] // 2]
        identity = middle.set(jnp.eye(*shape[2:], dtype=kernel.dtype))
        return kernel.at[..., : shape[2]].set(identity[..., : shape[2]])
