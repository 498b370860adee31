"""Steps that treat each pixel by itself, traced over a row that lies in the cache."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from deepconv.backend.cpu.codegen import elementwise
from deepconv.backend.cpu.codegen.runtime import Memory
from deepconv.backend.cpu.codegen.tracing import Variable, loop, side_by_side, target
from deepconv.backend.cpu.codegen.vectors import Pointer, Vector, full, remaining, round_up, shuffle
from deepconv.backend.steps import ChannelChoice, ChannelMoments, ChannelWindow, Elementwise, Step

_SIDE_BY_SIDE = 4


@dataclasses.dataclass(frozen=True)
class Sums(Step):
    """Passes values on, and adds them and their squares to its two parameters."""

    idempotent = True


@dataclasses.dataclass
class Row:
    """One step on `pixels` pixels of `channels` values, which lie `pitch` apart.

    The lanes after the last channel may hold anything.

    Attributes:
        parameters: An array of `channels` values for each of the step's.
        gradients: Where the gradient of each is added, in whole vectors; None if it is not wanted.
    """

    step: Any
    pixels: int
    channels: int
    pitch: int
    memory: Memory
    parameters: Sequence[Pointer] = ()
    gradients: Sequence[Pointer | None] = ()

    def forward(self, x: Pointer, y: Pointer) -> None:
        """`y` may be `x`."""
        raise NotImplementedError

    def backward(self, x: Pointer, g: Pointer) -> None:
        """Turns the output's gradient `g` into the input's."""
        raise NotImplementedError

    def _vectors(self, channels: int | None = None) -> Iterator[Any]:
        return loop(channels or self.channels, target().lanes)

    def _places(self, first: Any = 0) -> Iterator[Any]:
        return (first + pixel * self.pitch for pixel in loop(self.pixels))

    def _parameters(self, at: Any) -> list[Vector]:
        return [(array + at).load(remaining(self.channels, at)) for array in self.parameters]


class _ElementwiseRow(Row):
    def forward(self, x: Pointer, y: Pointer) -> None:
        for at in self._vectors():
            parameters = self._parameters(at)
            for place in self._places(at):
                y[place] = elementwise.evaluate(self.step.function, x[place], *parameters)

    def backward(self, x: Pointer, g: Pointer) -> None:
        for at in self._vectors():
            parameters = self._parameters(at)
            totals = [Variable(full(0)) for _ in parameters]
            for place in self._places(at):
                before = g[place]
                after, *terms = elementwise.pull_back(
                    self.step.function, before, x[place], *parameters
                )
                if after is not before:
                    g[place] = after
                for total, term in zip(totals, terms, strict=True):
                    total.value += term
            for total, sums in zip(totals, self.gradients, strict=True):
                if sums is not None:
                    sums[at] = sums[at] + total.value


class _LengthyRow(Row):
    """Each instruction of one vector waits for the last, so those of several are interleaved."""

    def forward(self, x: Pointer, y: Pointer) -> None:
        for at in self._runs():
            y[at] = elementwise.evaluate(self.step.function, x[at])

    def backward(self, x: Pointer, g: Pointer) -> None:
        for at in self._runs():
            (g[at],) = elementwise.pull_back(self.step.function, g[at], x[at])

    def _runs(self) -> Iterator[Any]:
        """A loop over the whole row, with the room between its pixels."""
        length = (self.pixels - 1) * self.pitch + round_up(self.channels, target().lanes)
        whole = length - length % (_SIDE_BY_SIDE * target().lanes)
        with side_by_side(_SIDE_BY_SIDE):
            yield from loop(whole, target().lanes)
        yield from loop(length, target().lanes, start=whole)


class _SumsRow(Row):
    def forward(self, x: Pointer, y: Pointer) -> None:
        for at in self._vectors():
            values, squares = Variable(full(0)), Variable(full(0))
            for place in self._places(at):
                value = x[place]
                values.value, squares.value = values.value + value, squares.value + value * value
            for array, total in zip(self.parameters, (values, squares), strict=True):
                array[at] = array[at] + total.value.first(remaining(self.channels, at))

    def backward(self, x: Pointer, g: Pointer) -> None:
        for at in self._vectors():
            of_values, of_squares = self._parameters(at)
            for place in self._places(at):
                g[place] = (g[place] + of_values).plus_product(x[place], of_squares * 2)


class _ChoiceRow(Row):
    def forward(self, x: Pointer, y: Pointer) -> None:
        for place, _, starts in self._pieces():
            y[place] = elementwise.evaluate(self.step.function, [x[start] for start in starts])

    def backward(self, x: Pointer, g: Pointer) -> None:
        for place, count, starts in self._pieces():
            (pieces,) = elementwise.pull_back(self.step.function, g[place], [x[s] for s in starts])
            for start, piece in zip(starts, pieces, strict=True):
                (g + start).store(piece, count)

    def _pieces(self) -> Iterator[tuple[Any, Any, list[Any]]]:
        units = self.channels // self.step.pieces
        for first in self._places():
            for at in self._vectors(units):
                starts = [first + at + piece * units for piece in range(self.step.pieces)]
                yield first + at, remaining(units, at), starts


class _MomentsRow(Row):
    def forward(self, x: Pointer, y: Pointer) -> None:
        means, variances = self._moments(x)
        for own, first in self._pixels():
            mean, factor = means[own], elementwise.evaluate(self.step.factor, variances[own])
            for at in self._vectors():
                y[first + at] = (x[first + at] - mean) * factor

    def backward(self, x: Pointer, g: Pointer) -> None:
        means, variances = self._moments(x)
        alongs = self._means(lambda own, at: g[at] * (x[at] - means[own]))
        shifts = self._means(lambda _, at: g[at])
        for own, first in self._pixels():
            mean, variance, shift = means[own], variances[own], shifts[own]
            factor = elementwise.evaluate(self.step.factor, variance)
            (pull,) = elementwise.pull_back(self.step.factor, alongs[own] * 2, variance)
            for at in self._vectors():
                place = first + at
                g[place] = ((g[place] - shift) * factor).plus_product(x[place] - mean, pull)

    def _moments(self, x: Pointer) -> tuple[Pointer, Pointer]:
        means = self._means(lambda _, at: x[at])
        return means, self._means(lambda own, at: (x[at] - means[own]) * (x[at] - means[own]))

    def _pixels(self) -> Iterator[tuple[Any, Any]]:
        """A loop over a pixel's place among the means, and in the row."""
        return ((pixel * target().lanes, pixel * self.pitch) for pixel in loop(self.pixels))

    def _means(self, term: Callable[[Any, Any], Vector]) -> Pointer:
        """A vector for each pixel. In a loop of their own, the pixels' sums overlap in time."""
        means = self.memory.take(self.pixels, target().lanes)
        for own, first in self._pixels():
            total = Variable(full(0))
            for at in self._vectors():
                total.value += term(own, first + at).first(remaining(self.channels, at))
            means[own] = total.value.summed() / self.channels
        return means


