"""ONNX operators that cut images of any size into a batch of tiles, and join the results."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from deepconv.interchange.onnx.graph import Graph


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Square tiles, each of which gives the results for `size` x `size` pixels.

    Attributes:
        size: The height and width of that area.
        margin: The pixels around it that the tile holds too.
        channels: Of the images.
        classes: The results for each pixel.
        mirrors: Whether the image is mirrored beyond its edge. If not, that edge is repeated.
        taps: Filters of three weights for the joined results, along axis 0 (down) or 1 (across).
    """

    size: int
    margin: int
    channels: int
    classes: int
    mirrors: bool = True
    taps: Mapping[int, np.ndarray] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one tile with its margins."""
        return self.size + 2 * self.margin, self.size + 2 * self.margin, self.channels

    def cut(self, graph: Graph, images: str) -> str:
        """Adds the operators that make a batch of tiles of `images`."""
        add = graph.add
        lengths, counts = self._grid(graph, images)
        cut = images
        for axis, length, count in zip((1, 3), lengths, counts, strict=True):
            stop = add("Squeeze", add("Mul", count, [self.size]))
            starts = add("Unsqueeze", add("Range", np.int64(0), stop, np.int64(self.size)), [1])
            places = add("Add", starts, np.arange(self.shape[0]) - self.margin)
            last = add("Sub", length, [1])
            if self.mirrors:
                folded = add("Mod", add("Abs", places), add("Max", add("Mul", last, [2]), [1]))
                shown = add("Sub", last, add("Abs", add("Sub", folded, last)))
            else:
                shown = add("Min", add("Max", places, [0]), last)
            cut = add("Gather", cut, shown, axis=axis)
        return add("Reshape", add("Transpose", cut, perm=[0, 1, 3, 2, 4, 5]), [-1, *self.shape])

    def join(self, graph: Graph, results: str, images: str) -> str:
        """Adds the operators that put the tiles' `results` together, at the size of `images`."""
        add = graph.add
        lengths, counts = self._grid(graph, images)
        grid = add("Concat", [-1], *counts, [self.size, self.size, self.classes], axis=0)
        lines = add("Transpose", add("Reshape", results, grid), perm=[0, 1, 3, 2, 4, 5])
        padded = [add("Mul", count, [self.size]) for count in counts]
        whole = add("Reshape", lines, add("Concat", [-1], *padded, [self.classes], axis=0))
        joined = add("Slice", whole, [0, 0], add("Concat", *lengths, axis=0), [1, 2])
        for axis, weights in self.taps.items():
            wider = add("Pad", joined, [int(n == axis + 1) for n in range(4)] * 2, mode="edge")
            parts = [
                add("Mul", add("Slice", wider, [n], add("Add", lengths[axis], [n]), [axis + 1]), w)
                for n, w in enumerate(weights)
            ]
            joined = add("Sum", *parts)
        return joined

    def _grid(self, graph: Graph, images: str) -> tuple[list[str], list[str]]:
        """The images' height and width, and the number of tiles along each."""
        add = graph.add
        lengths = [add("Shape", images, start=axis, end=axis + 1) for axis in (1, 2)]
        counts = [
            add("Div", add("Add", length, [self.size - 1]), [self.size]) for length in lengths
        ]
        return lengths, counts
