"""Initialises and applies any net: a `Network`, or a user's own Flax module."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deepconv.nets.initializers import Init
from deepconv.nets.layer import Shape
from deepconv.nets.linen_module import LinenModule
from deepconv.nets.net import Mode, Net, Variables
from deepconv.nets.network import parse
from deepconv.signatures import signature_of


def as_net(net: Any) -> Net:
    """A `Net` from notation, or around a Flax module. A recipe and a model do this themselves."""
    if isinstance(net, Net):
        return net
    if isinstance(net, str):
        return parse(net)
    if _is_for_nnx(net):
        from deepconv.nets.nnx_module import NnxModule  # NNX is slow to import

        return NnxModule(net)
    if not hasattr(net, "apply") or isinstance(net, type):
        raise TypeError(
            "net must be notation, a Network, an instance of a Linen or NNX module, or a function"
            f" such as `lambda rngs: Net(rngs)` that builds an NNX module; got {net!r}"
        )
    return LinenModule(net)


def initialize(key: jax.Array, net: Any, sample: jax.Array, law: Init | None = None) -> Variables:
    """New variables for `net`, with fitted layers fitted to the float NHWC images `sample`.

    `law` is the initializer of a `Network`'s kernels. An NNX instance gives its own weights.

    Raises:
        ValueError: If a layer is to be fitted to images of one colour, such as an array of ones.
    """
    net = as_net(net)
    if net.fit_examples > 1 and _is_known_to_be_constant(sample):
        fitted = next(layer for layer in net.every_layer() if layer.fit_examples > 1)
        raise ValueError(
            f"{fitted} is fitted to the sample, whose pixels are all the same; give real training"
            f" images, up to {net.fit_examples:,} of them"
        )
    return net.initialize(key, sample, law or Init())


def forward(
    net: Any,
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
        net: A `Network`, or a Linen or NNX module from images to logits. A module's argument or
            attribute `train`, `training`, `is_training`, `deterministic` or
            `use_running_average` is set.
        variables: As `initialize` returns them.
        images: The batch.
        train: Whether this is a training step.
        key: For random layers.
        weights: 1 for each real example and 0 for padding.
        dtype: The type of a `Network`'s activations.
        axis_name: That of your own `pmap` or `shard_map`. A `Network`'s batch statistics then
            cover all its devices.

    Returns:
        The logits, and the collections that training changed.
    """
    mode = Mode(train, weights=weights, dtype=dtype, axis_name=axis_name)
    return as_net(net).forward(variables, images, key, mode)


def output_shape(net: Any, shape: Shape) -> Shape:
    """The shape of the logits that `net` gives for one image of `shape`."""
    return as_net(net).output_shape(shape)


def _is_for_nnx(net: Any) -> bool:
    """Whether `net` is an NNX module, or builds one. Whoever has either has imported NNX."""
    if (nnx := sys.modules.get("flax.nnx")) is None:
        return False
    if isinstance(net, nnx.Module):
        return True
    if not callable(net) or hasattr(net, "apply"):
        return False
    try:
        signature_of(net).bind(rngs=None)
    except TypeError:
        return False
    return True


def _is_known_to_be_constant(images: jax.Array) -> bool:
    if isinstance(images, jax.core.Tracer) or np.ndim(images) != 4:
        return False
    pixels = np.asarray(images)
    return bool((pixels == pixels[:1, :1, :1]).all())
