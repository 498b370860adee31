"""The points of a sweep's grid."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from deepconv import overrides
from experiments.harness.request import Request
from experiments.harness.rows import Row

Point = tuple[str, ...]
"""One override for each swept setting that a row has."""


def points(rows: Sequence[Row], request: Request) -> list[tuple[Row, Point]]:
    """Each row at each point of the grid. A row without a swept setting runs once, as it is."""
    axes = [_axis(sweep) for sweep in request.sweep]
    found = [(row, point) for row in rows for point in dict.fromkeys(_points(row, axes, request))]
    used = {override for _, point in found for override in point}
    for first, *_ in axes:
        if first not in used:  # no row has it, so this raises an error that lists what one has
            at(request, (first,)).recipe(rows[0].recipes(request.budget)[0])
    return found


def at(request: Request, point: Point) -> Request:
    """The request of one point: the trial that `--set` would make of it."""
    return dataclasses.replace(request, set=[*request.set, *point], sweep=())


def _axis(sweep: str) -> list[str]:
    name, _, text = sweep.partition("=")
    if not (values := overrides.split(text)):
        raise ValueError(f"--sweep={sweep} needs values, as in --sweep=optimizer.rate=0.01,0.02")
    return [f"{name.strip()}={value}" for value in values]


def _points(row: Row, axes: list[list[str]], request: Request) -> Iterator[Point]:
    for combination in itertools.product(*axes):
        point: Point = ()
        for override in combination:
            if _applies(override, row, at(request, point)):
                point += (override,)
        yield point


def _applies(override: str, row: Row, request: Request) -> bool:
    for recipe in map(request.recipe, row.recipes(request.budget)):
        try:
            overrides.apply(recipe, override)
        except overrides.NoSuchSetting:
            continue
        return True
    return False
