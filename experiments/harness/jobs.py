"""Turns a row and the flags into the data to load and the nets to train."""

import collections
import dataclasses
import functools
import zlib
from pathlib import Path

import jax

import deepconv as dc
from deepconv import settings
from deepconv.data import Dataset
from deepconv.data.sets import catalogue
from deepconv.training import Member, transfer
from experiments.harness.pretraining import Pretraining
from experiments.harness.rows import Experiment, Row
from experiments.harness.trial import Trial


@dataclasses.dataclass(frozen=True)
class Request:
    """What the flags ask for; see `flags.py`."""

    workdir: Path
    budget: str = "fast"
    seeds: int = 1
    trial: Trial = Trial()  # noqa: RUF009
    devices: int | None = None
    per_device: int = 1
    data: str | None = None
    data_dir: str | None = None
    deadline: float | None = None
    shared: bool = False
    command: str = ""

    @property
    def suffix(self) -> str:
        """Keeps the figures of a trial, of other data or another budget from replacing a row's."""
        changes = {"trial": str(self.trial), "data": self.data}
        return "-paper" * (self.budget == "paper") + "".join(
            f"-{name}-{settings.digest(change)[:6]}" for name, change in changes.items() if change
        )


@dataclasses.dataclass(frozen=True)
class Job:
    """A row with its data and its nets: a list of members for each seed.

    `comparable` and `official` are those of the set that `train` is drawn from, and are false if
    that is another set than the row's. `curve` says whether to score every epoch. `seeds` begins
    with the one numbered `first_seed`.
    """

    row: Row
    train: Dataset
    test: Dataset
    comparable: bool
    official: bool
    curve: bool
    seeds: list[list[Member]]
    pretraining: Pretraining | None = None
    first_seed: int = 0

    def after(self, done: int) -> "Job":
        """The job without its first `done` seeds."""
        return dataclasses.replace(self, seeds=self.seeds[done:], first_seed=done)

    @property
    def members(self) -> list[Member]:
        return [member for seed in self.seeds for member in seed]

    @property
    def published_error(self) -> float | None:
        """The row's, unless the data makes a comparison meaningless."""
        return self.row.published_error if self.comparable else None

    @property
    def identity(self) -> str:
        """Equal for two jobs only if, seed for seed, they measure the same thing."""
        nets = [member.identity(self.train) for member in self.seeds[0]]
        nets += [self.pretraining.identity(self.seeds[0][0].key)] if self.pretraining else []
        return settings.digest([nets, self.test.fingerprint, self.row.test_pooling])


def job_for(experiment: Experiment, row: Row, request: Request) -> Job:
    """Loads the row's data, and gives each of its nets a key and a folder."""
    own, nets = row.data or experiment.data, request.workdir / "nets"
    source = request.data or own
    whole, test, comparable = _load(source, experiment.label, request.data_dir, request.trial)
    comparable &= catalogue.find(source) == catalogue.find(own)
    train = whole.limit(row.train_size or len(whole))
    pretraining = None
    if row.pretrain:
        pretraining = Pretraining(request.trial.recipe(row.pretrain), whole, nets)
    recipes = [request.trial.recipe(recipe) for recipe in row.recipes(request.budget)]
    if not comparable:  # a part of a set may lack some of its classes
        recipes = [r.replace(net=transfer.with_outputs(r.net, len(train.classes))) for r in recipes]
    # Copies of a recipe are numbered across seeds, so that the five seeds of a single-net row are
    # the five copies in a committee, and each is trained once.
    drawn: collections.Counter[dc.Recipe] = collections.Counter()

    def member(recipe: dc.Recipe) -> Member:
        view = zlib.crc32(settings.digest(settings.describe(recipe.preprocess)).encode())
        key = jax.random.fold_in(jax.random.key(drawn[recipe]), view)
        drawn[recipe] += 1
        identity = Member(key, recipe).identity(train)
        identity |= {"start": pretraining.identity(key)} if pretraining else {}
        return Member(key, recipe, nets / settings.digest(identity))

    seeds = [[member(recipe) for recipe in recipes] for _ in range(request.seeds)]
    # Rows share nets, so a net's curve is taken whichever of its rows trains it.
    sharing = (r for r in experiment.rows if (r.fast, r.train_size) == (row.fast, row.train_size))
    curve = any(each.curve for each in (row, *sharing))
    official = comparable and whole.official
    return Job(row, train, test, comparable, official, curve, seeds, pretraining)


@functools.cache
def _load(
    source: str, label: str | None, data_dir: str | None, trial: Trial
) -> tuple[Dataset, Dataset, bool]:
    """The trial's part of `source`, and whether the whole is a published set, or is `label`."""
    train, test = dc.data.load(source, data_dir=data_dir)
    if test is None:
        raise ValueError(f"{source} has no test set")
    return *trial.data(train, test), train.comparable or train.source == label
