"""What a kernel does to a band before its epilogue, in stages that threads can share."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from deepconv.backend.cpu.codegen.runtime import Team
from deepconv.backend.cpu.codegen.tracing import Index, Test, loop, target
from deepconv.backend.cpu.codegen.vectors import Pointer, remaining
from deepconv.backend.cpu.shapes import Problem, Schedule, row_pitch
from deepconv.backend.cpu.staging import Stage

Loop = Callable[[int], Iterator[Any]]
"""`tracing.loop`, or `Team.share`."""


class Plane(NamedTuple):
    """A band of float32 pixels in working memory: (rows, columns, pitch)."""

    values: Pointer
    rows: int
    columns: int
    pitch: int

    def row(self, number: Index) -> Pointer:
        return self.values + number * (self.columns * self.pitch)


class Core:
    """Base class, and the core of a kernel with no convolution: its staged input is its plane.

    Bands go through in groups, and a slot is a band's place in its group.
    """

    def __init__(self, team: Team, problem: Problem, schedule: Schedule) -> None:
        pitch = row_pitch(problem.input[3], problem.processor.lanes)
        self.stage = Stage(team.private, problem, schedule.bands, (schedule.bands.rows, 0), pitch)

    def plane(self, slot: Index) -> Plane:
        """Where the output of a band lies, or its gradient."""
        return Plane(self.stage.values, self.stage.rows, self.stage.columns, self.stage.pitch)

    def gather(self, slot: Index, images: Pointer, image: Index, band: Index) -> None:
        """Takes what the products need from a band of the input."""
        self.stage.load(images, image, band)

    def multiply(self, each: Loop, kernel: Pointer, bands: Index) -> None:
        """Convolves the first `bands` of the group."""

    def scatter(self, slot: Index) -> None:
        """Brings the products to the plane."""

    def gather_gradient(self, slot: Index) -> None:
        """The transpose of `scatter`."""

    def multiply_gradient(
        self, each: Loop, kernel: Pointer, bands: Index, part: Index, add: Test
    ) -> None:
        """Finds the wanted gradients. The kernel's is summed for each part, anew unless `add`."""

    def scatter_gradient(self, slot: Index, gradient: Pointer, image: Index, band: Index) -> None:
        """The transpose of `gather`."""
        self.stage.unload(gradient, image, band)

    def finish(self, result: Pointer) -> None:
        """Writes the kernel's gradient."""


def add_up(result: Pointer, rows: Pointer, length: int, count: int, pitch: int) -> None:
    """Writes the sum of `count` rows, always in the same order."""
    for at in loop(length, target().lanes):
        for row in loop(count, start=1):
            rows[at] = rows[at] + rows[row * pitch + at]
        (result + at).store(rows[at], remaining(length, at))
