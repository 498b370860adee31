"""What sums or takes maxima over axes, in ONNX: convolutions, pools, products and reductions."""

import math
import string

from deepconv.interchange.onnx.equations import (
    Equation,
    Rule,
    in_jax_order,
    onnx_pads,
    result_type,
    scalar,
    unsupported,
)
from deepconv.interchange.onnx.graph import Graph, Tensor, Value


def _convolution(graph: Graph, equation: Equation, x: Value, kernel: Value) -> Tensor:
    settings = equation.params
    if set(settings["lhs_dilation"]) != {1} or settings["batch_group_count"] != 1:
        raise unsupported(equation)
    axes, pads = settings["dimension_numbers"], onnx_pads(settings["padding"])
    if min(pads) < 0:
        raise unsupported(equation)
    made = graph.add(
        "Conv",
        graph.arranged(x, axes.lhs_spec),
        graph.arranged(kernel, axes.rhs_spec),
        kernel_shape=[equation.invars[1].aval.shape[axis] for axis in axes.rhs_spec[2:]],
        strides=settings["window_strides"],
        pads=pads,
        dilations=settings["rhs_dilation"],
        group=settings["feature_group_count"],
    )
    return Tensor(made, axes.out_spec)


def _pooling(graph: Graph, equation: Equation, x: Value) -> Tensor:
    settings, maps_first = equation.params, (0, 3, 1, 2)
    window, strides = settings["window_dimensions"], settings["window_strides"]
    others = (*window[::3], *strides[::3], *settings["base_dilation"], *settings["window_dilation"])
    if len(window) != 4 or set(others) != {1} or any(onnx_pads(settings["padding"][::3])):
        raise unsupported(equation)
    pads = onnx_pads(settings["padding"][1:3])
    # onnxruntime will not load a pool with a window that lies wholly in the padding.
    if not all(0 <= pad < size for pad, size in zip(pads, 2 * window[1:3], strict=True)):
        raise unsupported(equation)
    geometry = {"kernel_shape": window[1:3], "strides": strides[1:3], "pads": pads}
    name = graph.arranged(x, maps_first)
    if equation.primitive.name == "reduce_window_max":
        return Tensor(graph.add("MaxPool", name, **geometry), maps_first)
    mean = graph.add("AveragePool", name, count_include_pad=1, **geometry)
    return Tensor(graph.add("Mul", mean, scalar(equation, math.prod(window))), maps_first)


def _product(graph: Graph, equation: Equation, x: Value, y: Value) -> Tensor:
    (x_summed, y_summed), (x_shared, y_shared) = equation.params["dimension_numbers"]
    x_rank, y_rank = (atom.aval.ndim for atom in equation.invars)
    operands, rank = (graph.arranged(x), graph.arranged(y)), result_type(equation).ndim
    if (x_summed, y_summed, y_rank, x_shared) == ((x_rank - 1,), (0,), 2, ()):
        return in_jax_order(graph.add("MatMul", *operands), rank)
    left, right = string.ascii_lowercase[:x_rank], list(string.ascii_lowercase[x_rank:][:y_rank])
    for x_axis, y_axis in zip((*x_summed, *x_shared), (*y_summed, *y_shared), strict=True):
        right[y_axis] = left[x_axis]
    free = [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    formula = f"{left},{''.join(right)}->{''.join([left[axis] for axis in x_shared] + free)}"
    return in_jax_order(graph.add("Einsum", *operands, equation=formula), rank)


def _reduction(graph: Graph, equation: Equation, x: Tensor) -> Tensor:
    axes = equation.params["axes"]
    operator = equation.primitive.name.title().replace("_", "")
    stored = [x.order.index(axis) for axis in axes]
    made = graph.add(operator, x.name, stored, keepdims=0, noop_with_empty_axes=1)
    kept = [axis for axis in x.order if axis not in axes]
    return Tensor(made, tuple(sorted(kept).index(axis) for axis in kept))


RULES: dict[str, Rule] = {
    "conv_general_dilated": _convolution,
    "reduce_window_max": _pooling,
    "reduce_window_sum": _pooling,
    "dot_general": _product,
    "reduce_sum": _reduction,
    "reduce_max": _reduction,
    "reduce_min": _reduction,
}
