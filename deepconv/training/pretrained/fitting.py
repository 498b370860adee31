"""`fit_pretrained`: fits a last layer, and keeps fine-tuning where held-out images show a gain."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from deepconv import tasks
from deepconv.data import Dataset, Seen
from deepconv.model import Committee, Model, calibration, load, temperature
from deepconv.tasks.evaluation import GUESSES_KEPT, Evaluation
from deepconv.training import transfer
from deepconv.training.distributed.devices import Devices
from deepconv.training.fit import Folder
from deepconv.training.presets.classification import default_recipe
from deepconv.training.pretrained import backbone
from deepconv.training.pretrained.last_layer import Fitter
from deepconv.training.pretrained.probing import Split
from deepconv.training.pretrained.store import Store
from deepconv.training.pretrained.tuning import Tuner
from deepconv.training.recipe import Recipe
from deepconv.training.runs.member import Member

FOLDS = 5

Scored = tuple[Dataset, Evaluation]


@dataclasses.dataclass(frozen=True, eq=False)
class Transfer:
    """What `fit_pretrained` returns.

    Attributes:
        model: What to predict with. It is calibrated on `held_out`, if those images are enough.
        held_out: Images with their evaluation by nets that were trained like `model`, but without
            them: every fold, or only the first for a net that was fine-tuned without `folds`. It
            is None if no image could be held out.
        out_of_fold: The same for the last layer alone, and always for every fold.
        learning_curve: That layer's out-of-fold error in percent, by the number of training images.
        penalty: The strength of that layer's L2 regularisation.
        fine_tuning: In words, whether the net was fine-tuned, and why.
    """

    model: Model | Committee
    held_out: Scored | None
    out_of_fold: Scored | None
    learning_curve: dict[int, float]
    penalty: float
    fine_tuning: str


def fit_pretrained(
    key: jax.Array,
    start: Model | Folder,
    train: Dataset,
    *,
    fine_tune: bool | None = None,
    folds: int | None = None,
    committee: int | None = None,
    workdir: Folder | None = None,
    devices: Devices = None,
    progress: bool = True,
    **settings: Any,
) -> Transfer:
    """Trains a classifier from a pretrained net, by transfer learning.

    A logistic regression is fitted to the pooled outputs of the net's last three stages, which are
    computed once. Cross-validation chooses its regularisation. Then the net may be fine-tuned
    without the first fold, and is kept only if it does clearly better on that fold.

    Args:
        key: Decides the fine-tuning. The folds depend on the data alone.
        start: A pretrained model, or what `deepconv.load` takes, such as
            "hf:timm/convnext_tiny.in12k_ft_in1k". It may be the result of an earlier call.
        train: Grey or colour images of any depth, best read at about the net's own size.
        fine_tune: Whether to try fine-tuning. By default it is tried if you give `settings` or a
            `committee`, or if the last layer makes enough mistakes and it would not take long.
        folds: By default 5. If you give it, a gain leads to fine-tuning on every fold, and the
            model is the committee of those nets.
        committee: How many nets to average: fine-tuned ones, or else last layers from resampled
            images.
        workdir: Gets each step's result and the model. The same call resumes.
        devices: As for `fit`.
        progress: Likewise.
        **settings: Fields of the fine-tuning's `Recipe`, as for `default_recipe`.
    """
    source = start if isinstance(start, Model) else load(start).members[0]
    model = backbone.adapted(source, train)
    recipe = default_recipe(train, start=model, **settings)
    _check(recipe, model, train, committee)
    known = transfer.seen_before(source, [recipe])
    splits = _splits(train, folds, known)
    member = Member(key, recipe, None, model)
    if fine_tune is None and (settings or committee):
        fine_tune = True
    asked = {"folds": folds, "committee": bool(committee), "fine-tuning": fine_tune}
    store = Store(Path(workdir).expanduser() if workdir else None, member.identity(train) | asked)
    progress = progress and jax.process_index() == 0
    with store.claimed((committee or 1) * (folds or 1)):
        fitter = Fitter(model, train, getattr(recipe.task, "balance", 0), store, progress=progress)
        held = _held_out(train, splits)
        calibrated = held is not None and not calibration.obstacle(model, [held])
        layer = fitter.cross_validated(splits, calibrated=calibrated)
        tuner = Tuner(key, [recipe] * (committee or 1), model, train, store, devices, progress)
        tuned = tuner.where_it_helps(layer, splits, wanted=fine_tune, every_fold=bool(folds))
        held_out, best = out_of_fold, _ = _scored(model, held, layer.probabilities)
        if nets := tuned.nets:
            held_out, best = _scored(model, _held_out(train, tuned.splits), tuned.probabilities)
        elif committee and committee > 1:
            heads = (fitter.bagged(layer.penalty, member.key_words, n) for n in range(committee))
            nets = [backbone.with_head(model, head) for head in heads]
        else:
            nets = [backbone.with_head(model, layer.head)]
        seen = Seen(train, known)
        nets = [dataclasses.replace(net, seen=seen) for net in nets]
        result = (Committee(nets) if committee or nets[1:] else nets[0]).with_temperature(best)
        store.save(result)
    curve = layer.learning_curve
    return Transfer(result, held_out, out_of_fold, curve, layer.penalty, tuned.account)


def _check(recipe: Recipe, model: Model, train: Dataset, committee: int | None) -> None:
    if (recipe.net, recipe.preprocess, recipe.distort.crop) != (model.net, model.preprocess, None):
        raise ValueError(
            "a pretrained net keeps its layers and preprocessing, and sees whole images; leave"
            " those as they are, or train from nothing, with --init=none"
        )
    if type(recipe.task) is not tasks.Classify:
        raise ValueError(
            f"a pretrained net is trained to classify, not for {type(recipe.task).__name__}; train"
            " from nothing, with --init=none"
        )
    if committee is not None and committee < 1:
        raise ValueError(f"committee must be at least 1, got {committee}")
    recipe.task.check((len(model.classes),), train)


def _splits(train: Dataset, folds: int | None, known: Seen | None) -> list[Split]:
    """Unless a number is given, as many folds as the examples allow, which may be none."""
    keep = transfer.never_held_out(train, known)
    if folds is not None:
        return train.folds(folds, keep=keep)
    for count in range(FOLDS, 1, -1):
        try:
            return train.folds(count, keep=keep)
        except ValueError:
            continue
    return []


def _held_out(train: Dataset, splits: Sequence[Split]) -> Dataset | None:
    return train.take(np.concatenate([held for _, held in splits])) if splits else None


def _scored(
    model: Model, data: Dataset | None, probabilities: np.ndarray
) -> tuple[Scored | None, float]:
    """The evaluation of held-out predictions, at the temperature that calibrates them; and that."""
    if data is None:
        return None, 1.0
    is_enough = not calibration.obstacle(model, [data])
    best = temperature.best([(probabilities, data.labels)]) if is_enough else 1.0
    guesses = np.argsort(-probabilities, axis=1, kind="stable")[:, :GUESSES_KEPT]
    confidences = np.take_along_axis(temperature.scaled(probabilities, best), guesses, 1)
    wrong = guesses[:, 0] != data.labels
    errors = (100 * float(wrong.mean()),)
    parts = data.classes, data.labels, guesses, confidences, errors, errors, wrong[None]
    return (data, Evaluation(*parts).of(data)), best