class _WindowRow(Row):
    """Sums over channels read a copy of the row, with zeros between its pixels."""

    def forward(self, x: Pointer, y: Pointer) -> None:
        squares = self._squares(x)
        for place, own, _ in self._each():
            sums = _window_sums(squares + own, self.step.before, self.step.after)
            y[place] = elementwise.evaluate(self.step.function, x[place], sums)

    def backward(self, x: Pointer, g: Pointer) -> None:
        squares, pulls = self._squares(x), self._spaced_row()
        for place, own, count in self._each():
            sums = _window_sums(squares + own, self.step.before, self.step.after)
            g[place], pull = elementwise.pull_back(self.step.function, g[place], x[place], sums)
            pulls[own] = pull.first(count)
        for place, own, _ in self._each():
            sums = _window_sums(pulls + own, self.step.after, self.step.before)
            g[place] = g[place].plus_product(x[place] + x[place], sums)

    @functools.cached_property
    def _spacing(self) -> tuple[int, int]:
        """The zeros before each pixel, and the distance between pixels."""
        gap = round_up(max(self.step.before, self.step.after), target().lanes)
        return gap, gap + round_up(self.channels, target().lanes)

    def _spaced_row(self) -> Pointer:
        gap, pitch = self._spacing
        row = self.memory.take(self.pixels * pitch + gap)
        for pixel in loop(self.pixels + 1):
            for at in range(0, gap, target().lanes):
                row[pixel * pitch + at] = full(0)
        return row + gap

    def _squares(self, x: Pointer) -> Pointer:
        squares = self._spaced_row()
        for place, own, count in self._each():
            value = x[place].first(count)
            squares[own] = value * value
        return squares

    def _each(self) -> Iterator[tuple[Any, Any, Any]]:
        for pixel in loop(self.pixels):
            for at in self._vectors():
                count = remaining(self.channels, at)
                yield pixel * self.pitch + at, pixel * self._spacing[1] + at, count


def _window_sums(x: Pointer, before: int, after: int) -> Vector:
    lanes = target().lanes
    near = functools.cache(lambda number: x[number * lanes])

    def shifted(by: int) -> Vector:
        number, lane = divmod(by, lanes)
        if not lane:
            return near(number)
        return shuffle(near(number), near(number + 1), range(lane, lane + lanes))

    terms = [shifted(by) for by in range(-before, after + 1)]
    while len(terms) > 1:  # a tree of sums waits less than a chain
        terms = [functools.reduce(operator.add, terms[i : i + 2]) for i in range(0, len(terms), 2)]
    return terms[0]


_ROWS = {
    Elementwise: _ElementwiseRow,
    Sums: _SumsRow,
    ChannelChoice: _ChoiceRow,
    ChannelMoments: _MomentsRow,
    ChannelWindow: _WindowRow,
}


def row_for(step: Step, *arguments: Any) -> Row:
    if isinstance(step, Elementwise) and step.lengthy:
        return _LengthyRow(step, *arguments)
    return next(row for kind, row in _ROWS.items() if isinstance(step, kind))(step, *arguments)
