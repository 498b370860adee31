"""Finds, in a traced training step, the updates that can join the kernel of their gradient.

That is so where only elementwise arithmetic reads a dense layer's weight gradient, as in SGD or
Adam. A norm, as in Muon or gradient clipping, needs the whole gradient first.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from deepconv.backend.cpu.dense.matmul import Matmul
from deepconv.backend.cpu.dense.update import Operation, Update
from deepconv.backend.lowering import backward_path, shapes_of

_ELEMENTWISE = {"add", "add_any", "sub", "mul", "div", "neg", "square", "integer_pow", "sqrt"}
_FEWEST_WEIGHTS = 2**16


class _Fusion(NamedTuple):
    """An `Update`, the variables that it takes and gives, and the equations that it replaces."""

    update: Update
    arguments: list[Any]
    results: list[Any]
    backward: core.JaxprEqn
    readers: list[core.JaxprEqn]


def run(train_step: Callable[..., Any], *arguments: Any) -> Any:
    """As `fusion.fusing_updates`."""
    jitted = jax.jit(train_step, inline=True)  # so that it is traced only once
    traced = jitted.trace(*arguments)
    jaxpr = traced.jaxpr.jaxpr
    jaxpr = jaxpr.replace(eqns=[part for equation in jaxpr.eqns for part in _inlined(equation)])
    if not (fusions := _fusions(jaxpr)):
        return jitted(*arguments)
    # Atoms go by their identity, since a literal has no hash.
    fused = {id(result) for fusion in fusions for result in fusion.results}
    needed = [atom for atom in jaxpr.outvars if id(atom) not in fused]
    needed += [atom for fusion in fusions for atom in fusion.arguments]
    unnamed = jaxpr.debug_info.with_unknown_names()
    rest = jaxpr.replace(outvars=needed, eqns=[*_others(jaxpr, fusions)], debug_info=unnamed)
    found = jax.core.eval_jaxpr(rest, traced.jaxpr.consts, *jax.tree.leaves(arguments))
    values = dict(zip(map(id, needed), found, strict=True))
    for fusion in fusions:
        outputs = fusion.update(*(jnp.asarray(values[id(atom)]) for atom in fusion.arguments))
        values.update(zip(map(id, fusion.results), outputs, strict=True))
    structure = jax.tree.structure(traced.out_info)
    return jax.tree.unflatten(structure, [values[id(atom)] for atom in jaxpr.outvars])


def _inlined(equation: core.JaxprEqn) -> Iterator[core.JaxprEqn]:
    """What a call of `jit` does, if it ends in elementwise arithmetic, as optax's helpers do."""
    inner: Any = equation.params["jaxpr"] if equation.primitive.name == "jit" else None
    equations = inner.eqns if inner is not None and not inner.consts else []
    made = [each.outvars[0] for each in equations if each.primitive.name in _ELEMENTWISE]
    if not made or sum(variable in inner.outvars for variable in made) < len(inner.outvars):
        yield equation
        return
    outer = [*equation.invars, *equation.outvars]
    atoms = dict(zip(map(id, [*inner.invars, *inner.outvars]), outer, strict=True))
    for each in equations:
        yield each.replace(
            invars=[atoms.get(id(atom), atom) for atom in each.invars],
            outvars=[atoms.setdefault(id(own), core.Var(own.aval)) for own in each.outvars],
        )


def _others(jaxpr: core.Jaxpr, fusions: list[_Fusion]) -> Iterator[core.JaxprEqn]:
    """The equations that remain. A fused layer's backward pass gives only its input's gradient."""
    backwards = {id(fusion.backward) for fusion in fusions}
    readers = {id(reader) for fusion in fusions for reader in fusion.readers}
    for equation in jaxpr.eqns:
        if id(equation) not in backwards and id(equation) not in readers:
            yield equation
        elif id(equation) in backwards and equation.params["wanted"][0]:
            parameters = equation.params | {"wanted": (True, False)}
            yield equation.replace(outvars=equation.outvars[:1], params=parameters)


