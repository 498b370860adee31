"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019)."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Mix(NamedTuple):
    """How one batch is mixed.

    Attributes:
        partners: For each example, the place in the batch of the one that is mixed in.
        mask: (height, width): the partner's share of each pixel.
    """

    partners: jax.Array
    mask: jax.Array

    def images(self, images: jax.Array) -> jax.Array:
        """The mixed batch. Images of another size, such as a teacher's, are mixed alike."""
        mask = jax.image.resize(self.mask, images.shape[1:3], "nearest")[None, :, :, None]
        return ((1 - mask) * images + mask * images[self.partners]).astype(images.dtype)

    def measure(self, function: Callable[[Any, Any], Any], outputs: Any, targets: Any) -> Any:
        """A task's loss or metrics against both targets, each weighted by its share of pixels."""
        theirs = jax.tree.map(lambda target: target[self.partners], targets)
        share = self.mask.mean()
        return jax.tree.map(
            lambda own, other: (1 - share) * own + share * other,
            function(outputs, targets),
            function(outputs, theirs),
        )


@dataclasses.dataclass(frozen=True)
class Mixing:
    """The alphas of a recipe. With both above 0, each batch takes one of them by a coin's toss."""

    mixup: float
    cutmix: float

    def sample(self, key: jax.Array, weights: jax.Array, size: tuple[int, ...]) -> Mix:
        """The mix of a batch of images of `size`, whose padding has weight 0 and comes last."""
        coin_key, share_key, place_key = jax.random.split(key, 3)
        cuts = jax.random.bernoulli(coin_key) if self.mixup and self.cutmix else self.cutmix > 0
        alpha = jnp.where(cuts, self.cutmix, self.mixup)
        share = jax.random.beta(share_key, alpha, alpha, dtype=jnp.float32)
        # A batch is in random order already, so the next real example is a random partner.
        partners = (jnp.arange(len(weights)) + 1) % jnp.sum(weights > 0)
        return Mix(partners, jnp.where(cuts, _box(place_key, share, size), share))


def _box(key: jax.Array, area: jax.Array, size: tuple[int, ...]) -> jax.Array:
    """A box of that share of the image's area, around a random point. The border may cut it."""
    rows, columns = (
        abs((jnp.arange(length) + 0.5) / length - centre) < jnp.sqrt(area) / 2
        for length, centre in zip(size, jax.random.uniform(key, (2,), jnp.float32), strict=True)
    )
    return rows[:, None] & columns[None, :]
