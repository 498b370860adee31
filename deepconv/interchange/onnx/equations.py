"""What the rules that translate JAX's equations share."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from deepconv.interchange.onnx.graph import Tensor, Value

Equation = Any
Rule = Callable[..., Value | list[Value]]
"""Takes the graph, an equation and its operands; adds operators, and returns the results."""


def unsupported(equation: Equation) -> ValueError:
    """The error for an equation that no rule translates."""
    return ValueError(
        f"the model uses JAX's {equation.primitive.name} in a way that cannot be exported to ONNX."
        " Write that layer or step with convolutions, products, slices and arithmetic"
    )


def result_type(equation: Equation) -> Any:
    """The shape and dtype of the equation's first result."""
    return equation.outvars[0].aval


def scalar(equation: Equation, value: float) -> np.ndarray:
    """A constant of the result's dtype."""
    return np.asarray(value, result_type(equation).dtype)


def all_constant(values: Sequence[Value]) -> bool:
    """Whether none of the values depends on the input."""
    return not any(isinstance(value, Tensor) for value in values)


def compute(equation: Equation, values: Sequence[Any]) -> Value | list[Value]:
    """Runs an equation on constants."""
    results = equation.primitive.bind(*map(jax.device_put, values), **equation.params)
    return [*map(np.asarray, results)] if isinstance(results, list | tuple) else np.asarray(results)


def in_jax_order(name: str, rank: int) -> Tensor:
    """A tensor whose axes lie as the JAX array's do."""
    return Tensor(name, tuple(range(rank)))


def onnx_pads(pairs: Sequence[Sequence[int]]) -> list[int]:
    """Every axis's padding before, and then every axis's after."""
    return [int(pair[end]) for end in (0, 1) for pair in pairs]
