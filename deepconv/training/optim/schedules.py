"""Learning-rate schedules, as functions of the share of training that is done.

They know nothing of steps or epochs, so a recipe keeps its shape when its length changes.
"""

import dataclasses

import jax
import jax.numpy as jnp

from deepconv.settings import Registered


@dataclasses.dataclass(frozen=True)
class Schedule(Registered):
    """Base class of schedules."""

    def __call__(self, done: jax.Array) -> jax.Array:
        """The factor on the learning rate once the share `done` of all steps has been taken."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class _RiseAndFall(Schedule):
    final: float = 0.0
    warmup: float = 0.0
    until: float = 1.0

    def __post_init__(self) -> None:
        if not (0 <= self.warmup < self.until <= 1 and self.final >= 0):
            raise ValueError(f"{self} needs 0 <= warmup < until <= 1, and final at least 0")

    def __call__(self, done: jax.Array) -> jax.Array:
        fallen = jnp.clip((done - self.warmup) / (self.until - self.warmup), 0, 1)
        risen = jnp.minimum(done / self.warmup, 1) if self.warmup else 1
        return risen * (1 + (self.final - 1) * self._curve(fallen))

    def _curve(self, fallen: jax.Array) -> jax.Array:
        return fallen


@dataclasses.dataclass(frozen=True)
class Linear(_RiseAndFall):
    """Rises from 0 over the share `warmup`, then falls to `final` at the share `until`."""


@dataclasses.dataclass(frozen=True)
class Cosine(_RiseAndFall):
    """As `Linear`, but it falls along half a cosine wave (Loshchilov and Hutter, 2017)."""

    def _curve(self, fallen: jax.Array) -> jax.Array:
        return (1 - jnp.cos(jnp.pi * fallen)) / 2


@dataclasses.dataclass(frozen=True)
class Exponential(Schedule):
    """Shrinks by a constant factor to `final` at the share `until`, and stays there."""

    final: float
    until: float = 1.0

    def __post_init__(self) -> None:
        if not (0 < self.until <= 1 and self.final > 0):
            raise ValueError(f"{self} needs 0 < until <= 1, and final above 0")

    def __call__(self, done: jax.Array) -> jax.Array:
        return self.final ** jnp.minimum(done / self.until, 1)


@dataclasses.dataclass(frozen=True)
class Steps(Schedule):
    """Holds each of `factors` in turn, for times in proportion to `lengths`."""

    factors: tuple[float, ...]
    lengths: tuple[float, ...]

    def __post_init__(self) -> None:
        vars(self).update(factors=tuple(self.factors), lengths=tuple(self.lengths))
        if not self.factors or len(self.factors) != len(self.lengths) or min(self.lengths) <= 0:
            raise ValueError(f"{self} needs one positive length for each factor")

    def __call__(self, done: jax.Array) -> jax.Array:
        ends = jnp.cumsum(jnp.array(self.lengths)) / sum(self.lengths)
        return jnp.array(self.factors)[jnp.sum(done >= ends[:-1])]
