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
        teachers: For each net that is distilled, the members of its teacher.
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
    teachers: dict[Member, list[Member]]
    heading: Record

    @property
    def members(self) -> list[Member]:
        return [member for seed in self.seeds for member in seed]

    @property
    def forerunners(self) -> list[Member]:
        """The nets that its own start from or learn from."""
        return [net for member in self.members for net in self.forerunners_of(member)]

    def forerunners_of(self, member: Member) -> list[Member]:
        """The net that `member` starts from, or those that it learns from."""
        return [self.pretraining[member]] if self.pretraining else self.teachers.get(member, [])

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

    def adapted(recipe: dc.Recipe, request: Request) -> dc.Recipe:
        return _for_classes(recipe, request, train) if stands_in else request.recipe(recipe)

    recipes = [adapted(recipe, request) for recipe in row.recipes(request.budget)]
    if request.validate:
        _check_teachers(recipes, test)
    # A sweep of the student's settings keeps its teacher.
    teaching = [adapted(each, dataclasses.replace(request, set=())) for each in row.teachers]
    # Copies of a recipe are numbered across seeds, so that the five seeds of a single-net row are
    # the five copies in a committee, and each is trained once.
    drawn: collections.Counter[tuple[dc.Recipe, bool]] = collections.Counter()
    pretraining: dict[Member, Member] = {}
    teachers: dict[Member, list[Member]] = {}

    def next_key(recipe: dc.Recipe, *, teaches: bool = False) -> jax.Array:
        view = zlib.crc32(settings.digest(settings.describe(recipe.preprocess)).encode())
        key = jax.random.fold_in(jax.random.key(drawn[recipe, teaches]), view)
        drawn[recipe, teaches] += 1
        return key

    def member(recipe: dc.Recipe) -> Member:
        key = next_key(recipe)
        if teaching:
            nets = [filed(Member(next_key(each, teaches=True), each), train) for each in teaching]
            student = filed(Member(key, recipe), train, teacher=[n.identity(train) for n in nets])
            teachers[student] = nets
            return student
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
    nets += [net.identity(train) for net in teachers.get(seeds[0][0], ())]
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
        experiment,
        row,
        request,
        whole,
        train,
        test,
        comparable,
        seeds,
        pretraining,
        teachers,
        heading,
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
    parts = source() if callable(source) else dc.data.load(source, data_dir=data_dir)
    train, *others = (part for part in parts if part is not None)
    comparable = train.comparable or train.source == label
    if validate:
        train, *others = train.split(VALIDATION_SHARE)
    if not others:
        raise ValueError(f"{train} has no test set; add one, or use --validate")
    test = others[-1]
    return train.limit(limit or len(train)), test.limit(limit or len(test)), comparable


def _check_teachers(recipes: list[dc.Recipe], validation: Dataset) -> None:
    """A student would learn the validation labels from a teacher that was trained on them."""
    for recipe in recipes:
        seen = getattr(recipe.teacher, "seen", None)
        if seen and (count := seen.covers(validation).sum()):
            raise ValueError(
                f"the teacher was trained on {count:,} of the {len(validation):,} validation"
                " images; train it with --validate too"
            )
