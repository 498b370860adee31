"""The same data augmentation for two renderings of a batch, such as a student's and a teacher's."""

import dataclasses

import jax
import jax.numpy as jnp

from deepconv.image.distort import Distort

_CENTRAL = 0.4999
"""The sample that puts a crop where `Views` does."""


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class _Matching(Distort):
    leader: Distort
    leader_shape: tuple[int, ...]

    def _sample(self, key: jax.Array, shape: tuple[int, ...]) -> dict[str, jax.Array]:
        central = {"crop": jnp.full((shape[0], 2), _CENTRAL, jnp.float32)}
        given = central | self.leader._sample(key, self.leader_shape)
        own = super()._sample(key, shape)
        return {name: given[name] if given[name].shape == x.shape else x for name, x in own.items()}


def matching(leader: Distort, shape: tuple[int, ...], *, crop: int | None) -> Distort:
    """What repeats on other images the distortions that `leader` gives a batch of `shape`.

    Both need the same key. The `crop` lies where the leader's does, or in the centre. Only an
    elastic field for another size, and colour noise for other channels, are sampled afresh.
    """
    settings = {field.name: getattr(leader, field.name) for field in dataclasses.fields(Distort)}
    settings["crop"] = crop
    return _Matching(**settings, leader=leader, leader_shape=shape)
