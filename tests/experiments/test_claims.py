"""Verdicts, from records whose mistakes are laid out by hand."""

import types

import numpy as np
import pytest

import deepconv as dc
from deepconv.data import Dataset
from experiments.harness import Experiment, Row, collection, examples
from experiments.harness.claims import CLAIMS, Claim
from experiments.harness.evidence import Evidence

COUNT = 10_000
ROWS = Experiment("", "", "", [Row(name, None, dc.Recipe("2N")) for name in "abc"], "a")


def record(*mistakes, members=(), groups=None, kept=True):
    """Each seed errs on the first so many examples, as does each of the `members`."""
    wrong, member_wrong = (np.arange(COUNT) < np.c_[list(counts)] for counts in (mistakes, members))
    test = Dataset(np.zeros((COUNT, 1, 1, 1), np.uint8), np.zeros(COUNT, int), groups=groups)
    scores = [types.SimpleNamespace(by_example=(w, 1), member_wrong=member_wrong) for w in wrong]
    return {
        "test_errors": (100 * wrong.mean(1)).tolist(),
        "data": {"test_size": COUNT},
        "metrics": {"member_errors": [100 * member_wrong.mean(1)] * len(wrong)},
    } | ({"examples": examples.pack(scores, test)} if kept else {})


def verdict(ranking, experiment=ROWS, **measured):
    named = {name: each | {"row": name} for name, each in measured.items()}
    return Claim("", "", [ranking]).verdict(experiment, named)


@pytest.mark.parametrize("kept", [True, False])
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [(1500, 1900, "held"), (1500, 1560, "not settled"), (1900, 1500, "contradicted")],
)
def test_one_seed_a_side_settles_only_what_seeds_seldom_do(a, b, expected, kept):
    assert verdict("a < b", a=record(a, kept=kept), b=record(b)) == expected


def test_steady_seeds_settle_a_small_difference_only_if_it_is_paired():
    a, b = (1495, 1500, 1505), (1555, 1560, 1565)
    assert verdict("a < b", a=record(*a), b=record(*b)) == "held"
    assert verdict("a < b", a=record(*a, kept=False), b=record(*b)) == "not settled"
    elsewhere = record(*b)
    elsewhere["examples"]["test_hash"] = "another test set"
    assert verdict("a < b", a=record(*a), b=elsewhere) == "not settled"


def test_a_publications_spread_between_runs_is_allowed_for():
    rows = [Row(name, 2, dc.Recipe("2N"), published_spread=0.5) for name in "ab"]
    measured = {"a": record(200), "b": record(300)}
    assert verdict("a < b", **measured) == "held"
    assert verdict("a < b", Experiment("", "", "", rows, "a"), **measured) == "not settled"


def test_one_toy_settles_nothing():
    toys = (np.arange(COUNT) // 400)[::-1]
    a, b = (5, 10, 15), (305, 310, 315)
    assert verdict("a < b", a=record(*a), b=record(*b)) == "held"
    assert verdict("a < b", a=record(*a, groups=toys), b=record(*b, groups=toys)) == "not settled"


def test_a_ranking_holds_only_if_every_step_does():
    a, b = record(1000), record(2000)
    assert verdict("a < b < c", a=a, b=b, c=record(3000)) == "held"
    assert verdict("a < b < c", a=a, b=b, c=record(2010)) == "not settled"
    assert verdict("a < b < c", a=a, b=b) == "not settled"
    assert verdict("a < b < c", a=a, b=b, c=record(1500)) == "contradicted"


@pytest.mark.parametrize("kept", [True, False])
def test_a_committee_meets_its_mean_and_its_best_member(kept):
    committee = record(100, members=(400, 105, 395), kept=kept)
    errors = [Evidence.of_member(committee, which).error for which in ("mean", "best")]
    assert errors == pytest.approx([3, 1.05])
    assert verdict("a < mean member of a", a=committee) == "held"
    assert verdict("a < best member of a", a=committee) == "not settled"


@pytest.mark.parametrize("kept", [True, False])
def test_the_interval_of_like_seeds_is_the_binomial_one(kept):
    margin = 1.96 * np.sqrt(15 * 85 / COUNT)
    interval = Evidence.of(record(1500, 1500, kept=kept)).interval
    assert interval == pytest.approx((15 - margin, 15 + margin), abs=0.005)


def test_claims_name_real_rows_and_every_depth():
    everything = collection.every_experiment()
    named = {
        (claim.experiment, name.split()[-1])
        for claim in CLAIMS
        for pair in claim.pairs
        for name in pair
    }
    assert named <= {(name, row.name) for name, each in everything.items() for row in each.rows}
    assert {("mnist", row.name) for row in everything["mnist"].select(["depth"])} <= named
