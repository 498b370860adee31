"""Layers that treat each value by itself."""

import dataclasses
from typing import TYPE_CHECKING

import jax

from deepconv import ops
from deepconv.nets.layer import Layer

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope


@dataclasses.dataclass(frozen=True)
class Activation(Layer):
    """Base class of activations. Scanning relies on each treating every pixel alike."""

    is_activation = True


class Tanh(Activation):
    """`TANH`: 1.7159 tanh(2x/3). It follows each hidden layer that names no other activation."""

    spelling = "TANH"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return ops.scaled_tanh(x)


class Relu(Activation):
    """`RELU`: max(x, 0)."""

    spelling = "RELU"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return ops.relu(x)

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return True


class Gelu(Activation):
    """`GELU`: the Gaussian error linear unit, in its tanh form."""

    spelling = "GELU"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return ops.gelu(x)


class Sigmoid(Activation):
    """`SIGMOID`: the logistic function."""

    spelling = "SIGMOID"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return ops.sigmoid(x)

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return True


class Linear(Activation):
    """`LINEAR`: no activation, where the bare notation would put scaled tanh."""

    spelling = "LINEAR"
    fusible = True

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return x

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return input_nonnegative


@dataclasses.dataclass(frozen=True)
class Scale(Layer):
    """`X0.125`: multiplies by a constant."""

    factor: float

    spelling = "X{factor}"

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return x * self.factor

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return input_nonnegative


@dataclasses.dataclass(frozen=True)
class Dropout(Layer):
    """`D0.5`: in training, zeroes that share of the values and scales up the rest."""

    rate: float

    spelling = "D{rate}"

    def __post_init__(self) -> None:
        if not 0 <= self.rate < 1:
            raise ValueError(f"{self}: the share dropped must be at least 0 and under 1")

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        return ops.dropout(scope.key(), x, rate=self.rate) if scope.train else x

    def nonnegative(self, input_nonnegative: bool) -> bool:
        return input_nonnegative
