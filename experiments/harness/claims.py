"""What the talks claim, as comparisons between rows."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

from experiments.harness.evidence import Evidence, cells
from experiments.harness.records import Record
from experiments.harness.rows import Experiment

HEADER = ("Claim", "Verdict", "Errors", "Difference", "95% interval", "p", "Seeds")


@dataclasses.dataclass(frozen=True)
class Claim:
    """A statement that holds if, in each of `rankings`, each row has less error than the next.

    A ranking reads "a < b < c". It may also name the "mean member of" or the "best member of" a
    committee's row.
    """

    statement: str
    experiment: str
    rankings: Sequence[str]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each row that should be better, with the one that should be worse."""
        return [pair for each in self.rankings for pair in itertools.pairwise(each.split(" < "))]

    def is_measured(self, measured: Mapping[str, Record]) -> bool:
        """Whether both rows of any pair are."""
        return any(all(_row_name(name) in measured for name in pair) for pair in self.pairs)

    def verdict(self, experiment: Experiment, measured: Mapping[str, Record]) -> str:
        """Held if every pair's interval is below 0, and contradicted if any is above."""
        sides = [[_evidence(name, experiment, measured) for name in pair] for pair in self.pairs]
        intervals = [a.compare(b).interval for a, b in sides if a and b]
        if any(low > 0 for low, _ in intervals):
            return "contradicted"
        if len(intervals) == len(sides) and all(high < 0 for _, high in intervals):
            return "held"
        return "not settled"

    def lines(
        self, experiment: Experiment, measured: Mapping[str, Record]
    ) -> Iterator[tuple[str, ...]]:
        """The cells of each pair under `HEADER`. The first has the statement and the verdict."""
        opening = self.statement, self.verdict(experiment, measured)
        for better, worse in self.pairs:
            a, b = (_evidence(name, experiment, measured) for name in (better, worse))
            errors = f"{_quoted(better, a)} against {_quoted(worse, b)}"
            if a and b:
                pairing = "paired" if a.pairs_with(b) else "unpaired"
                seeds = f"{len(a.errors)} and {len(b.errors)}, {pairing}"
                yield *opening, errors, *cells(a.compare(b)), seeds
            else:
                yield *opening, errors, "", "", "", ""
            opening = "", ""


def _row_name(name: str) -> str:
    return name.rpartition(" member of ")[2]


def _evidence(name: str, experiment: Experiment, measured: Mapping[str, Record]) -> Evidence | None:
    if not (record := measured.get(_row_name(name))):
        return None
    if name != record["row"]:
        return Evidence.of_member(record, name.split()[0])
    (row,) = experiment.select([name])
    return Evidence.of(record, row.published_spread)


def _quoted(name: str, evidence: Evidence | None) -> str:
    short = name.partition(" of ")[0] if " of " in name else f"`{name}`"
    return f"{short} {evidence.error:.2f}" if evidence else f"{short} (not run)"


_POOLING = ["pooling/stochastic < pooling/max", "pooling/stochastic < pooling/average"]
CLAIMS = [
    Claim("Stochastic pooling beats max and average pooling", "cifar10", _POOLING),
    Claim("Stochastic pooling beats max and average pooling", "mnist", _POOLING),
    Claim(
        "At test time, weighting by probability beats one draw, max and average",
        "cifar10",
        [
            f"train-test/stochastic-weighted < train-test/stochastic-{other}"
            for other in ("stochastic", "max", "average")
        ],
    ),
    Claim(
        "The gain comes from drawing in training, not from weighting",
        "cifar10",
        ["train-test/stochastic-weighted < train-test/weighted-weighted"],
    ),
    Claim(
        "3x3 is the best window for stochastic pooling",
        "cifar10",
        [f"pool-size/stochastic-3 < pool-size/stochastic-{side}" for side in (2, 4, 5)],
    ),
    Claim(
        "Deeper nets make fewer errors",
        "mnist",
        [
            "depth/20M-40M-60M-80M-100M-120M-150N < depth/20M-60M-100M-150N < depth/20M-60M-150N"
            " < depth/20M-60M"
        ],
    ),
    Claim("Distorting the training set helps", "cifar10", ["maps/100M-translated < maps/100M"]),
    Claim(
        "Distorting the training set helps",
        "norb",
        ["preprocessing/translated < preprocessing/none"],
    ),
    Claim("More maps help, up to 300", "cifar10", ["maps/300M-translated < maps/100M-translated"]),
    Claim(
        "Mexican-hat maps help",
        "norb",
        [
            "preprocessing/hat < preprocessing/none",
            "preprocessing/translated-hat < preprocessing/translated",
        ],
    ),
    Claim(
        "Fixed filters do not help",
        "cifar10",
        [f"maps/100M-translated < maps/100M-translated-{kind}" for kind in ("edge", "hat")],
    ),
    *(
        Claim(statement, name, [f"pretraining/{size}-pretrained < pretraining/{size}-random"])
        for name in ("mnist", "cifar10")
        for size, statement in {
            "1k": "Pre-training helps with 1,000 labels",
            "50k": "Pre-training helps with 50,000 labels too (the talk expects a tie)",
        }.items()
    ),
    Claim(
        "Dropout and DropConnect beat no regulariser",
        "mnist",
        [f"dropconnect/relu-{kind} < dropconnect/relu-none" for kind in ("dropout", "dropconnect")],
    ),
    Claim(
        "DropConnect beats Dropout",
        "mnist",
        ["dropconnect/relu-dropconnect < dropconnect/relu-dropout"],
    ),
    Claim(
        "Dropping hurts in convolutional layers",
        "cifar10",
        ["where-to-drop/nowhere < where-to-drop/convolutions"],
    ),
    Claim(
        "Dropping hurts in convolutional layers, where the dense layer drops too",
        "cifar10",
        ["where-to-drop/dense < where-to-drop/everywhere"],
    ),
    Claim("A search needs a negative class", "objects", ["negatives/partial < negatives/none"]),
    *(
        Claim(
            f"A committee of {size} beats its {which} member",
            name,
            [f"committee/{size} < {which} member of committee/{size}"],
        )
        for name, size in [
            ("cifar10", 8),
            ("mnist", 7),
            ("mnist", 35),
            ("traffic_signs", 5),
            ("traffic_signs", 25),
            ("norb", 5),
        ]
        for which in ("mean", "best")
    ),
]
