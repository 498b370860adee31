"""Arithmetic, comparisons and activations in ONNX."""

from collections.abc import Callable

import numpy as np
from onnx import helper

from deepconv.interchange.onnx.equations import (
    Equation,
    all_constant,
    compute,
    result_type,
    scalar,
    unsupported,
)
from deepconv.interchange.onnx.graph import Graph, Tensor, Value

_SAME_NAME = "abs add and ceil div erf exp floor log max min mul neg not or pow sign sqrt sub tanh"
_OPERATORS = {name: name.capitalize() for name in _SAME_NAME.split()} | {
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
# Each takes the graph, the equation and the names of its operands.
_FORMULAS: dict[str, Callable[..., str]] = {
    "ne": lambda g, _, x, y: g.add("Not", g.add("Equal", x, y)),
    "square": lambda g, _, x: g.add("Mul", x, x),
    "rsqrt": lambda g, _, x: g.add("Reciprocal", g.add("Sqrt", x)),
    "erfc": lambda g, e, x: g.add("Sub", scalar(e, 1), g.add("Erf", x)),
    "log1p": lambda g, e, x: g.add("Log", g.add("Add", x, scalar(e, 1))),
    "expm1": lambda g, e, x: g.add("Sub", g.add("Exp", x), scalar(e, 1)),
    "integer_pow": lambda g, e, x: _power(g, e, x, e.params["y"]),
    "clamp": lambda g, _, low, x, high: g.add("Min", g.add("Max", x, low), high),
    "select_n": lambda g, _, which, no, yes: g.add("Where", which, yes, no),
    "convert_element_type": lambda g, e, x: g.add(
        "Cast", x, to=helper.np_dtype_to_tensor_dtype(result_type(e).dtype)
    ),
}
PRIMITIVES = {*_OPERATORS, *_FORMULAS}
# JAX has these for integers too, and ONNX does not, or rounds them otherwise.
_OPERAND_KINDS = {"div": "f", "and": "b", "or": "b", "not": "b", "select_n": "b"}


def translate(graph: Graph, equation: Equation, values: list[Value]) -> Value | list[Value]:
    """Adds one of `PRIMITIVES`, with its axes in the order that its first operand has."""
    if all_constant(values):
        return compute(equation, np.broadcast_arrays(*values))
    name, result = equation.primitive.name, result_type(equation)
    if name in _OPERAND_KINDS and equation.invars[0].aval.dtype.kind != _OPERAND_KINDS[name]:
        raise unsupported(equation)
    orders = [value.order for value in values if isinstance(value, Tensor) and value.order]
    order = orders[0] if orders else tuple(range(result.ndim))
    operands = [graph.arranged(value, order) for value in values]
    is_relu = name == "max" and not isinstance(values[1], Tensor) and not values[1].any()
    if is_relu and result.dtype.kind == "f":
        made = graph.add("Relu", operands[0])
    elif name in _OPERATORS:
        made = graph.add(_OPERATORS[name], *operands)
    else:
        made = _FORMULAS[name](graph, equation, *operands)
    shapes = [
        atom.aval.shape if isinstance(value, Tensor) else value.shape
        for value, atom in zip(values, equation.invars, strict=True)
    ]
    if any(all(not s or s[a] != size for s in shapes) for a, size in enumerate(result.shape)):
        made = graph.expanded(made, [result.shape[axis] for axis in order])
    return Tensor(made, order)


def _power(graph: Graph, equation: Equation, x: str, exponent: int) -> str:
    if exponent < 1:
        return graph.add("Pow", x, scalar(equation, exponent))
    return x if exponent == 1 else graph.add("Mul", x, _power(graph, equation, x, exponent - 1))
