"""Turns a row and a request into the data to load and the nets to train."""

import collections
import dataclasses
import warnings
import zlib

import jax

import deepconv as dc
from deepconv import settings
from deepconv.data import Dataset
from deepconv.data.sets import catalogue
from deepconv.training import Member, transfer
from experiments.harness import records
from experiments.harness.records import Record
from experiments.harness.request import Request
from experiments.harness.rows import Data, Experiment, Row

VALIDATION_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Job:
    """A row with its data and its nets.

    Attributes:
        whole: The training set, of which `train` is the row's part.
        comparable: Whether that is the whole of the set that the row's published error is for.
        seeds: The nets of each seed.
        pretraining: For each net that starts from another, that other. It trains on `whole`.
        heading: The fields of a record that say what was run.
    """

    experiment: Experiment
    row: Row
    request: Request
    whole: Dataset
    train: Dataset
    test: Dataset
    comparable: bool
    seeds: list[list[Member]]
    pretraining: dict[Member, Member]
    heading: Record

    @property
    def members(self) -> list[Member]:
        return [member for seed in self.seeds for member in seed]

    @property
    def official(self) -> bool:
        return self.comparable and self.whole.official

    @property
    def curve(self) -> bool:
        """Whether to score every epoch. Rows share nets, so any row with these nets decides."""
        nets = self.row.fast, self.row.train_size
        rows = self.row, *self.experiment.rows
        return any(row.curve for row in rows if (row.fast, row.train_size) == nets)


def job_for(experiment: Experiment, row: Row, request: Request) -> Job:
    """Loads the row's data, and gives each of its nets a key and a folder."""
    own = row.data or experiment.data
    source = request.data or own
    arguments = source, experiment.label, request.data_dir, request.validate, request.limit
    if arguments not in request.loaded:
        request.loaded[arguments] = _load(*arguments)
    whole, test, comparable = request.loaded[arguments]
    comparable &= source == own or catalogue.find(str(source)) == catalogue.find(str(own))
    train = whole.limit(row.train_size or len(whole))
    # Other data, or a part of a published set, may have other classes than the row was written for.
    stands_in = not comparable and (request.data or catalogue.find(str(own)))
    recipes = [
        _for_classes(recipe, request, train) if stands_in else request.recipe(recipe)
        for recipe in row.recipes(request.budget)
    ]
    # Copies of a recipe are numbered across seeds, so that the five seeds of a single-net row are
    # the five copies in a committee, and each is trained once.
    drawn: collections.Counter[dc.Recipe] = collections.Counter()
    pretraining: dict[Member, Member] = {}

    def member(recipe: dc.Recipe) -> Member:
        view = zlib.crc32(settings.digest(settings.describe(recipe.preprocess)).encode())
        key = jax.random.fold_in(jax.random.key(drawn[recipe]), view)
        drawn[recipe] += 1
        if not row.pretrain:
            return filed(Member(key, recipe), train)
        first = filed(Member(key, request.recipe(row.pretrain)), whole)
        second = filed(Member(key, recipe), train, start=first.identity(whole))
        pretraining[second] = first
        return second

    def filed(net: Member, data: Dataset, **more: object) -> Member:
        name = settings.digest(net.identity(data) | more)
        return dataclasses.replace(net, workdir=request.workdir / "nets" / name)

    seeds = [[member(recipe) for recipe in recipes] for _ in range(request.seeds)]
    nets = [net.identity(train) for net in seeds[0]]
    nets += [pretraining[seeds[0][0]].identity(whole)] if pretraining else []
    heading = {
        "experiment": experiment.name,
        "row": row.name,
        "budget": request.budget,
        "trial": request.trial,
        "published_error": row.published_error if comparable else None,
        "identity": settings.digest([nets, test.fingerprint, row.test_pooling]),
        "recipes": records.recipes_hash(row, request.budget),
    }
    return Job(
        experiment, row, request, whole, train, test, comparable, seeds, pretraining, heading
    )


def _for_classes(written: dc.Recipe, request: Request, train: Dataset) -> dc.Recipe:
    """The recipe with an output for each class, unless an override gave it another last layer."""
    recipe = request.recipe(written)
    net = transfer.with_outputs(recipe.net, len(train.classes))
    if net == recipe.net or str(recipe.net).split("-")[-1] != str(written.net).split("-")[-1]:
        return recipe
    warnings.warn(f"the data has {len(train.classes)} classes, so the net is {net}", stacklevel=1)
    return recipe.replace(net=net)


def _load(
    source: Data, label: str | None, data_dir: str | None, validate: bool, limit: int | None
) -> tuple[Dataset, Dataset, bool]:
    """What to train and to score on, and whether `source` is a published set, or is `label`."""
    train, *others = source() if callable(source) else dc.data.load(source, data_dir=data_dir)
    comparable = train.comparable or train.source == label
    if validate:
        train, *others = train.split(VALIDATION_SHARE)
    if not (test := next(filter(None, reversed(others)), None)):
        raise ValueError(f"{train} has no test set; add one, or use --validate")
    return train.limit(limit or len(train)), test.limit(limit or len(test)), comparable
