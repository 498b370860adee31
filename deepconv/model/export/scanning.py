"""`scan` as an ONNX graph, for images of any size.

The scanning net is translated for one size of tile. Operators around it cut the images into a
batch of such tiles, and join the results.
"""

import math

import jax
import numpy as np

from deepconv import image, nets
from deepconv.model import scanning
from deepconv.model.export import pools
from deepconv.model.export.graph import Graph
from deepconv.model.predictor import Predictor

_TILE = 256


class Tiling:
    """Tiles that suit every member of a predictor.

    Attributes:
        shape: Of one tile with its margins.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._members = predictor.members
        multiple = math.lcm(*(scanning.scanner_of(member).multiple for member in self._members))
        self._side = math.ceil(_TILE / multiple) * multiple
        self._margin = max(member.input_shape[0] for member in self._members) // 2
        self.shape = (*(self._side + 2 * self._margin,) * 2, predictor.input_shape[2])
        self._classes = len(predictor.classes)

    def probabilities(self, tiles: jax.Array) -> jax.Array:
        """What `scan` computes for a batch of raw tiles."""
        total = np.float32(0)
        for member in self._members:
            net = pools.made_plain(scanning.scanner_of(member).net)
            views = scanning.symmetries(member, None)
            for view in views:
                rows, columns = (
                    slice(self._margin - before, self._margin + self._side + after)
                    for before, after in scanning.margins(member, view)
                )
                seen = image.to_float(tiles[:, rows, columns], member.peak)
                scores, _ = nets.forward(net, member.variables, view.apply(seen), train=False)
                total += view.undo(jax.nn.softmax(scores)) / (len(views) * len(self._members))
        return jax.numpy.asarray(total)

    def cut(self, graph: Graph, images: str) -> str:
        """Adds the operators that make a batch of tiles of `images`, with mirrored borders."""
        add = graph.add
        sides, counts = self._grid(graph, images)
        cut = images
        for axis, side, count in zip((1, 3), sides, counts, strict=True):
            stop = add("Squeeze", add("Mul", count, [self._side]))
            starts = add("Unsqueeze", add("Range", np.int64(0), stop, np.int64(self._side)), [1])
            places = add("Abs", add("Add", starts, np.arange(self.shape[0]) - self._margin))
            last = add("Sub", side, [1])
            period = add("Max", add("Mul", last, [2]), [1])
            mirrored = add("Sub", last, add("Abs", add("Sub", add("Mod", places, period), last)))
            cut = add("Gather", cut, mirrored, axis=axis)
        return add("Reshape", add("Transpose", cut, perm=[0, 1, 3, 2, 4, 5]), [-1, *self.shape])

    def join(self, graph: Graph, results: str, images: str) -> str:
        """Adds the operators that put the tiles' `results` together, at the size of `images`."""
        add = graph.add
        sides, counts = self._grid(graph, images)
        grid = add("Concat", [-1], *counts, [self._side, self._side, self._classes], axis=0)
        lines = add("Transpose", add("Reshape", results, grid), perm=[0, 1, 3, 2, 4, 5])
        padded = [add("Mul", count, [self._side]) for count in counts]
        whole = add("Reshape", lines, add("Concat", [-1], *padded, [self._classes], axis=0))
        return add("Slice", whole, [0, 0], add("Concat", *sides, axis=0), [1, 2])

    def _grid(self, graph: Graph, images: str) -> tuple[list[str], list[str]]:
        """The images' height and width, and the number of tiles along each."""
        add = graph.add
        sides = [add("Shape", images, start=axis, end=axis + 1) for axis in (1, 2)]
        counts = [add("Div", add("Add", side, [self._side - 1]), [self._side]) for side in sides]
        return sides, counts
