"""One trained network, with all that it needs to predict from raw images."""

import dataclasses
import functools
import html
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from deepconv import image, nets, tasks
from deepconv.model.inference import Inference, Prepared, Request
from deepconv.model.predictor import Predictor


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(Predictor):
    """A trained network.

    Attributes:
        net: A `Network`, or the Linen module that was trained.
        variables: Its parameters and state.
        input_shape: The (height, width, maps) of raw images.
        classes: The name of each output.
        preprocess: The steps between raw images and the net.
        views: The views of an image whose probabilities are averaged.
        peak: The pixel value of full brightness.
        pixel_type: "uint8" or "uint16".
        draws: How many passes are averaged, where inference samples.
        history: The metrics of each epoch of its training.
        task: What it was trained for, unless that was to classify whole images.
        reading: How its training labels were read: any `ignore`, `radius` and `palette`.
    """

    net: nets.Net
    variables: nets.Variables
    input_shape: nets.Shape
    classes: tuple[str, ...]
    preprocess: tuple[image.Step, ...] = ()
    views: image.Views = image.Views()  # noqa: RUF009
    peak: int = 255
    pixel_type: str = "uint8"
    draws: int = 1
    history: tuple[dict[str, float], ...] = ()
    task: tasks.Segment | tasks.Detect | tasks.Reconstruct | None = None
    reading: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def members(self) -> tuple["Model", ...]:  # type: ignore[override]
        return (self,)

    @property
    def net_input_shape(self) -> nets.Shape:
        """The shape of an image after preprocessing and cropping."""
        return net_input_shape(self.input_shape, self.preprocess, self.views)

    def with_pooling(self, kind: str, *, draws: int = 1) -> "Model":
        """The same weights under other pooling: "max", "average", "weighted" or "stochastic".

        "stochastic" with `draws=N` is Zeiler and Fergus's Stochastic-N: the mean of the
        probabilities of N sampled passes. Its `predict` needs a key.
        """
        if not isinstance(self.net, nets.Network):
            raise TypeError("pooling can be swapped only in a net from deepconv.nets.parse")
        if draws < 1 or (draws > 1 and kind != "stochastic"):
            raise ValueError(f"draws must be 1, or more for stochastic pooling; got {draws}")
        return dataclasses.replace(self, net=self.net.with_pooling(kind), draws=draws)

    @functools.cached_property
    def inference(self) -> Inference:
        """One batch's probabilities, as a pure function of (variables, images, key, dtype)."""
        return Inference(self.net, self.preprocess, self.views, self.peak, self.draws)

    @functools.cached_property
    def samples_at_test(self) -> bool:
        """Whether `predict` draws random numbers, and so needs a key."""
        return isinstance(self.net, nets.Network) and self.net.samples_at_test

    def compiled(
        self,
        stack: nets.Shape,
        key: jax.Array | None,
        dtype: Any,
        inference: Inference | None = None,
    ) -> Callable[..., jax.Array]:
        """See `Prepared.call`. Another `inference` must read the same variables."""
        key_type = None if key is None else key.dtype
        request = Request(inference or self.inference, stack, self.pixel_type, key_type, dtype)
        return self._prepared.call(request, self.variables)

    @functools.cached_property
    def _prepared(self) -> Prepared:
        return Prepared()

    def __repr__(self) -> str:
        name = self.net if isinstance(self.net, nets.Network) else type(self.net).__name__
        size = "x".join(map(str, self.input_shape))
        return f"Model({name}: {size} images, {len(self.classes):,} classes)"

    def _repr_html_(self) -> str:
        lines = [repr(self), *map(repr, self.preprocess)]
        text = "<br>".join(f"<code>{html.escape(line)}</code>" for line in lines)
        if isinstance(self.net, nets.Network):
            return text + self.net.table(self.net_input_shape)._repr_html_()
        return text


@functools.cache
def net_input_shape(
    raw_shape: nets.Shape, preprocess: tuple[image.Step, ...], views: image.Views
) -> nets.Shape:
    """The shape that `preprocess` and `views` make of one raw image."""
    raw = jax.ShapeDtypeStruct((1, *raw_shape), jnp.float32)
    return jax.eval_shape(lambda images: views(image.preprocess(preprocess, images)), raw).shape[2:]
