"""Starts a network from a trained model's weights, for the same classes or for new ones."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from deepconv import nets
from deepconv.data import Dataset, Seen
from deepconv.data.seen import UNRECORDED
from deepconv.model import Model, Predictor, weights
from deepconv.training.distributed import messages
from deepconv.training.recipe import Recipe


def with_outputs(net: nets.Net, classes: int) -> nets.Net:
    """`net` with so many outputs, if it ends in a dense layer or is fully convolutional."""
    if not net.steps:
        return net
    network = net.require_layers("get other outputs")
    layers = list(network.layers)
    if isinstance(layers[-1], nets.Dense):
        layers[-1] = dataclasses.replace(layers[-1], units=classes)
    elif nets.is_fully_convolutional(network):
        for index, layer in [*enumerate(layers)][::-1]:
            if isinstance(layer, nets.Conv):
                layers[index] = dataclasses.replace(layer, maps=classes)
                break
    return dataclasses.replace(network, layers=tuple(layers))


def continued(recipe: Recipe, source: Model, classes: int) -> Recipe:
    """`recipe` with the layers of `source`, at a third of the rate, to keep what it knows."""
    optimizer: Any = recipe.optimizer
    outputs = len(recipe.task.output_names([""] * classes))
    gentler = dataclasses.replace(optimizer, rate=round(optimizer.rate / 3, 4))
    return recipe.replace(net=with_outputs(source.net, outputs), optimizer=gentler)


def seen_before(start: Predictor | None, recipes: Sequence[Recipe]) -> Seen | None:
    """The images that a run knows of through the model that it starts from, or its teachers."""
    models = start, *(recipe.teacher for recipe in recipes)
    trained = [model for model in models if isinstance(model, Predictor)]
    # A published net, which has a licence and no record, has not seen a user's images.
    return Seen.joined(m.seen or UNRECORDED for m in trained if m.seen or not m.licence)


def never_held_out(train: Dataset, seen: Seen | None) -> np.ndarray:
    """The examples that `seen` covers in any process, since machines' keys for groups differ."""
    keep = seen.covers(train) if seen else np.zeros(len(train), bool)
    if seen and train.groups is not None:
        rows = messages.gather(np.flatnonzero(keep).tolist())
        return np.isin(np.arange(len(train)), np.concatenate(rows))
    return keep


def check_unseen(validation: Dataset, ancestors: Seen | None) -> None:
    """Announces validation images that a run knows of before it begins."""
    if ancestors and (count := ancestors.covers(validation).sum()):
        warnings.warn(
            f"a teacher or the model to start from was trained on {count:,} of these"
            f" {len(validation):,} validation images, or on their copies or groups, which flatters"
            " the validation error; hold_out(data, seen=model.seen) splits off none of those",
            stacklevel=4,
        )


def carry_over(source: Model, fresh: nets.Variables, classes: Sequence[str]) -> nets.Variables:
    """The variables of `source` in the structure of `fresh`.

    In the last layer, a class that `source` knows by name keeps its weights; the others stay fresh.

    Raises:
        ValueError: If the nets differ in more than their number of outputs.
    """
    trained = weights.named_arrays(source.variables)
    known = {
        name: column for column, name in enumerate(source.trained_for.output_names(source.classes))
    }
    kept = [column for column, name in enumerate(classes) if name in known]

    def choose(name: str, new: np.ndarray) -> Any:
        old = trained.get(name)
        shape = "absent" if old is None else old.shape
        per_class = (shape, new.shape[-1:]) == ((*new.shape[:-1], len(known)), (len(classes),))
        if old is not None and per_class and (shape != new.shape or "/output/" in name):
            new = new.copy()
            new[..., kept] = old[..., [known[classes[column]] for column in kept]]
            return new
        if shape != new.shape:
            raise ValueError(
                f"cannot start from {source}: {name} is {shape} there, but {new.shape} in the new"
                " net. Keep its layers and image size; only the number of classes may change"
            )
        return old

    leaves = [choose(name, new) for name, new in weights.named_arrays(fresh).items()]
    return jax.tree.unflatten(jax.tree.structure(fresh), leaves)
