"""The activations inside a model, for any number of images."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import nets
from deepconv.model.compiled import Compiled, predictions
from deepconv.model.inference import Inference
from deepconv.nets.net import LayerName, Mode


@dataclasses.dataclass(frozen=True)
class _UpToLayer(Inference):
    """Gives the output of `layer` in place of predictions, or else the last layer's input."""

    layer: LayerName | None = None

    def one_pass(
        self, dtype: Any, variables: nets.Variables, view: jax.Array, key: jax.Array | None
    ) -> jax.Array:
        arguments = variables, view, key, Mode(train=False, dtype=dtype)
        if self.layer is None:
            return self.net.last_input(*arguments).reshape(len(view), -1).astype(jnp.float32)
        return self.net.cut(self.layer, *arguments)[0].astype(jnp.float32)


def check_layer(layer: Any) -> None:
    """Raises a TypeError unless `layer` can name a layer, or is None."""
    if isinstance(layer, bool) or not isinstance(layer, int | np.integer | str | None):
        raise TypeError(
            "layer must be one index into model.net.steps, or the path of one Flax submodule;"
            f" got {layer!r}"
        )


def extract(
    members: Sequence[Compiled], images: Any, layer: LayerName | None, key: Any, dtype: Any
) -> np.ndarray:
    """See `Predictor.features`."""
    check_layer(layer)
    found = [_of_member(member, images, layer, key, dtype) for member in members]
    if len({each.shape[:-1] for each in found}) > 1:
        raise ValueError(
            f"the members' outputs at layer {layer!r} have the shapes"
            f" {sorted({each.shape[1:] for each in found})}, which cannot be joined; take the"
            " features of each of `committee.members`"
        )
    return found[0] if len(found) == 1 else np.concatenate(found, -1)


def _of_member(
    member: Compiled, images: Any, layer: LayerName | None, key: Any, dtype: Any
) -> np.ndarray:
    whole = member.inference
    fields = {field.name: getattr(whole, field.name) for field in dataclasses.fields(whole)}
    fields |= {"views": whole.views.central, "draws": 1, "layer": layer}
    part = _UpToLayer(**fields)
    result, done = np.empty(0), 0
    for (batch,) in predictions([member], images, key, dtype, part, large=layer is not None):
        if not done:
            result = np.empty((len(images), *batch.shape[1:]), np.float32)
        result[done : done + len(batch)] = batch
        done += len(batch)
    return result
