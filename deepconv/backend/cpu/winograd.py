"""Winograd's minimal filtering: m outputs of a k-tap filter from m + k - 1 products.

With the matrices of `transforms`, `y = outputs @ ((weights @ w) * (inputs @ x))`. They evaluate
polynomials at m + k - 1 points and interpolate their product (Lavin and Gray, 2016, "Fast
algorithms for convolutional neural networks").
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from deepconv.backend.cpu.codegen.tracing import Index, loop, target
from deepconv.backend.cpu.codegen.vectors import Pointer, Vector, full

MOST_POINTS = 10


class Transforms(NamedTuple):
    """(points, points), (points, taps) and (outputs, points)."""

    inputs: np.ndarray
    weights: np.ndarray
    outputs: np.ndarray


@functools.cache
def transforms(outputs: int, taps: int) -> Transforms:
    """The matrices for one axis.

    The points are tangents of equal angles, which keeps rounding errors several times smaller than
    the usual 0, ±1, ±2 do. They come in pairs of opposite sign, which share half their arithmetic.
    """
    count = outputs + taps - 1
    tangents = np.tan(np.pi * np.arange(1, (count + 1) // 2) / count).round(12)
    points = [0.0, *(sign * tangent for tangent in tangents for sign in (1, -1))]

    def powers(terms: int) -> np.ndarray:
        at_infinity = np.eye(terms)[terms - 1 :][: 1 - count % 2]
        return np.vstack([np.vander(points, terms, increasing=True), at_infinity])

    inputs = np.linalg.inv(powers(count)).T
    inputs[abs(inputs) < 1e-11] = 0
    # A row that ends in 1 saves a multiplication, and the weights are transformed least often.
    scale = np.array([[row[row != 0][-1]] for row in inputs])
    return Transforms((inputs / scale).round(10), powers(taps) * scale, powers(outputs).T)


@functools.cache
def error_growth(outputs: int, taps: int) -> float:
    """How much larger the rounding error of random data is than in the direct sum."""
    inputs, weights, back = transforms(outputs, taps)
    squares = (inputs**2).sum(1) * (weights**2).sum(1) * (back**2).sum(0)
    return float(np.sqrt(squares.sum() / (outputs * taps)))


class Grid(NamedTuple):
    """A tile of vectors in memory. With `lanes`, the rest of a vector is left out."""

    corner: Pointer
    down: int
    across: int
    lanes: Index | None = None

    def place(self, row: Index, column: Index) -> Pointer:
        # The constant part comes last, where it costs no instruction.
        terms = sorted([row * self.down, column * self.across], key=lambda t: isinstance(t, int))
        return self.corner + terms[0] + terms[1]

    def load(self, row: Index, column: Index) -> Vector:
        return self.place(row, column).load().first(self.lanes)

    def store(self, row: Index, column: Index, value: Vector) -> None:
        self.place(row, column).store(value, self.lanes)

    def add(self, row: Index, column: Index, value: Vector) -> None:
        place = self.place(row, column)
        place.store(place.load() + value.first(self.lanes))


def transform(
    down: np.ndarray,
    across: np.ndarray,
    read: Callable[[Any, Any], Vector],
    write: Callable[[Any, Any, Vector], None],
    between: Pointer,
) -> None:
    """Writes `down @ tile @ across.T`, where each entry of the tile is a vector of channels."""
    (rows, height), (columns, width), lanes = down.shape, across.shape, target().lanes
    if across.shape == (1, 1):
        for row, value in enumerate(combine(down, [read(r, 0) for r in range(height)])):
            write(row, 0, value)
        return
    for column in loop(width):
        for row, value in enumerate(combine(down, [read(r, column) for r in range(height)])):
            (between + column * lanes)[row * width * lanes] = value
    for row in loop(rows):
        values = [(between + row * (width * lanes))[c * lanes] for c in range(width)]
        for column, value in zip(range(columns), combine(across, values), strict=True):
            write(row, column, value)


def combine(matrix: np.ndarray, values: Sequence[Vector]) -> list[Vector]:
    """`matrix @ values`. Neighbouring rows or columns that differ only in signs share sums."""
    matrix, values = matrix.copy(), list(values)
    for j in range(1, matrix.shape[1] - 1, 2):
        if _mirrored(first := matrix[:, j].copy(), second := matrix[:, j + 1].copy()):
            values[j], values[j + 1] = values[j] + values[j + 1], values[j] - values[j + 1]
            matrix[:, j], matrix[:, j + 1] = _halves(first, second)
    results: list[Vector] = []
    while len(results) < len(matrix):
        row, *following = matrix[len(results) :]
        if following and _mirrored(row, following[0]):
            even, odd = sorted(_halves(row, following[0]), key=lambda half: 1 not in half)
            flipped = np.allclose(odd - even, following[0])
            scale = odd[odd != 0][-1]
            shared, rest = _dot(even, values), _dot(odd / scale, values)
            results.append(_plus(shared, rest, scale))
            results.append(
                _plus(shared * -1, rest, scale) if flipped else _plus(shared, rest, -scale)
            )
        else:
            results.append(_dot(row, values))
    return results


def _mirrored(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(abs(a), abs(b)) and all(half.any() for half in _halves(a, b))


def _halves(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of two rows that differ only in signs, where they agree and where they do not."""
    return np.where(a * b > 0, a, 0), np.where(a * b < 0, a, 0)


def _dot(row: np.ndarray, values: Sequence[Vector]) -> Vector:
    terms = sorted(
        (pair for pair in zip(row, values, strict=True) if pair[0]), key=lambda p: p[0] != 1
    )
    if not terms:
        return full(0)
    (factor, total), *others = terms
    total = total if factor == 1 else total * factor
    for factor, value in others:
        total = _plus(total, value, factor)
    return total


def _plus(total: Vector, value: Vector, factor: float) -> Vector:
    if abs(factor) == 1:
        return total + value if factor > 0 else total - value
    return total.plus_product(value, factor)
