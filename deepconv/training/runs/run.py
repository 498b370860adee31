"""One network's training run: its examples, its first state, its history and its model."""

import dataclasses
import functools
import math
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from deepconv import compilation, image, nets, ops, tasks
from deepconv.data import Dataset
from deepconv.model import Model, load, weights
from deepconv.model.inference import net_input_shape
from deepconv.training import step, transfer
from deepconv.training.recipe import Recipe
from deepconv.training.runs import checkpoints, folders
from deepconv.training.runs.member import Member

_TILES: weakref.WeakKeyDictionary[Dataset, dict[Any, Any]] = weakref.WeakKeyDictionary()

CACHE_BYTES = 1_200_000_000
"""The most that preprocessed images may take. Larger sets are preprocessed in each step."""


class Run:
    """A member in training.

    Attributes:
        task: The recipe's task, as the loop runs it.
        data: The examples that the task makes of the given data.
        history: The metrics of each finished epoch.
        claimed: The member's folder, once this process is the one that writes it.
    """

    def __init__(self, member: Member, data: Dataset) -> None:
        self.member, self.recipe, self._given = member, member.recipe, data
        self.history: checkpoints.History = []
        self.claimed: Path | None = None
        self._checkpoint = b""
        seen = self.recipe.net_input_shape(data)
        self.recipe.task.check(self.recipe.net.output_shape(seen), data)
        if member.workdir:
            folders.check(member.workdir, self.identity)
        self.task, self.data = _task_and_examples(self.recipe, data)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.data) / self.recipe.batch_size)

    @property
    def prepared_shape(self) -> nets.Shape:
        """The shape of a preprocessed image."""
        return net_input_shape(self.data.image_shape, self.recipe.preprocess, image.Views())

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        return self.member.identity(self._given)

    @functools.cached_property
    def program(self) -> step.Program:
        """The step to compile. Preprocessing is done once, ahead of it, where memory allows."""
        recipe = self.recipe
        fits = 4 * len(self.data) * math.prod(self.prepared_shape) <= CACHE_BYTES
        ahead = bool(recipe.preprocess) and self.data.in_memory and fits
        return step.Program(
            recipe.net,
            preprocess=() if ahead else recipe.preprocess,
            peak=None if ahead else self.data.peak,
            distort=recipe.distort,
            task=self.task,
            optimizer=recipe.optimizer,
            dtype=ops.compute_dtype(recipe.precision),
        )

    def finished_model(self) -> Model | None:
        """The model in the folder, if an earlier call trained it to the end."""
        folder, net = self.member.workdir, self.recipe.net
        if folder is None or not folders.is_finished(folder):
            return None
        model = load(folder, net=net).members[0]
        return dataclasses.replace(model, reading=self._given.reading or model.reading)

    def claim(self) -> None:
        """Makes this process the folder's writer, and resumes from the newest checkpoint there."""
        if folder := self.member.workdir:
            folders.claim(folder, self.identity)
            self.claimed = folder
            self.resume(checkpoints.newest(folder / folders.CHECKPOINTS))

    def release(self) -> None:
        """Gives up the claim of a run that has finished no epoch."""
        if self.claimed and not self.history:
            folders.release(self.claimed)

    def resume(self, checkpoint: bytes) -> None:
        """Makes the run go on from `checkpoint`, unless that is empty."""
        self._checkpoint = checkpoint
        self.history = checkpoints.history_of(checkpoint) if checkpoint else []

    def begin(self) -> step.State:
        """The state of the checkpoint that the run resumes from, or else the initial one."""
        recipe, data = self.recipe, self.data
        wanted = recipe.net.fit_examples
        sample = data.images[np.sort(self._rng(0).permutation(len(data))[:wanted])]
        from_raw = dataclasses.replace(self.program, preprocess=recipe.preprocess, peak=data.peak)
        steps = recipe.epochs * self.steps_per_epoch
        arguments = (from_raw, recipe.init, self.member.key, self.task.sample(sample), steps)
        checkpoint, self._checkpoint = self._checkpoint, b""
        if checkpoint:
            return weights.fill(step.start.eval_shape(*arguments), checkpoint)
        with compilation.tracing_quickly():
            state = step.start(*arguments)
        if (start := self.member.start) is None:
            return state
        names = start.trained_for.names_in(start, self._given)
        variables = transfer.carry_over(start, state.variables, names)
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
        if self.claimed:
            folders.write_metrics(self.claimed, self.history)

    def checkpoint(self, state: step.State) -> None:
        """Saves `state` as the end of the last recorded epoch."""
        if self.claimed:
            checkpoints.save(self.claimed / folders.CHECKPOINTS, state, self.history)

    def model(self, variables: nets.Variables) -> Model:
        """The model that `variables` make."""
        return Model(
            self.recipe.net,
            variables,
            self.recipe.task.input_shape(self.recipe.net, self._given),
            self.data.classes,
            preprocess=self.recipe.preprocess,
            views=self.recipe.test_views,
            peak=self.data.peak,
            pixel_type=self.data.images.dtype.name,
            history=tuple(self.history),
            task=self.recipe.task.for_model(),
            reading=self._given.reading,
            licence=self.member.start.licence if self.member.start else None,
        )

    def final_model(self, variables: nets.Variables) -> Model:
        """The same, with what its task chooses after training."""
        model = self.model(variables)
        return dataclasses.replace(
            model, task=model.task and model.task.finish(model.scan, self._given)
        )

    def finish(self, variables: nets.Variables) -> Model:
        """Saves the model in place of the checkpoints."""
        model = self.final_model(variables)
        if self.claimed:
            model.save(self.claimed, overwrite=True)
            checkpoints.remove(self.claimed / folders.CHECKPOINTS)
        return model

    def _rng(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng([*self.member.key_words, epoch])


def _task_and_examples(recipe: Recipe, data: Dataset) -> tuple[tasks.Task, Dataset]:
    """The task and examples of the loop. The members of a committee share one copy of tiles."""
    if not recipe.task.scans:
        return recipe.task.prepare(recipe.net, data)
    known = _TILES.setdefault(data, {})
    if (key := (recipe.task, recipe.net)) not in known:
        known[key] = recipe.task.prepare(recipe.net, data)
    return known[key]