def _fusions(jaxpr: core.Jaxpr) -> list[_Fusion]:
    fusions: list[_Fusion] = []
    taken: set[int] = set()  # the gradients of tied weights have the same readers
    for backward in filter(_suits, jaxpr.eqns):
        readers, shape = _readers(jaxpr, backward.outvars[-1]), _shape(backward.outvars[-1])
        if all(_is_elementwise(each, shape) and id(each) not in taken for each in readers):
            fusions.append(_fuse(jaxpr, backward, readers))
            taken.update(map(id, readers))
    return fusions


def _suits(equation: core.JaxprEqn) -> bool:
    """Whether it finds the gradient of many weights, from a batch that fits one chunk.

    Beside the products of a larger batch, the update takes little time.
    """
    path = backward_path(equation)
    if not (isinstance(path, Matmul) and equation.params["wanted"][1]):
        return False
    gemm, weights = path.weight_gradient, path.arguments[1]
    is_matrix = weights.ndim == 2 and weights.dtype == jnp.float32
    return is_matrix and weights.size >= _FEWEST_WEIGHTS and gemm.depth <= gemm.chunk_depth


def _fuse(jaxpr: core.Jaxpr, backward: core.JaxprEqn, readers: list[core.JaxprEqn]) -> _Fusion:
    gradient = backward.outvars[-1]
    equations = _with_their_sources(jaxpr, readers, _shape(gradient))
    made = [equation.outvars[0] for equation in equations]
    read = {id(atom): atom for equation in equations for atom in equation.invars}
    operands = [atom for atom in read.values() if atom not in (gradient, *made)]
    number = {id(atom): at for at, atom in enumerate([gradient, *operands, *made])}
    operations = tuple(
        Operation(e.primitive, tuple(e.params.items()), tuple(number[id(a)] for a in e.invars))
        for e in equations
    )
    changed = [gradient, *(reader.outvars[0] for reader in readers)]
    results = [variable for variable in changed if variable in jaxpr.outvars]

    # A leaf of the next state takes the memory of the same leaf of the last.
    matrices = {id(atom): at for at, atom in enumerate(operands) if _shape(atom)}
    before = dict(zip(map(id, jaxpr.outvars), map(id, jaxpr.invars), strict=False))
    replaces = tuple(matrices.get(before.get(id(result), 0)) for result in results)

    # The update waits for the input's gradient, or XLA would copy the weights for that to read.
    x, g = backward.invars[0], backward.invars[-1]
    arguments = [x, g, backward.outvars[0] if backward.params["wanted"][0] else g, *operands]
    shapes, gemm = shapes_of([a.aval for a in arguments]), backward.params["path"].weight_gradient
    update = Update(shapes, gemm, operations, tuple(number[id(r)] for r in results), replaces)
    return _Fusion(update, arguments, results, backward, readers)


def _readers(jaxpr: core.Jaxpr, variable: core.Var) -> list[core.JaxprEqn]:
    """The equations that depend on `variable`."""
    readers, reached = [], {id(variable)}
    for equation in jaxpr.eqns:
        if not reached.isdisjoint(map(id, equation.invars)):
            readers.append(equation)
            reached.update(map(id, equation.outvars))
    return readers


def _with_their_sources(
    jaxpr: core.Jaxpr, readers: list[core.JaxprEqn], shape: tuple[int, ...]
) -> list[core.JaxprEqn]:
    """Also the elementwise equations that they depend on, such as the decay of a momentum."""
    equations, wanted = [], {id(reader.outvars[0]) for reader in readers}
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)) and _is_elementwise(equation, shape):
            equations.append(equation)
            wanted.update(map(id, equation.invars))
    return equations[::-1]


def _is_elementwise(equation: core.JaxprEqn, shape: tuple[int, ...]) -> bool:
    types: list[Any] = [atom.aval for atom in (*equation.invars, *equation.outvars)]
    return (
        equation.primitive.name in _ELEMENTWISE
        and types[-1].shape == shape
        and all(each.dtype == jnp.float32 and each.shape in (shape, ()) for each in types)
    )


def _shape(atom: Any) -> tuple[int, ...]:
    return atom.aval.shape
