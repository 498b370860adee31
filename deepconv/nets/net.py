"""What training and prediction ask of a net, whether it is notation or a user's Flax module."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.nets.initializers import Init
from deepconv.nets.layer import Layer, Shape, is_built_in, spell_shape
from deepconv.table import Table

if TYPE_CHECKING:
    import flax.linen as nn

_YNN_PRODUCTS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"

Variables = dict[str, Any]
"""The collection "params", and any others that the net keeps."""

Linen = tuple["nn.Module", Callable[[Any, jax.Array], jax.Array]]
"""A module, and the function of it and a batch that gives the logits."""

LayerName = int | str
"""An index into a `Network`'s `steps`, or the path of a Flax submodule, such as "block/conv"."""

Cut = tuple[jax.Array, Callable[[jax.Array], jax.Array]]
"""A layer's output, and the function from that to the logits."""


@dataclasses.dataclass(frozen=True)
class Mode:
    """How one pass runs. `nets.forward` describes the fields."""

    train: bool
    initializer: Init = dataclasses.field(default_factory=Init)
    weights: jax.Array | None = None
    dtype: Any = jnp.float32
    axis_name: str | None = None


class Net:
    """Base class of `Network`, and of the wrapper that a user's Flax module gets."""

    input_shape: Shape | None = None

    def as_linen(self, mode: Mode) -> Linen:
        """What Flax initialises and applies."""
        raise NotImplementedError

    def output_shape(self, shape: Shape) -> Shape:
        """The shape of the logits, for one image of `shape`."""
        raise NotImplementedError

    def parameter_count(self, shape: Shape) -> int:
        """The number of trainable parameters."""
        raise NotImplementedError

    def table(self, shape: Shape) -> Table:
        """What is known of its layers' shapes and parameters."""
        total = ("total", spell_shape(self.output_shape(shape)), f"{self.parameter_count(shape):,}")
        return Table(("Layer", "Output", "Parameters"), [("input", spell_shape(shape), ""), total])

    def layer_shapes(self, shape: Shape) -> Iterator[tuple[LayerName, Shape]]:
        """Each layer's output shape in turn. It raises only on reaching one that does not fit."""
        raise NotImplementedError

    def cut(
        self,
        layer: LayerName,
        variables: Variables,
        images: jax.Array,
        key: jax.Array | None,
        mode: Mode,
    ) -> Cut:
        """The net in two halves, after `layer`."""
        raise NotImplementedError

    def last_input(
        self, variables: Variables, images: jax.Array, key: jax.Array | None, mode: Mode
    ) -> jax.Array:
        """What the last layer reads."""
        raise NotImplementedError

    def trained_module(self, variables: Variables) -> Any:
        """See `Model.trained_module`."""
        raise TypeError(f"{self} is not a Flax module; run it with deepconv.nets.forward")

    def stored(self) -> dict[str, str]:
        """The entry of `model.json` that names it."""
        raise NotImplementedError

    @property
    def steps(self) -> tuple[Layer, ...]:
        """The layers, with every activation spelled out. A Flax module shows none."""
        return ()

    def every_layer(self) -> Iterator[Layer]:
        """The layers as written, and all that they hold."""
        return iter(())

    def code(self) -> list[Any]:
        """The objects whose methods compute it."""
        return list(self.every_layer())

    def map_layers(self, change: Callable[[Layer, Shape], Layer], shape: Shape = ()) -> Self:
        """The net with each built-in layer replaced by `change(layer, its input's shape)`."""
        return self

    def require_layers(self, purpose: str) -> Any:
        """The net itself as a `Network`, or a TypeError that ends with `purpose`."""
        raise TypeError(f"only a net from deepconv.nets.parse, not a Flax module, can {purpose}")

    @property
    def samples_at_test(self) -> bool:
        """Whether prediction uses random numbers, and so needs a key."""
        return any(layer.samples_at_test for layer in self.every_layer())

    @property
    def fit_examples(self) -> int:
        """How many training examples initialisation needs."""
        return max((layer.fit_examples for layer in self.every_layer()), default=1)

    def compiler_options(self) -> dict[str, Any]:
        """Those for a program that runs this net. They only change the speed."""
        options = ops.compiler_options()
        if ops.native_platform() == "cpu" and not all(map(is_built_in, self.every_layer())):
            # YNNPACK's sums over a window's axes, as in a user's pool, are ten times too slow.
            options["xla_cpu_experimental_ynn_fusion_type"] = _YNN_PRODUCTS
        return options

    def initialize(self, key: jax.Array, sample: jax.Array, initializer: Init) -> Variables:
        """See `nets.initialize`."""
        module, call = self.as_linen(Mode(False, initializer))
        keys = dict(zip(("params", "dropout"), jax.random.split(key), strict=True))
        return {"params": {}, **module.init(keys, sample, method=call)}

    def forward(
        self, variables: Variables, images: jax.Array, key: jax.Array | None, mode: Mode
    ) -> tuple[jax.Array, Variables]:
        """See `nets.forward`."""
        module, call = self.as_linen(mode)
        logits, changed = module.apply(
            variables,
            images,
            method=call,
            rngs={} if key is None else {"dropout": key},
            mutable=[name for name in variables if mode.train and name != "params"],
        )
        return logits, dict(changed)

    def variable_shapes(self, shape: Shape) -> Variables:
        """The shapes and types of the variables, for images of `shape`."""
        return jax.eval_shape(
            lambda images: self.initialize(jax.random.key(0), images, Init()),
            jax.ShapeDtypeStruct((1, *shape), jnp.float32),
        )
