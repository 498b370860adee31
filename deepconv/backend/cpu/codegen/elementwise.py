"""Runs a function that is written with `jax.numpy` on a kernel's vectors.

The function is traced on single numbers, and each primitive becomes an instruction or a few. So an
activation or a pool's choice is written once, and JAX finds its gradient.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from deepconv.backend.cpu.codegen.tracing import call, select
from deepconv.backend.cpu.codegen.vectors import Vector, full
from deepconv.backend.lowering import NoKernelError

_DTYPES = {"float": np.float32, "i32": np.uint32}
_ELEMENTS = {"f": "float", "u": "i32", "i": "i32", "b": "i1"}
# For floats, and for unsigned integers or truth values.
_INSTRUCTIONS = {
    "add": ("fadd contract", "add"),
    "add_any": ("fadd contract", "add"),
    "sub": ("fsub contract", "sub"),
    "mul": ("fmul contract", "mul"),
    "div": ("fdiv", "udiv"),
    "gt": ("fcmp ogt", "icmp ugt"),
    "ge": ("fcmp oge", "icmp uge"),
    "lt": ("fcmp olt", "icmp ult"),
    "le": ("fcmp ole", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne"),
    "and": ("", "and"),
    "or": ("", "or"),
    "xor": ("", "xor"),
    "shift_right_logical": ("", "lshr"),
}
_IDENTITIES = "stop_gradient", "copy", "broadcast_in_dim"
_FOLDED = {"sub": operator.sub, "add": operator.add, "mul": operator.mul, "eq": operator.eq}


def evaluate(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, where the arguments are vectors or lists of them."""
    vectors, structure = jax.tree.flatten(arguments)
    program, results = _traced(function, False, structure, tuple(v.element for v in vectors))
    return results.unflatten(_run(program, vectors))


def pull_back(function: Callable[..., Any], gradient: Vector, *arguments: Any) -> Any:
    """The gradient of each of `arguments`, given that of `function(*arguments)`."""
    vectors, structure = jax.tree.flatten((gradient, *arguments))
    program, results = _traced(function, True, structure, tuple(v.element for v in vectors))
    return results.unflatten(_run(program, vectors))


@functools.lru_cache(maxsize=256)
def _traced(
    function: Callable[..., Any], backward: bool, structure: Any, elements: tuple[str, ...]
) -> tuple[Any, Any]:
    def pulled(gradient: jax.Array, *arguments: Any) -> Any:
        return jax.vjp(function, *arguments)[1](gradient)

    numbers = structure.unflatten([jax.ShapeDtypeStruct((), _DTYPES[each]) for each in elements])
    traced = jax.make_jaxpr(pulled if backward else function, return_shape=True)
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):  # not that of a pmap
        program, results = traced(*numbers)
    return program, jax.tree.structure(results)


def _run(program: Any, inputs: Sequence[Any]) -> list[Vector]:
    outputs = zip(_interpret(program, inputs), program.out_avals, strict=True)
    return [full(value, _ELEMENTS[aval.dtype.kind]) for value, aval in outputs]


def _interpret(program: Any, inputs: Sequence[Any]) -> list[Any]:
    """A value is a vector, or a Python number where it is the same in all lanes."""
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(atom: Any) -> Any:
        value = atom.val if isinstance(atom, core.Literal) else known[atom]
        return value if isinstance(value, Vector) else np.asarray(value).item()

    for equation in jaxpr.eqns:
        values, settings = [*map(read, equation.invars)], equation.params
        inner = settings.get("jaxpr") or settings.get("call_jaxpr")
        is_call = inner and equation.primitive.name != "scan"
        results = _interpret(inner, values) if is_call else [_apply(equation, values)]
        known.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _apply(equation: Any, values: list[Any]) -> Any:
    name, constant = equation.primitive.name, not any(isinstance(v, Vector) for v in values)
    if name not in _PRIMITIVES or (name == "pow" and not _is_simple_power(values[1])):
        raise NoKernelError(f"deepconv's CPU kernels have no instruction for JAX's {name!r}")
    element = _ELEMENTS[equation.invars[-1].aval.dtype.kind]
    if name in _IDENTITIES:
        return values[0]
    if name == "convert_element_type":
        return values[0] if constant else _converted(values[0], equation.params["new_dtype"])
    if name == "select_n":
        if not isinstance(values[0], Vector):
            return values[1 + values[0]]
        return select(values[0], full(values[2], element), full(values[1], element))
    if constant and name in _FOLDED:
        return _FOLDED[name](*values)
    x, *others = full(values[0], element), *values[1:]
    if name in _INSTRUCTIONS:
        return x.apply(_INSTRUCTIONS[name][element != "float"], *others)
    if name == "integer_pow":
        return _power(x, equation.params["y"])
    return _FUNCTIONS[name](x, *others)


