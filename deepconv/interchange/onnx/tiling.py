"""ONNX operators that cut images of any size into a batch of tiles, and join the results."""

import dataclasses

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
    """

    size: int
    margin: int
    channels: int
    classes: int

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one tile with its margins."""
        return self.size + 2 * self.margin, self.size + 2 * self.margin, self.channels

    def cut(self, graph: Graph, images: str) -> str:
        """Adds the operators that make a batch of tiles of `images`, with mirrored borders."""
        add = graph.add
        lengths, counts = self._grid(graph, images)
        cut = images
        for axis, length, count in zip((1, 3), lengths, counts, strict=True):
            stop = add("Squeeze", add("Mul", count, [self.size]))
            starts = add("Unsqueeze", add("Range", np.int64(0), stop, np.int64(self.size)), [1])
            places = add("Abs", add("Add", starts, np.arange(self.shape[0]) - self.margin))
            last = add("Sub", length, [1])
            period = add("Max", add("Mul", last, [2]), [1])
            mirrored = add("Sub", last, add("Abs", add("Sub", add("Mod", places, period), last)))
            cut = add("Gather", cut, mirrored, axis=axis)
        return add("Reshape", add("Transpose", cut, perm=[0, 1, 3, 2, 4, 5]), [-1, *self.shape])

    def join(self, graph: Graph, results: str, images: str) -> str:
        """Adds the operators that put the tiles' `results` together, at the size of `images`."""
        add = graph.add
        lengths, counts = self._grid(graph, images)
        grid = add("Concat", [-1], *counts, [self.size, self.size, self.classes], axis=0)
        lines = add("Transpose", add("Reshape", results, grid), perm=[0, 1, 3, 2, 4, 5])
        padded = [add("Mul", count, [self.size]) for count in counts]
        whole = add("Reshape", lines, add("Concat", [-1], *padded, [self.classes], axis=0))
        return add("Slice", whole, [0, 0], add("Concat", *lengths, axis=0), [1, 2])

    def _grid(self, graph: Graph, images: str) -> tuple[list[str], list[str]]:
        """The images' height and width, and the number of tiles along each."""
        add = graph.add
        lengths = [add("Shape", images, start=axis, end=axis + 1) for axis in (1, 2)]
        counts = [
            add("Div", add("Add", length, [self.size - 1]), [self.size]) for length in lengths
        ]
        return lengths, counts
