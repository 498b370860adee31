"""K-fold cross-validation: every image is scored by nets that did not train on it."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from deepconv import tasks
from deepconv.data import Dataset
from deepconv.model import Committee, Model, calibration, evaluate
from deepconv.training import transfer
from deepconv.training.distributed import messages
from deepconv.training.fit import Folder, fit_committee
from deepconv.training.recipe import Recipe
from deepconv.training.runs import folders
from deepconv.training.runs.member import check_key


@dataclasses.dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `cross_validate` returns.

    Attributes:
        model: The committee of all the folds' nets, to predict with.
        folds: Each fold's nets, and the images that they did not train on.
        held_out: Those images, fold after fold.
        result: The pooled out-of-fold score of `held_out`, as `evaluate` gives one.
    """

    model: Committee
    folds: tuple[tuple[Committee, Dataset], ...]
    held_out: Dataset
    result: tasks.Result


def cross_validate(
    key: jax.Array,
    recipes: Recipe | Sequence[Recipe],
    train: Dataset,
    *,
    folds: int = 5,
    workdir: Folder | None = None,
    start: Model | Committee | None = None,
    **options: Any,
) -> CrossValidation:
    """Trains once for each fold, on the other folds. Groups and copies stay within one fold.

    A classifier's confidences are calibrated on the out-of-fold predictions, if there are enough.

    Args:
        key: Decides the training. The folds depend on the data alone.
        recipes: One recipe, or one for each member of a committee that every fold trains.
        train: The examples. Each fold gets an equal share of each class.
        folds: How many there are.
        workdir: Gets each fold's run under `folds/`, and at last the model. The same call resumes.
        start: A model to go on from, as for `fit`. What it or a teacher has `seen` is never
            held out.
        **options: Further arguments of `fit_committee`, such as `devices`.
    """
    check_key(key)
    recipes = [recipes] if isinstance(recipes, Recipe) else recipes
    seen = transfer.seen_before(start, recipes)
    splits = train.folds(folds, keep=transfer.never_held_out(train, seen))
    folder = Path(workdir).expanduser() if workdir else None
    own = folders.own(folder)
    with folders.claimed(folder, lambda path: folders.claim_for_folds(path, folds)):
        trained = []
        for number, (rest, held) in enumerate(splits):
            options["workdir"] = folder and folders.of_fold(folder, number)
            if options.get("progress", True) and jax.process_index() == 0:
                print(f"fold {number + 1} of {folds}", file=sys.stderr)
            its_key = jax.random.fold_in(key, number)
            try:
                nets = fit_committee(its_key, recipes, train.take(rest), start=start, **options)
            except FloatingPointError as error:
                for earlier in own.glob(f"{folders.FOLDS}/*") if own else ():
                    folders.mark_diverged(earlier)  # a lower learning rate is one for all folds
                raise FloatingPointError(f"fold {number + 1} of {folds}: {error}") from None
            trained.append((nets, train.take(held)))
        outcome = _scored(key, trained, train.take(np.concatenate([held for _, held in splits])))
        with messages.together():
            if own:
                outcome.model.save(own, overwrite=True)
    return outcome


def _scored(
    key: jax.Array, trained: list[tuple[Committee, Dataset]], held_out: Dataset
) -> CrossValidation:
    temperature = 1.0
    if not calibration.obstacle(trained[0][0], [data for _, data in trained]):
        temperature = calibration.best_temperature(trained, key=key)
    folds = tuple((nets.with_temperature(temperature), data) for nets, data in trained)
    results = [evaluate(nets, data, key=key) for nets, data in folds]
    model = Committee((nets for nets, _ in folds), temperature=temperature)
    return CrossValidation(model, folds, held_out, type(results[0]).joined(results).of(held_out))
