"""What makes two runs the same run: their recipe, data and key, and what their code computes."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from deepconv import compilation, nets, ops, settings
from deepconv.data import Dataset
from deepconv.model import Model
from deepconv.training import fingerprints
from deepconv.training.optim import own_optimizer
from deepconv.training.optim.optimizers import Optimizer
from deepconv.training.recipe import Recipe
from deepconv.training.runs.probe import Probe

Identity = dict[str, Any]

PROBE = "probe"
_SETTINGS_IN_CODE = "code of the module and optax transformation"


def describe(key_words: list[int], recipe: Recipe, data: Dataset, start: Model | None) -> Identity:
    """All that the caller chose, as JSON data. Its `settings.digest` names a folder."""
    identity = {"recipe": recipe.describe(), "data": data.fingerprint, "key": key_words}
    if not (isinstance(recipe.net, nets.Network) and isinstance(recipe.optimizer, Optimizer)):
        text = _undescribed(recipe, data).as_text()
        identity[_SETTINGS_IN_CODE] = hashlib.sha256(text.encode()).hexdigest()[:12]
    if start is not None:
        identity["weights to start from"] = fingerprints.of_weights(start)
    return identity


def check_settings(folder: Path, stored: Identity, identity: Identity) -> None:
    """Raises a ValueError unless the run in `folder` had the recipe, data and key of `identity`."""
    code = dict.fromkeys((PROBE, _SETTINGS_IN_CODE))
    if changes := settings.differences(stored | code, identity | code):
        raise ValueError(
            f"{folder} holds a run with other settings ({changes}). Restore them to resume"
            " it, or choose another folder"
        )


def check_code(folder: Path, stored: Identity, probe: Probe, recipe: Recipe, data: Dataset) -> None:
    """Raises a ValueError if the code computes otherwise than it did for the run in `folder`."""
    changes = ""
    if PROBE in stored:
        changes = probe.changes(stored[PROBE])
    elif stored.get(_SETTINGS_IN_CODE) != describe([], recipe, data, None).get(_SETTINGS_IN_CODE):
        sources = _undescribed(recipe, data).as_text(debug_info=True)
        if str(Path(ops.__file__).parent) not in sources:
            changes = f"the {_SETTINGS_IN_CODE}, or JAX's version"
        else:  # That hash covers our operations too, as the version that wrote it defined them.
            warnings.warn(
                f"{folder} is from an earlier deepconv, whose record cannot tell whether your"
                " module was edited since. If it was, choose another folder",
                stacklevel=2,
            )
    if changes:
        raise ValueError(
            f"{folder} holds a run whose code computed something else (changed: {changes}). To"
            " train with the edited layer, loss, preprocessing or optimiser, choose another folder"
            " or delete this one; to resume, undo the edit"
        )


def _undescribed(recipe: Recipe, data: Dataset) -> jax.stages.Lowered:
    """The program of a Flax module and an optax transformation, whose settings hide in code."""

    def compute(key: jax.Array, images: jax.Array, variables: nets.Variables) -> list[Any]:
        results: list[Any] = []
        if not isinstance(recipe.net, nets.Network):
            results += nets.forward(recipe.net, variables, images, train=True, key=key)
        if not isinstance(recipe.optimizer, Optimizer):
            results += own_optimizer.first_step(recipe.optimizer, variables["params"])
        return results

    shape = recipe.net_input_shape(data)
    images = jax.ShapeDtypeStruct((2, *shape), np.float32)
    variables = recipe.net.variable_shapes(shape)
    with compilation.constants_embedded():
        with ops.plain_definitions():  # the same on every machine
            traced = jax.jit(compute).trace(jax.random.key(0), images, variables)
        return traced.lower(lowering_platforms=("cpu",))
