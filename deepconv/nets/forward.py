"""Initialises and applies either kind of net: a `Network`, or a user's own Linen module."""

import inspect
from typing import TYPE_CHECKING, Any, Union

import jax
import jax.numpy as jnp
import numpy as np

from deepconv.nets.initializers import Init
from deepconv.nets.layer import Shape
from deepconv.nets.network import Network
from deepconv.nets.sequence import every_layer

if TYPE_CHECKING:
    import flax.linen as nn

Net = Union[Network, "nn.Module"]
Variables = dict[str, Any]
"""The collection "params", and any others that the net keeps."""


def initialize(key: jax.Array, net: Net, sample: jax.Array, law: Init | None = None) -> Variables:
    """New variables for `net`, with fitted layers fitted to the float NHWC images `sample`.

    Raises:
        ValueError: If a layer is to be fitted to images of one colour, such as an array of ones.
    """
    if isinstance(net, Network) and net.fit_examples > 1 and _is_known_to_be_constant(sample):
        fitted = next(layer for layer in every_layer(net.layers) if layer.fit_examples > 1)
        raise ValueError(
            f"{fitted} is fitted to the sample, whose pixels are all the same; give real training"
            f" images, up to {net.fit_examples:,} of them"
        )
    module = _module(net, jnp.float32, law or Init())
    keys = dict(zip(("params", "dropout"), jax.random.split(key), strict=True))
    return {"params": {}, **module.init(keys, sample, **_mode(module, train=False))}


def forward(
    net: Net,
    variables: Variables,
    images: jax.Array,
    *,
    train: bool,
    key: jax.Array | None = None,
    weights: jax.Array | None = None,
    dtype: Any = jnp.float32,
    axis_name: str | None = None,
) -> tuple[jax.Array, Variables]:
    """Applies `net` to float NHWC images.

    Args:
        net: A `Network`, or a Linen module from images to scores. If the module's `__call__` has
            an argument `train`, `training`, `is_training`, `deterministic` or
            `use_running_average`, it is set.
        variables: As `initialize` returns them.
        images: The batch.
        train: Whether this is a training step.
        key: For random layers.
        weights: 1 for each real example and 0 for padding.
        dtype: The type of a `Network`'s activations.
        axis_name: That of your own `pmap` or `shard_map`. A `Network`'s batch statistics then
            cover all its devices.

    Returns:
        The scores before softmax, and the collections that training changed.
    """
    module = _module(net, dtype, Init(), axis_name)
    arguments = _mode(module, train=train)
    if isinstance(net, Network):
        arguments["weights"] = weights
    scores, changed = module.apply(
        variables,
        images,
        rngs={} if key is None else {"dropout": key},
        mutable=[name for name in variables if train and name != "params"],
        **arguments,
    )
    return scores, dict(changed)


def output_shape(net: Net, shape: Shape) -> Shape:
    """The shape of the scores that `net` gives for one image of `shape`."""
    if isinstance(net, Network):
        return net.output_shape(shape)

    def scores(images: jax.Array) -> jax.Array:
        return forward(net, initialize(jax.random.key(0), net, images), images, train=False)[0]

    return jax.eval_shape(scores, jax.ShapeDtypeStruct((1, *shape), jnp.float32)).shape[1:]


def _is_known_to_be_constant(images: jax.Array) -> bool:
    if isinstance(images, jax.core.Tracer) or np.ndim(images) != 4:
        return False
    pixels = np.asarray(images)
    return bool((pixels == pixels[:1, :1, :1]).all())


def _module(net: Net, dtype: Any, law: Init, axis_name: str | None = None) -> "nn.Module":
    from deepconv.nets.module import NetworkModule  # Flax is slow to import

    return NetworkModule(net, dtype, law, axis_name) if isinstance(net, Network) else net


def _mode(module: "nn.Module", *, train: bool) -> dict[str, Any]:
    accepted = inspect.signature(type(module).__call__).parameters
    modes = dict.fromkeys(("train", "training", "is_training"), train)
    modes |= dict.fromkeys(("deterministic", "use_running_average"), not train)
    return {name: value for name, value in modes.items() if name in accepted}
