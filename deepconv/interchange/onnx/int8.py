"""Static quantisation of an ONNX file to 8-bit integers, by onnxruntime's own tools."""

import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

try:
    import onnxruntime
    from onnxruntime import quantization
except ModuleNotFoundError:
    raise ModuleNotFoundError('int8 needs onnxruntime: pip install "deepconv[int8]"') from None

_WEIGHTED = ("Conv", "Gemm", "MatMul")
_FEW_CHANNELS = 8
_MOST_LEFT_IN_FLOAT = 0.04
"""The share of the weights that may stay in float32, for a file under 30% of the size."""
_SETTINGS: dict[str, Any] = {
    # Normalisations, GELU and sums stay in float32.
    "op_types_to_quantize": [*_WEIGHTED, "Relu", "MaxPool"],
    "activation_type": quantization.QuantType.QUInt8,
    "per_channel": True,
    # With all 8 bits of the weights, sums overflow on x86 processors that lack VNNI.
    "reduce_range": True,
    # The mean of the batches' ranges, so that one extreme image does not coarsen all the others.
    "extra_options": {"CalibMovingAverage": True},
}


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterator[np.ndarray]) -> None:
        self._inputs = ({"images": batch} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def quantized(content: bytes, batches: Iterator[np.ndarray]) -> bytes:
    """The file with 8-bit weights and activations, whose ranges are those of `batches`."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(content)
        # Folds each batch normalisation into its convolution.
        quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
        document = onnx.load(path)
        _flatten_biases(document.graph)
        left_out = _sensitive(document.graph)
        _equalize_branches(document.graph, left_out)
        onnx.save(document, path)
        quantization.quantize_static(
            path, path, _Reader(batches), nodes_to_exclude=left_out, **_SETTINGS
        )
        document = onnx.load(path)
    _share_constants(document.graph)
    del document.graph.value_info[:]
    return document.SerializeToString()


def runner(content: bytes) -> Callable[[np.ndarray], np.ndarray]:
    """The file's probabilities for a batch of images, on the CPU."""
    options = onnxruntime.SessionOptions()
    # Or its idle threads would keep the cores from whatever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})[0]


def _sensitive(graph: onnx.GraphProto) -> list[str]:
    """Dense layers, and convolutions of few channels such as the first and the depthwise ones.

    They lose most by quantisation, and stay in float32 as far as their size allows.
    """
    shapes = {constant.name: constant.dims for constant in graph.initializer}
    nodes = [node for node in graph.node if node.op_type in _WEIGHTED and node.input[1] in shapes]
    sizes = {node.name: math.prod(shapes[node.input[1]]) for node in nodes}
    room, chosen = _MOST_LEFT_IN_FLOAT * sum(sizes.values()), []
    for node in sorted(nodes, key=lambda node: sizes[node.name]):
        if node.op_type != "Conv" or shapes[node.input[1]][1] < _FEW_CHANNELS:
            room -= sizes[node.name]
            chosen += [node.name] * (room >= 0)
    return chosen


def _equalize_branches(graph: onnx.GraphProto, left_out: list[str]) -> None:
    """Gives the filters that end a residual branch one length, and rescales them in float32.

    All of an output's channels share 256 levels, and a few of a ConvNeXt's dwarf the others.
    """
    constants = {constant.name: constant for constant in graph.initializer}
    rectified = {node.input[0] for node in graph.node if node.op_type == "Relu"}
    # A ResNet's sum, which a ReLU follows, can be done in integers, and gains nothing from this.
    sums = [n for n in graph.node if n.op_type == "Add" and n.output[0] not in rectified]
    summed = {name for node in sums for name in node.input}
    for at, node in reversed([*enumerate(graph.node)]):
        is_quantized = node.op_type == "Conv" and node.name not in left_out
        own = [constants.get(name) for name in node.input[1:]]
        if not (is_quantized and node.output[0] in summed and all(own)):
            continue
        arrays = [*map(onnx.numpy_helper.to_array, filter(None, own))]
        lengths = np.linalg.norm(np.hstack([a.reshape(len(a), -1) for a in arrays]), axis=1)
        lengths = np.where(lengths > 0, lengths, 1)
        result = node.output[0]
        # Test-time views may share the old constants.
        node.input[1:] = [f"{result}/{name}" for name in node.input[1:]]
        made = {n: (a.T / lengths).T for n, a in zip(node.input[1:], arrays, strict=True)}
        made[factor := f"{result}/lengths"] = lengths.reshape(-1, *[1] * (arrays[0].ndim - 2))
        graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in made.items())
        node.output[0] = f"{result}/equalized"
        graph.node.insert(at + 1, onnx.helper.make_node("Mul", [node.output[0], factor], [result]))
    used = {name for node in graph.node for name in node.input}
    for name in constants.keys() - used:
        graph.initializer.remove(constants[name])


def _flatten_biases(graph: onnx.GraphProto) -> None:
    """The quantiser fails on a dense layer's bias of the shape (1, units)."""
    biases = {name for node in graph.node if node.op_type == "Gemm" for name in node.input[2:]}
    for constant in graph.initializer:
        if constant.name in biases and constant.dims[:-1] == [1]:
            del constant.dims[0]


def _share_constants(graph: onnx.GraphProto) -> None:
    """Stores equal constants once. Folding gives each test-time view a copy of the weights."""
    first: dict[object, str] = {}
    names = {
        each.name: first.setdefault(
            (each.data_type, *each.dims, onnx.numpy_helper.to_array(each).tobytes()), each.name
        )
        for each in graph.initializer
    }
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for copy in [each for each in graph.initializer if names[each.name] != each.name]:
        graph.initializer.remove(copy)
