"""The entry points of training."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax

from deepconv.data import Dataset, Seen
from deepconv.data.annotations import palettes
from deepconv.model import Committee, Model
from deepconv.training import loop, transfer
from deepconv.training.callbacks import Callback, early_stopping
from deepconv.training.distributed import member_groups, messages, sharing
from deepconv.training.distributed.devices import Devices, choose_devices
from deepconv.training.distributed.placement import OneNetwork
from deepconv.training.recipe import Recipe
from deepconv.training.runs import folders
from deepconv.training.runs.member import Member, check_key
from deepconv.training.runs.run import Run
from deepconv.training.runs.shared import Shared

Folder = str | os.PathLike[str]


def fit(
    key: jax.Array,
    recipe: Recipe,
    train: Dataset,
    *,
    validation: Dataset | None = None,
    workdir: Folder | None = None,
    devices: Devices = None,
    progress: bool = True,
    start: Model | None = None,
    callbacks: Sequence[Callback] = (),
) -> Model:
    """Trains one network.

    Args:
        key: Decides the first weights, the order of examples, data augmentation and dropout.
        recipe: The network, and how to train it.
        train: The examples.
        validation: Scored after each epoch, for `history`. Only `EarlyStopping` acts on it.
        workdir: Gets `metrics.jsonl`, checkpoints and at last the model. The same call resumes
            from there, or returns the finished model; other settings or code are refused.
        devices: A count or a list; by default every accelerator. Each batch is split over them.
        progress: Whether to show progress on standard error.
        start: A trained model to go on from. Its net must be the recipe's but for the number of
            classes; those that it knows by name keep their output weights too.
        callbacks: Each is called with an `Epoch` after every epoch. If one returns True, the run
            ends there, and counts as finished.

    Raises:
        FloatingPointError: If training diverges. It names the step.
    """
    members = [Member(key, recipe, Path(workdir) if workdir else None, start)]
    return fit_members(
        members,
        train,
        validation=validation,
        devices=devices,
        progress=progress,
        callbacks=callbacks,
    )[0]


def fit_committee(
    key: jax.Array,
    recipes: Sequence[Recipe],
    train: Dataset,
    *,
    validation: Dataset | None = None,
    workdir: Folder | None = None,
    devices: Devices = None,
    progress: bool = True,
    start: Model | Committee | None = None,
    per_device: int = 1,
    callbacks: Sequence[Callback] = (),
) -> Committee:
    """Trains one member for each recipe, spread over the devices. The arguments are `fit`'s.

    Member `i` has the key `jax.random.fold_in(key, i)` and the folder `workdir/members/i`. So it
    depends on neither the committee's size nor the devices, and a call with more recipes trains
    only the new ones. `workdir` itself gets the committee, for `deepconv.load`, unless it holds a
    larger one already. The members of a committee in `start` are taken in turn. `per_device`
    members of one recipe share a device at a time, for small nets that leave a GPU idle.
    """
    if isinstance(recipes, Recipe) or not recipes:
        raise ValueError("recipes must be a list with a recipe for each member: [recipe] * 5")
    check_key(key)
    folder = Path(workdir).expanduser() if workdir else None
    starts = itertools.cycle([None] if start is None else start.members)
    members = [
        Member(jax.random.fold_in(key, i), recipe, folder and folders.of_member(folder, i), source)
        for i, (recipe, source) in enumerate(zip(recipes, starts, strict=False))
    ]
    with _saving_committee(folder) as save:
        models = fit_members(
            members,
            train,
            split_batches=False,
            per_device=per_device,
            validation=validation,
            devices=devices,
            progress=progress,
            callbacks=callbacks,
        )
        save(committee := Committee(models))
    return committee


def fit_members(
    members: Sequence[Member],
    train: Dataset,
    *,
    validation: Dataset | None = None,
    devices: Devices = None,
    progress: bool = True,
    split_batches: bool = True,
    per_device: int = 1,
    deadline: float | None = None,
    callbacks: Sequence[Callback] = (),
) -> list[Model]:
    """Trains networks with keys and folders of the caller's choice. Other arguments are `fit`'s.

    Args:
        members: The networks. Several are spread over the processes and their devices; every
            process gets all the models.
        split_batches: Whether a lone network splits its batches over the devices.
        per_device: How many networks of one recipe a device trains at once.
        deadline: A `time.time()` before which to checkpoint and raise a TimeoutError, within an
            epoch too. A call trains for at least five seconds, or to the end of an epoch.
    """
    leads = jax.process_index() == 0
    with contextlib.ExitStack() as locks:
        with messages.together():
            _check_arguments(members, train, validation, per_device)
            chosen = choose_devices(devices)
            stopping = early_stopping(callbacks, validated=validation is not None)
            shared = Shared()
            runs = [Run(member, train, shared, stopping, validation) for member in members]
            if validation is not None and runs:
                validation = palettes.matched(validation, train)
                runs[0].model({}).check_data(validation)
                ancestors = (transfer.seen_before(m.start, [m.recipe]) for m in members)
                transfer.check_unseen(validation, Seen.joined(ancestors))
            for run in runs if leads else ():
                if (folder := run.member.workdir) and not folders.is_finished(folder):
                    locks.enter_context(folders.locked(folder))
                run.check_folder()
        alone = len(runs) == 1 and split_batches
        numbers = {} if alone else {run: number for number, run in enumerate(runs)}
        options = loop.Options(validation, progress and leads, deadline, callbacks, numbers)
        return _train(runs, chosen, options, alone=alone, per_device=per_device)


def _train(
    runs: list[Run],
    devices: list[jax.Device],
    options: loop.Options,
    *,
    alone: bool,
    per_device: int,
) -> list[Model]:
    """The models of `runs`: from their folders, or trained by this process or by another."""
    with messages.together():
        models = {run: model for run in runs if (model := run.finished_model())}
        sharing.check_agreement(runs, models)
    waiting = [run for run in runs if run not in models]
    if waiting and alone:
        with messages.together(lockstep=True):
            group = loop.Group([runs], OneNetwork(devices))
            return loop.train(group, [sharing.first_state(runs[0])], options, "training")
    with messages.together():
        trained = member_groups.train_own_share(waiting, devices, per_device, options)
    models |= sharing.spread_models(waiting, trained)
    return [models[run] for run in runs]


@contextlib.contextmanager
def _saving_committee(folder: Path | None) -> Iterator[Callable[[Committee], None]]:
    """Holds a committee's folder while its members train, and gives the function that saves it."""
    own = folders.own(folder)

    def save(committee: Committee) -> None:
        with messages.together():
            if own and len(committee) >= (saved_size or 0):
                committee.save(own, overwrite=True)
                folders.unmark(own)

    with folders.claimed(folder, folders.committee_size) as saved_size:
        try:
            yield save
        except FloatingPointError:
            if own and not saved_size:  # a lower learning rate is one for all members
                folders.mark_diverged(own)
            raise


def _check_arguments(
    members: Sequence[Member], train: Dataset, validation: Dataset | None, per_device: int
) -> None:
    for name, data in ("train", train), ("validation", train if validation is None else validation):
        if not isinstance(data, Dataset):
            raise TypeError(
                f"{name} must be a deepconv.data.Dataset(images, labels), got {type(data)}"
            )
    if per_device < 1:
        raise ValueError(f"per_device must be at least 1, got {per_device}")
    paths = [member.workdir.resolve() for member in members if member.workdir]
    if len(set(paths)) < len(paths):
        shared = next(path for path in paths if paths.count(path) > 1)
        raise ValueError(f"several members have the workdir {shared}; give each its own")
