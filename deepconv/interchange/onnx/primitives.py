"""Walks a JAX program and adds ONNX's operators for it. What needs no input is computed here."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend import core
from onnx import helper

from deepconv.interchange.onnx import contractions, elementwise, indexing
from deepconv.interchange.onnx.equations import (
    Equation,
    Rule,
    all_constant,
    compute,
    in_jax_order,
    result_type,
    unsupported,
)
from deepconv.interchange.onnx.graph import Graph, Tensor, Value

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
_IDENTITIES = ("copy", "stop_gradient", "optimization_barrier", "name", "device_put")


def translate(graph: Graph, program: Any, *inputs: Value) -> list[Value]:
    """Adds a jaxpr, open or closed, to `graph`, and returns its results."""
    jaxpr = getattr(program, "jaxpr", program)
    constants = map(np.asarray, getattr(program, "consts", ()))
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(atom: Any) -> Value:
        literal = isinstance(atom, core.Literal)
        return np.asarray(atom.val, atom.aval.dtype) if literal else known[atom]

    for equation in jaxpr.eqns:
        results = _apply(graph, equation, [*map(read, equation.invars)])
        listed = results if isinstance(results, list) else [results]
        known.update(zip(equation.outvars, listed, strict=True))
    return [*map(read, jaxpr.outvars)]


def _apply(graph: Graph, equation: Equation, values: list[Value]) -> Value | list[Value]:
    name = equation.primitive.name
    if name in _CALLS:
        inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
        return translate(graph, inner, *values)
    if name in _IDENTITIES:
        return values
    if name in elementwise.PRIMITIVES:
        return elementwise.translate(graph, equation, values)
    if name == "broadcast_in_dim":
        return _broadcast(graph, equation, *values)
    operands = zip(values, equation.invars, strict=True)
    values = [_whole(graph, value, atom.aval.shape) for value, atom in operands]
    if all_constant(values) and name != "dim_as_value":
        return compute(equation, values)
    if name not in _RULES:
        raise unsupported(equation)
    return _RULES[name](graph, equation, *values)


def _whole(graph: Graph, value: Value, shape: Sequence[Any]) -> Value:
    """`value`, with a constant broadcast to its full shape."""
    if isinstance(value, Tensor):
        return value
    if all(isinstance(size, int) for size in shape):
        return np.broadcast_to(value, shape)
    return in_jax_order(graph.expanded(graph.arranged(value), shape), len(shape))


def _broadcast(graph: Graph, equation: Equation, x: Value) -> Value:
    shape, axes = result_type(equation).shape, equation.params["broadcast_dimensions"]
    sizes = equation.invars[0].aval.shape if isinstance(x, Tensor) else x.shape
    lengths = dict(zip(axes, sizes or (1,) * len(axes), strict=True))
    narrow = tuple(lengths.get(axis, 1) for axis in range(len(shape)))
    if not isinstance(x, Tensor):
        return x.reshape(narrow)
    name = graph.reshaped(graph.arranged(x), narrow)
    return in_jax_order(name if narrow == shape else graph.expanded(name, shape), len(shape))


def _batch_multiple(graph: Graph, equation: Equation) -> Tensor:
    count = graph.add("Squeeze", graph.add("Shape", graph.input.name, end=1))
    size = graph.add("Mul", count, np.int64(equation.params["dim"] // graph.batch))
    kind = helper.np_dtype_to_tensor_dtype(result_type(equation).dtype)
    return Tensor(graph.add("Cast", size, to=kind), ())


def _unrolled(graph: Graph, equation: Equation, *values: Value) -> list[Value]:
    """A `lax.map` over constants, which is how a model goes through its views."""
    settings, body = equation.params, equation.params["jaxpr"]
    ranks = zip(equation.invars, body.in_avals, strict=True)
    sliced = [outer.aval.ndim > inner.ndim for outer, inner in ranks]
    carries = any(
        o.aval.ndim == i.ndim for o, i in zip(equation.outvars, body.out_avals, strict=True)
    )
    if carries or any(cut and isinstance(v, Tensor) for v, cut in zip(values, sliced, strict=True)):
        raise unsupported(equation)
    turns = []
    for turn in range(settings["length"]):
        inputs = [np.asarray(v[turn]) if cut else v for v, cut in zip(values, sliced, strict=True)]
        results = zip(translate(graph, body, *inputs), body.out_avals, strict=True)
        names = [graph.arranged(_whole(graph, value, aval.shape)) for value, aval in results]
        turns.append([graph.add("Unsqueeze", name, [0]) for name in names])
    columns = zip(zip(*turns, strict=True), equation.outvars, strict=True)
    return [
        in_jax_order(graph.add("Concat", *parts, axis=0), out.aval.ndim) for parts, out in columns
    ]


_RULES: dict[str, Rule] = {
    **contractions.RULES,
    **indexing.RULES,
    "dim_as_value": _batch_multiple,
    "scan": _unrolled,
}
