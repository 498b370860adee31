"""What only moves values, in ONNX: reshaping, joining, padding and slicing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from deepconv.interchange.onnx.equations import (
    Equation,
    Rule,
    in_jax_order,
    onnx_pads,
    result_type,
    unsupported,
)
from deepconv.interchange.onnx.graph import Graph, Tensor, Value


def _reshape(graph: Graph, equation: Equation, x: Value) -> Tensor:
    order = equation.params["dimensions"] if equation.primitive.name == "reshape" else None
    shape = result_type(equation).shape
    return in_jax_order(graph.reshaped(graph.arranged(x, order), shape), len(shape))


def _transpose(graph: Graph, equation: Equation, x: Tensor) -> Tensor:
    return Tensor(x.name, tuple(map(list(equation.params["permutation"]).index, x.order)))


def _concatenate(graph: Graph, equation: Equation, *parts: Value) -> Tensor:
    made = graph.add("Concat", *map(graph.arranged, parts), axis=equation.params["dimension"])
    return in_jax_order(made, result_type(equation).ndim)


def _stack(graph: Graph, equation: Equation, *parts: Value) -> Tensor:
    axis = equation.params["axis"]
    layers = [graph.add("Unsqueeze", graph.arranged(part), [axis]) for part in parts]
    return in_jax_order(graph.add("Concat", *layers, axis=axis), result_type(equation).ndim)


def _tile(graph: Graph, equation: Equation, x: Tensor) -> Tensor:
    return in_jax_order(graph.add("Tile", graph.arranged(x), equation.params["reps"]), len(x.order))


def _pad(graph: Graph, equation: Equation, x: Tensor, fill: Value) -> Tensor:
    config = [equation.params["padding_config"][axis] for axis in x.order]
    if any(between for _, _, between in config):
        raise unsupported(equation)
    return Tensor(graph.add("Pad", x.name, onnx_pads(config), graph.arranged(fill)), x.order)


def _cut(graph: Graph, x: Tensor, ranges: dict[int, tuple[int, int, int]]) -> Tensor:
    """Takes (start, stop, step) along some axes."""
    if not ranges:
        return x
    starts, stops, steps = zip(*ranges.values(), strict=True)
    axes = [x.order.index(axis) for axis in ranges]
    return Tensor(graph.add("Slice", x.name, starts, stops, axes, steps), x.order)


def _slice(graph: Graph, equation: Equation, x: Tensor) -> Tensor:
    settings, shape = equation.params, equation.invars[0].aval.shape
    steps = settings["strides"] or (1,) * len(shape)
    ranges = enumerate(
        zip(settings["start_indices"], settings["limit_indices"], steps, strict=True)
    )
    return _cut(graph, x, {axis: span for axis, span in ranges if span != (0, shape[axis], 1)})


def _reverse(graph: Graph, equation: Equation, x: Tensor) -> Tensor:
    return _cut(graph, x, dict.fromkeys(equation.params["dimensions"], (-1, -(2**62), -1)))


def _split(graph: Graph, equation: Equation, x: Tensor) -> list[Value]:
    axis, sizes = equation.params["axis"], equation.params["sizes"]
    ends = zip(np.cumsum(sizes), sizes, strict=True)
    return [_cut(graph, x, {axis: (end - size, end, 1)}) for end, size in ends]


def _window(equation: Equation, starts: Sequence[Any], sizes: Sequence[Any]) -> dict[int, Any]:
    """The ranges of a part of the first operand, on the axes where it is not the whole."""
    ranges = {}
    for axis, (length, size) in enumerate(zip(equation.invars[0].aval.shape, sizes, strict=True)):
        if length != size:
            if isinstance(starts[axis], Tensor):
                raise unsupported(equation)
            start = min(max(int(starts[axis]), 0), length - size)
            ranges[axis] = (start, start + size, 1)
    return ranges


def _part(graph: Graph, equation: Equation, x: Tensor, *starts: Value) -> Tensor:
    return _cut(graph, x, _window(equation, starts, result_type(equation).shape))


def _replace_part(graph: Graph, equation: Equation, x: Value, new: Value, *starts: Value) -> Tensor:
    shape = result_type(equation).shape
    ranges = _window(equation, starts, equation.invars[1].aval.shape)
    margins = [
        (ranges[axis][0], length - ranges[axis][1]) if axis in ranges else (0, 0)
        for axis, length in enumerate(shape)
    ]
    lengths = [ranges[a][1] - ranges[a][0] if a in ranges else 1 for a in range(len(shape))]
    padded = graph.add("Pad", graph.arranged(new), onnx_pads(margins))
    inside = np.pad(np.ones(lengths, bool), margins)
    return in_jax_order(graph.add("Where", inside, padded, graph.arranged(x)), len(shape))


def _gather(graph: Graph, equation: Equation, x: Tensor, indices: Value) -> Tensor:
    """JAX writes plain indexing as a gather too, where an array's shape is symbolic."""
    shape, result = equation.invars[0].aval.shape, result_type(equation).shape
    axes, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    indexed = list(axes.start_index_map)
    if isinstance(indices, Tensor):
        raise unsupported(equation)
    if indices.ndim == 1:
        starts = np.zeros(len(shape), int)
        starts[indexed] = indices
        part = _cut(graph, x, _window(equation, [*starts], sizes))
        if sizes == result:
            return part
        return in_jax_order(graph.reshaped(graph.arranged(part), result), len(result))
    whole = [axis for axis in range(len(shape)) if axis not in axes.collapsed_slice_dims]
    if len(indexed + whole) != len(shape) or any(sizes[axis] != shape[axis] for axis in whole):
        raise unsupported(equation)
    inside = indices.clip(0, [shape[axis] - 1 for axis in indexed]).astype(np.int64)
    made = graph.add("GatherND", graph.arranged(x, indexed + whole), inside)
    leading = [axis for axis in range(len(result)) if axis not in axes.offset_dims]
    return Tensor(made, (*leading, *axes.offset_dims))


RULES: dict[str, Rule] = {
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
    "concatenate": _concatenate,
    "stack": _stack,
    "tile": _tile,
    "pad": _pad,
    "slice": _slice,
    "rev": _reverse,
    "split": _split,
    "dynamic_slice": _part,
    "dynamic_update_slice": _replace_part,
    "gather": _gather,
}
