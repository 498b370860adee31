"""One trained network, with all that it needs to predict from raw images."""

import dataclasses
import functools
import html
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import image, nets, ops, tasks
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

    def probabilities(
        self, shape: nets.Shape, key: jax.Array | None, dtype: Any, *, compiled: bool
    ) -> Callable[[Any, np.int32, np.int32], jax.Array]:
        """What `predict` calls with a stack of batches, the first one's number, and how many count.

        Args:
            shape: Of the stack.
            key: Each batch folds its number into it.
            dtype: The type of the activations.
            compiled: Whether to compile now, so that any thread can make the call.
        """
        samples = isinstance(self.net, nets.Network) and self.net.samples_at_test
        if samples and key is None:
            raise ValueError(f"{self.net} samples at test time; pass key=jax.random.key(0)")
        call = _over_batches(self.inference, dtype)
        fixed = self.variables_on_device(dtype), key if samples else None
        if compiled:
            number = jax.ShapeDtypeStruct((), jnp.int32)
            stack = jax.ShapeDtypeStruct(shape, self.pixel_type)
            call = call.lower(*fixed, stack, number, number).compile()
        return functools.partial(call, *fixed)

    @functools.cached_property
    def inference(self) -> Callable[..., jax.Array]:
        """One batch's probabilities, as a pure function of (variables, images, key, dtype)."""
        return _inference(_Held(self.net), self.preprocess, self.views, self.peak, self.draws)

    def variables_on_device(self, dtype: Any) -> nets.Variables:
        """`variables` for a pass in `dtype`, with convolutions' kernels rounded once for all."""
        if dtype not in self._on_device:
            variables = dict(self.variables)
            # Dense kernels stay as they are, since a CPU multiplies a few rows in float32.
            if isinstance(self.net, nets.Network):
                variables["params"] = jax.tree.map(
                    lambda leaf: leaf.astype(dtype) if leaf.ndim > 2 else leaf, variables["params"]
                )
            self._on_device[dtype] = jax.device_put(variables)
        return self._on_device[dtype]

    @functools.cached_property
    def _on_device(self) -> dict[Any, nets.Variables]:
        return {}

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


@dataclasses.dataclass(frozen=True)
class _Held:
    """A net as a cache's key. A module that holds a list has no hash of its own."""

    net: nets.Net = dataclasses.field(hash=False)


@functools.lru_cache(maxsize=64)
def _inference(
    held: _Held, preprocess: tuple[image.Step, ...], views: image.Views, peak: int, draws: int
) -> Callable[..., jax.Array]:
    """The function from raw images to probabilities, shared by models of one design."""

    def probabilities(
        variables: nets.Variables, raw: jax.Array, key: jax.Array | None, dtype: Any
    ) -> jax.Array:
        seen = views(image.preprocess(preprocess, image.to_float(raw, peak)))

        def one_pass(number: jax.Array | int) -> jax.Array:
            draw = None if key is None else jax.random.fold_in(key, number)
            view = seen[number % len(seen)]
            scores, _ = nets.forward(held.net, variables, view, train=False, key=draw, dtype=dtype)
            return jax.nn.softmax(scores)

        passes = len(seen) * draws
        return one_pass(0) if passes == 1 else jax.lax.map(one_pass, jnp.arange(passes)).mean(0)

    return probabilities


@functools.lru_cache(maxsize=64)
def _over_batches(inference: Callable[..., jax.Array], dtype: Any) -> Any:
    def predict(
        variables: nets.Variables, key: jax.Array | None, batches: jax.Array, first: int, used: int
    ) -> jax.Array:
        @jax.jit  # so that finding the result's shape does not trace the net again
        def one(number: jax.Array) -> jax.Array:
            draw = None if key is None else jax.random.fold_in(key, first + number)
            return inference(variables, batches[number], draw, dtype)

        zero = jnp.int32(0)
        if len(batches) == 1:
            return one(zero)
        rows = jnp.zeros((len(batches), *one.eval_shape(zero).shape))
        rows = jax.lax.fori_loop(zero, used, lambda at, rows: rows.at[at].set(one(at)), rows)
        return jax.lax.collapse(rows, 0, 2)

    return jax.jit(predict, compiler_options=ops.compiler_options())
