"""A published table as data."""

import dataclasses
import fnmatch
from collections.abc import Callable, Mapping, Sequence

from deepconv import Recipe
from deepconv.data import Dataset

Recipes = Recipe | Sequence[Recipe]
Data = str | Callable[[], Sequence[Dataset | None]]


@dataclasses.dataclass(frozen=True)
class Row:
    """One published figure, and how to measure it. Errors are in percent.

    Attributes:
        name: "table/row".
        published_error: The slide's test error, or the paper's where the slide has none.
        fast: Our recipe, for the same net and data treatment. A list makes a committee.
        paper: The published recipe, if there is one.
        reconstructed: What the publication leaves open, and how it was filled in.
        published_spread: The standard deviation over the publication's runs.
        published_train_error: Where it is given.
        second_look: What had been seen of the test set before the fast recipe was chosen.
        tuning: Overrides of the fast recipe, as `--set` takes them. The row trains with the one
            that does best on held-out training examples.
        data: The data set, if it is not the experiment's.
        train_size: Trains on only so many examples.
        pretrain: Trains the weights that each net starts from, on all the training images.
        teachers: The committee that each seed's net is distilled from. It trains first.
        test_pooling: The arguments of `Model.with_pooling`: a kind and a number of samples.
        top: Also reports the error of this many guesses.
        curve: Whether to score the test set after every epoch, for the convergence figure only.
        sweep: The row's series and position in its table's figure.
        figures: Names from `figures.OF_A_ROW`.
    """

    name: str
    published_error: float | None
    fast: Recipes
    paper: Recipes | None = None
    _: dataclasses.KW_ONLY
    reconstructed: str = ""
    published_spread: float | None = None
    published_train_error: float | None = None
    second_look: str = ""
    tuning: tuple[str, ...] = ()
    data: Data | None = None
    train_size: int | None = None
    pretrain: Recipe | None = None
    teachers: tuple[Recipe, ...] = ()
    test_pooling: tuple[str, int] | None = None
    top: int | None = None
    curve: bool = False
    sweep: tuple[str, float] | None = None
    figures: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.pretrain and self.teachers:
            raise ValueError(f"{self.name} may have pretrain or teachers, but not both")

    @property
    def table(self) -> str:
        return self.name.split("/")[0]

    def recipes(self, budget: str) -> tuple[Recipe, ...]:
        """One recipe for each net of the row; none if the budget has no recipe."""
        chosen = self.paper if budget == "paper" else self.fast
        return (chosen,) if isinstance(chosen, Recipe) else tuple(chosen or ())


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The tables of one data set.

    Attributes:
        name: Of its module in `experiments`, and of its folder in `runs`.
        title: The data set's name in reports.
        data: A name or a path for `deepconv.data.load`, or a function that returns the training
            set and the test set, or `Splits`.
        rows: Every row.
        headline: The rows that run by default, as `--rows` would name them.
        others: Published errors that are quoted but not run, by who or what reached them.
        sample: The row that `--sample` runs, if the experiment has that flag.
        label: The `source` of the data that the rows are meant for, if it is no published split.
    """

    name: str
    title: str
    data: Data
    rows: Sequence[Row]
    headline: str = "*"
    others: Mapping[str, float] = dataclasses.field(default_factory=dict)
    sample: Row | None = None
    label: str | None = None

    @property
    def tables(self) -> list[str]:
        """The names of the tables, in their order."""
        return list(dict.fromkeys(row.table for row in self.rows))

    def with_rows(self, rows: Sequence[Row]) -> "Experiment":
        """The experiment with more rows."""
        named = {row.name: row for row in self.rows}
        for row in rows:
            if named.setdefault(row.name, row) != row:
                raise ValueError(f"there is already a row {row.name}; give yours another name")
        return dataclasses.replace(self, rows=list(named.values()))

    def select(self, patterns: Sequence[str]) -> list[Row]:
        """The rows that match the globs, in their order. A table's name stands for its rows."""
        chosen: dict[str, Row] = {}
        for pattern in filter(None, map(str.strip, patterns)):
            matches = {
                row.name: row
                for row in self.rows
                if any(
                    fnmatch.fnmatch(name.lower(), pattern.lower()) for name in (row.name, row.table)
                )
            }
            if not matches:
                tables = ", ".join(f"{table}/*" for table in self.tables)
                raise ValueError(f"no row matches {pattern!r}. The tables are {tables}; see --list")
            chosen |= matches
        return list(chosen.values())