def _converted(x: Vector, dtype: np.dtype) -> Vector:
    element = _ELEMENTS[np.dtype(dtype).kind]
    if element == x.element:
        return x
    instructions = {("i32", "float"): "sitofp", ("i1", "float"): "uitofp", ("i1", "i32"): "zext"}
    if (x.element, element) not in instructions:
        raise NoKernelError(f"deepconv's CPU kernels cannot convert {x.element} to {element}")
    return x.convert(instructions[x.element, element], element)


class _Largest(Vector):
    """The largest of `leaves`. `quick` is the same unless one of them is NaN."""

    quick: Vector
    leaves: list[Vector]


def _maximum(a: Vector, b: Any) -> Vector:
    """NaN if either is. A chain of maxima looks for NaN only once, at its end."""
    if not isinstance(b, Vector):
        return select(a.apply("fcmp olt", b), full(b), a)
    leaves = [leaf for each in (a, b) for leaf in getattr(each, "leaves", [each])]
    a, b = (getattr(each, "quick", each) for each in (a, b))
    quick = select(a.apply("fcmp ogt", b), a, b)
    pairs = zip(leaves[::2], [*leaves[1::2], leaves[0]], strict=False)
    numbers = functools.reduce(
        lambda x, y: x.apply("and", y), (x.apply("fcmp ord", y) for x, y in pairs)
    )
    largest = _Largest("float", select(numbers, quick, full(math.nan)).name)
    largest.quick, largest.leaves = quick, leaves
    return largest


def _is_simple_power(exponent: Any) -> bool:
    return not isinstance(exponent, Vector) and exponent % (0.25 if exponent < 0 else 1) == 0


def _power(x: Vector, exponent: float) -> Vector:
    """For whole exponents, and for negative multiples of a quarter where `x` is positive."""
    if exponent % 1:
        root = _inverse_root(x)
        return _power(root * _inverse_root(root), -4 * exponent)
    if exponent <= 0:
        return full(1) / _power(x, -exponent) if exponent else full(1)
    if exponent == 1:
        return x
    half = _power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _inverse_root(x: Vector) -> Vector:
    """With these flags, LLVM refines the processor's estimate instead of dividing."""
    root = x.named(call(f"@llvm.sqrt.v{x.count}f32", x, returns=x.type, flags="afn ninf contract"))
    return full(1).apply("fdiv afn arcp ninf contract", root)


def _expm1(x: Vector) -> Vector:
    """exp(x) - 1 = 2^n (exp(r) - 1) + (2^n - 1), with x = n ln 2 + r and a series for small r."""
    x = _maximum(x, -80.0)
    x = select(x.apply("fcmp ogt", 80.0), full(80.0), x)
    shift = 1.5 * 2**23  # adding it leaves the nearest whole number in the last bits
    shifted = full(shift).plus_product(x, 1 / math.log(2))
    n, high = shifted - shift, float(np.float32(math.log(2)))
    r = x.plus_product(n, -high).plus_product(n, high - math.log(2))
    series = full(1 / math.factorial(6))
    for term in range(5, 0, -1):
        series = full(1 / math.factorial(term)).plus_product(series, r)
    bits = shifted.convert("bitcast", "i32").apply("add", 127).apply("shl", 23)
    scale = bits.convert("bitcast", "float")
    return (scale - 1).plus_product(scale, series * r)


def _tanh(x: Vector) -> Vector:
    grown = _expm1(x + x)
    return grown / (grown + 2)


_FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "neg": lambda x: x * -1,
    "abs": lambda x: x.intrinsic("fabs"),
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (full(1) + x) * (full(1) - x),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "max": _maximum,
    "pow": _power,
    "tanh": _tanh,
    "logistic": lambda x: full(1) / (_expm1(x * -1) + 2),
}
_PRIMITIVES = {*_IDENTITIES, *_INSTRUCTIONS, *_FUNCTIONS}
_PRIMITIVES |= {"convert_element_type", "select_n", "integer_pow"}
