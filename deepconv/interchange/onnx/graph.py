"""An ONNX graph that is being written."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Tensor(NamedTuple):
    """A value that depends on the input.

    ONNX convolves with channels first and JAX with channels last. Axes are moved only when an
    operator needs it, so a run of layers has no transposition.

    Attributes:
        name: Its name in the graph.
        order: For each of its axes in the graph, which axis of the JAX array that is.
    """

    name: str
    order: tuple[int, ...]


Value = Tensor | np.ndarray
"""An array is a constant. Along an axis that it is broadcast over, it has length 1."""


class Graph:
    """Collects operators and constants.

    Attributes:
        input: The images.
        batch: JAX's symbol for their number.
    """

    def __init__(self, images: Tensor, batch: Any) -> None:
        self.input, self.batch = images, batch
        self.nodes: list[onnx.NodeProto] = []
        self._constants: dict[object, onnx.TensorProto] = {}

    @property
    def constants(self) -> list[onnx.TensorProto]:
        """Those that an operator reads. onnxruntime warns of any other."""
        read = {name for node in self.nodes for name in node.input}
        return [constant for constant in self._constants.values() if constant.name in read]

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds an operator, and returns its result's name. Inputs are names or constants."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], result, **attributes))
        return result

    def name(self, result: str, name: str) -> None:
        """Gives a result a name that others refer to."""
        self.nodes.append(helper.make_node("Identity", [result], [name]))

    def arranged(self, value: Value, order: Sequence[int] | None = None) -> str:
        """The name of `value` with its axes in `order`, by default JAX's."""
        if not isinstance(value, Tensor):
            return self._constant(value.transpose(order) if order and value.ndim else value)
        order = tuple(range(len(value.order)) if order is None else order)
        if not value.order or order == value.order:
            return value.name
        return self.add("Transpose", value.name, perm=[value.order.index(axis) for axis in order])

    def expanded(self, name: str, shape: Sequence[Any]) -> str:
        """Broadcasts to a shape whose sizes are numbers, or multiples of the batch."""
        count = self.add("Shape", self.input.name, end=1)
        sizes = [
            [size] if isinstance(size, int) else self.add("Mul", count, [size // self.batch])
            for size in shape
        ]
        return self.add("Expand", name, self.add("Concat", *sizes, axis=0))

    def reshaped(self, name: str, shape: Sequence[Any]) -> str:
        """Reshapes to a shape in which at most one size depends on the batch."""
        sizes = [size if isinstance(size, int) else -1 for size in shape]
        return self.add("Reshape", name, np.array(sizes, np.int64))

    def _constant(self, value: Any) -> str:
        """Equal constants are stored once: every view of an image uses the same weights."""
        array = np.asarray(value, np.int64 if isinstance(value, list | tuple) else None, order="C")
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"constant{len(self._constants)}")
        return self._constants[key].name
