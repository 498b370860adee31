"""One network's training run: its examples, its first state, its history and its model."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from deepconv import compilation, image, nets, ops, settings
from deepconv.data import Dataset, Seen
from deepconv.model import Model, Predictor, load, weights
from deepconv.model.inference import net_input_shape
from deepconv.training import step, transfer
from deepconv.training.callbacks import EarlyStopping
from deepconv.training.methods import distillation, freezing, statistics
from deepconv.training.methods.mixing import Mixing
from deepconv.training.runs import checkpoints, folders, identity
from deepconv.training.runs.member import Member
from deepconv.training.runs.probe import Probe
from deepconv.training.runs.shared import Shared

CACHE_BYTES = 1_200_000_000
"""The most that preprocessed images may take. Larger sets are preprocessed in each step."""


class Run:
    """A member in training.

    Attributes:
        task: The recipe's task, as the loop runs it.
        data: The examples that the task makes of the given data.
        history: The metrics of each finished epoch.
        begun_epoch: The steps taken since.
        shared: What it has in common with the other members of its call.
        teacher_variables: Those of each member of the recipe's teacher, if it has one.
        claimed: The member's folder, once this process is the one that writes it.
    """

    def __init__(
        self,
        member: Member,
        data: Dataset,
        shared: Shared | None = None,
        stopping: EarlyStopping | None = None,
        validation: Dataset | None = None,
    ) -> None:
        self.member, self.recipe, self._given = member, member.recipe, data
        self.shared = shared or Shared()
        self.history: checkpoints.History = []
        self.begun_epoch = checkpoints.BegunEpoch()
        self.claimed: Path | None = None
        self._stopping, self._validation = stopping, validation
        self._best_variables: nets.Variables | None = None
        self._checkpoint = b""
        self._identified = False
        seen = self.recipe.net_input_shape(data)
        task, net = self.recipe.task, self.recipe.net
        task.check(net.output_shape(seen), data)
        self.task, self.data = self.shared.get((task, net), lambda: task.prepare(net, data))
        self._set_up_methods(seen)

    def _set_up_methods(self, seen: nets.Shape) -> None:
        """Fits them to the net and the data, and so refuses a misfit before any work."""
        recipe, data = self.recipe, self.data
        if recipe.cutmix and data.labels.ndim > 2:
            raise ValueError("cutmix needs a target for the whole image, not for each pixel")
        self._mixing = (
            Mixing(recipe.mixup, recipe.cutmix) if recipe.mixup or recipe.cutmix else None
        )
        self._frozen = freezing.resolve(recipe.frozen, recipe.net, seen) if recipe.frozen else None
        self._teacher, self.teacher_variables = None, None
        if isinstance(model := recipe.teacher, Predictor):
            self._teacher = distillation.teacher_for(
                data, model, temperature=recipe.teacher_temperature, weight=recipe.teacher_weight
            )
            self.teacher_variables = [member.variables for member in model.members]

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.data) / self.recipe.batch_size)

    @property
    def steps(self) -> int:
        return self.recipe.epochs * self.steps_per_epoch

    @property
    def prepared_shape(self) -> nets.Shape:
        """The shape of a preprocessed image."""
        return net_input_shape(self.data.image_shape, self.recipe.preprocess, image.Views())

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """The member's, and early stopping, which chooses the weights by the validation data."""
        found = self.member.identity(self._given)
        if self._stopping:
            data = {"validation": self._validation and self._validation.fingerprint}
            found["early stopping"] = settings.describe(self._stopping) | data
        return found

    @functools.cached_property
    def program(self) -> step.Program:
        """The step to compile. Preprocessing is done once, ahead of it, where memory allows."""
        recipe = self.recipe
        fits = 4 * len(self.data) * math.prod(self.prepared_shape) <= CACHE_BYTES
        teachers = self._teacher.members if self._teacher else ()
        alike = all((m.preprocess, m.peak) == (recipe.preprocess, self.data.peak) for m in teachers)
        ahead = bool(recipe.preprocess) and self.data.in_memory and fits and alike
        return step.Program(
            recipe.net,
            preprocess=() if ahead else recipe.preprocess,
            peak=None if ahead else self.data.peak,
            distort=recipe.distort,
            task=self.task,
            optimizer=recipe.optimizer,
            dtype=ops.compute_dtype(recipe.precision),
            ema=recipe.ema,
            clip_norm=recipe.clip_norm,
            mixing=self._mixing,
            frozen=self._frozen,
            teacher=self._teacher,
        )

    @property
    def _from_raw(self) -> step.Program:
        preprocess = self.recipe.preprocess
        return dataclasses.replace(self.program, preprocess=preprocess, peak=self.data.peak)

    @property
    def _probe(self) -> Probe:
        recipe = self.recipe
        probe = Probe(
            self._from_raw,
            recipe.init,
            self.data,
            self.steps,
            recipe.batch_size,
            self.teacher_variables,
        )
        return self.shared.get(probe, lambda: probe)

    def check_folder(self) -> None:
        """Refuses a folder that holds anything but this very run, or one that diverged."""
        if (folder := self.member.workdir) and (stored := folders.stored_identity(folder)):
            try:
                identity.check_settings(folder, stored, self.identity)
                identity.check_code(folder, stored, self._probe, self.recipe, self._given)
            except ValueError:
                if not folders.has_diverged(folder):
                    raise
                folders.set_aside(folder)

    def mark_diverged(self) -> None:
        """Lets a run with other settings take over the folder."""
        if self.claimed:
            folders.mark_diverged(self.claimed)

    def finished_model(self) -> Model | None:
        """The model in the folder, if an earlier call trained it to the end."""
        folder, net = self.member.workdir, self.recipe.net
        if folder is None or not folders.is_finished(folder):
            return None
        model = load(folder, net=net).members[0]
        reading, seen = self._given.reading or model.reading, model.seen or self.model({}).seen
        return dataclasses.replace(model, reading=reading, seen=seen)

    def claim(self) -> None:
        """Makes this process the folder's writer, and resumes from the newest checkpoint there."""
        if folder := self.member.workdir:
            self.claimed = folder
            self._identified = identity.PROBE in (folders.stored_identity(folder) or ())
            self.resume(checkpoints.newest(folder / folders.CHECKPOINTS))

    def resume(self, checkpoint: bytes) -> None:
        """Makes the run go on from `checkpoint`, unless that is empty."""
        self._checkpoint = checkpoint
        if checkpoint:
            self.history, self.begun_epoch = checkpoints.position(checkpoint)

    def begin(self) -> step.State:
        """The state of the checkpoint that the run resumes from, or else the initial one."""
        recipe, data = self.recipe, self.data
        wanted = recipe.net.fit_examples
        sample = data.images[np.sort(self._rng(0).permutation(len(data))[:wanted])]
        arguments = self.member.key, self.task.sample(sample), self.steps
        fixed = step.start, self._from_raw, recipe.init
        initialize = self.shared.get(fixed, lambda: compilation.jit(*fixed))
        checkpoint, self._checkpoint = self._checkpoint, b""
        if checkpoint:
            like = initialize.eval_shape(*arguments)
            best = like.variables if self._best_epoch else None
            stored = weights.fill(like._asdict() | {"best": best}, checkpoint)
            self._best_variables = stored.pop("best")
            return step.State(**stored)
        state = compilation.compiled(initialize, *arguments)(*arguments)
        if (start := self.member.start) is None:
            return state
        names = start.trained_for.names_in(start, self._given)
        variables = transfer.carry_over(start, state.variables, recipe.task.output_names(names))
        return state._replace(variables=variables)

    def order(self, epoch: int) -> np.ndarray:
        """The batches of an epoch, as (steps, batch) indices with -1 for padding.

        Batches differ in size by at most one example, so that no step rests on a few leftovers.
        """
        steps = self.steps_per_epoch
        order = np.full(steps * min(self.recipe.batch_size, len(self.data)), -1, np.int32)
        order[: len(self.data)] = self.task.order(self._rng(epoch), self.data)
        return np.ascontiguousarray(order.reshape(-1, steps).T)

    def record(self, metrics: dict[str, float]) -> None:
        """Adds an epoch to the history and to `metrics.jsonl`."""
        self.history.append(metrics)
        if folder := self.own_folder():
            folders.write_metrics(folder, self.history)

    def keep_if_best(self, variables: Callable[[], nets.Variables]) -> None:
        """Keeps the variables of the epoch just recorded, if early stopping prefers it."""
        if self._best_epoch == len(self.history):
            self._best_variables = variables()

    def pack(self, state: step.State) -> bytes:
        """The content of a checkpoint, for `resume`."""
        arrays = state._asdict() | {"best": self._best_variables}
        return checkpoints.pack(arrays, self.history, self.begun_epoch)

    def checkpoint(self, state: step.State) -> None:
        """Saves `state`, as that after the history and the begun epoch."""
        if folder := self.own_folder():
            place = {"epochs": len(self.history), "steps": self.begun_epoch.steps}
            checkpoints.save(folder / folders.CHECKPOINTS, self.pack(state), **place)

    def model_variables(self, variables: nets.Variables, average: Any) -> nets.Variables:
        """Those of a state that its model gets: any average, with statistics that fit it."""
        if not self.recipe.ema:
            return variables
        variables = statistics.replaced(variables, weights.named({"params": average}))
        if len(variables) == 1:
            return variables
        size = min(self.recipe.batch_size, len(self.data))
        count = min(len(self.data) // size, math.ceil(statistics.EXAMPLES / size))
        order = self.task.order(self._rng(0), self.data)[: count * size]
        batches = [
            (jax.random.fold_in(self.member.key, n), self.data.images[at], self.data.labels[at])
            for n, at in enumerate(np.sort(np.reshape(order, (count, size))))
        ]
        measure = self.shared.get(
            (statistics.of_batch, self._from_raw, size),
            lambda: compilation.compiled(
                compilation.jit(statistics.of_batch, self._from_raw), variables, *batches[0]
            ),
        )
        each = [measure(variables, *batch) for batch in batches]
        return statistics.replaced(variables, jax.tree.map(lambda *x: np.mean(x, 0), *each))

    def model(self, variables: nets.Variables) -> Model:
        """The model that `variables` make."""
        start = self.member.start
        ancestors = transfer.seen_before(start, [self.recipe])
        return Model(
            self.recipe.net,
            variables,
            self.recipe.task.input_shape(self.recipe.net, self._given),
            self._given.classes,
            preprocess=self.recipe.preprocess,
            views=self.recipe.test_views,
            peak=self.data.peak,
            pixel_type=self.data.images.dtype.name,
            history=tuple(self.history),
            task=self.recipe.task.for_model(),
            reading=self._given.reading,
            licence=start.licence if start else None,
            seen=self.shared.get((Seen, ancestors), lambda: Seen(self._given, ancestors)),
        )

    def final_model(self, variables: nets.Variables) -> Model:
        """The same, with what its task chooses after training."""
        model = self.model(variables)
        return dataclasses.replace(
            model, task=model.task and model.task.finish(model.scan, self._given)
        )

    def finish(self, variables: nets.Variables) -> Model:
        """Saves the model in place of the checkpoints. Early stopping's best variables prevail."""
        model = self.final_model(self._best_variables or variables)
        if self.claimed:
            model.save(self.claimed, overwrite=True)
            checkpoints.remove(self.claimed / folders.CHECKPOINTS)
            folders.unmark(self.claimed)
        return model

    def own_folder(self) -> Path | None:
        """The folder to write to. It stays free for other settings until there is a result."""
        if self.claimed and not self._identified:
            record = {identity.PROBE: self._probe.record}
            folders.write_identity(self.claimed, self.identity | record)
            self._identified = True
        return self.claimed

    @property
    def _best_epoch(self) -> int:
        return self._stopping.best_epoch(self.history) if self._stopping else 0

    def _rng(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng([*self.member.key_words, epoch])
