"""From raw images to predictions, as a pure function of a model's variables."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from deepconv import image, nets, settings, tasks


@dataclasses.dataclass(frozen=True)
class Inference:
    """What a model computes, apart from its variables. `Model` describes the fields."""

    net: nets.Net
    input_shape: nets.Shape
    pixel_type: str
    peak: int
    task: tasks.Task
    preprocess: tuple[image.Step, ...] = ()
    views: image.Views = image.Views()  # noqa: RUF009
    draws: int = 1

    def __call__(
        self, variables: nets.Variables, raw: jax.Array, key: jax.Array | None, dtype: Any
    ) -> jax.Array:
        """One batch's predictions."""
        return self.average(functools.partial(self.one_pass, dtype, variables), raw, key)

    @property
    def net_input_shape(self) -> nets.Shape:
        """The shape of an image after preprocessing and cropping."""
        return net_input_shape(self.input_shape, self.preprocess, self.views)

    def inputs(self, raw: jax.Array) -> jax.Array:
        """What the net sees: (views, count, height, width, channels)."""
        return self.views(image.preprocess(self.preprocess, image.to_float(raw, self.peak)))

    def one_pass(
        self, dtype: Any, variables: nets.Variables, view: jax.Array, key: jax.Array | None
    ) -> jax.Array:
        return self.task.predict(self.net, variables, view, key=key, dtype=dtype)

    def average(
        self, one_pass: Callable[..., jax.Array], raw: jax.Array, key: jax.Array | None
    ) -> jax.Array:
        """The mean of `one_pass(view, key)` over the views and the sampled passes."""
        seen = self.inputs(raw)

        def numbered(number: jax.Array | int) -> jax.Array:
            own = None if key is None else jax.random.fold_in(key, number)
            return one_pass(seen[number % len(seen)], own)

        passes = len(seen) * self.draws
        return numbered(0) if passes == 1 else jax.lax.map(numbered, jnp.arange(passes)).mean(0)


def net_input_shape(
    raw_shape: nets.Shape, preprocess: tuple[image.Step, ...], views: image.Views
) -> nets.Shape:
    """The shape that `preprocess` and `views` make of one raw image."""
    # A user's step may be edited while the process runs.
    is_fixed = all(settings.is_built_in(type(step)) for step in (*preprocess, views))
    return (_traced_shape if is_fixed else _traced_shape.__wrapped__)(raw_shape, preprocess, views)


@functools.cache
def _traced_shape(
    raw_shape: nets.Shape, preprocess: tuple[image.Step, ...], views: image.Views
) -> nets.Shape:
    raw = jax.ShapeDtypeStruct((1, *raw_shape), jnp.float32)
    return jax.eval_shape(lambda images: views(image.preprocess(preprocess, images)), raw).shape[2:]
