"""Separates the work that depends only on a model's weights, so that it is done once.

That is transforming the kernels for the CPU, folding batch normalisation into one gain and bias,
masking connection tables, and rounding to bfloat16.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.extend import core

from deepconv.backend.lowering import preparing_weights


class Hoisted(NamedTuple):
    """`run(prepare(weights), *inputs)` equals `function(weights, *inputs)`."""

    prepare: Callable[[Any], list[jax.Array]]
    run: Callable[..., Any]


def hoist(function: Callable[..., Any], weights: Any, *inputs: Any) -> Hoisted:
    """Traces `function` for arguments of these shapes and types."""
    with preparing_weights():
        program, result = jax.make_jaxpr(function, return_shape=True)(weights, *inputs)
    jaxpr, count = program.jaxpr, len(jax.tree.leaves(weights))
    early, late, varying = [], [], set(jaxpr.invars[count:])
    for equation in jaxpr.eqns:
        # A broadcast is cheaper to repeat than to read.
        waits = equation.effects or _is_large_broadcast(equation)
        if waits or not varying.isdisjoint(_variables(equation.invars)):
            late.append(equation)
            varying.update(equation.outvars)
        else:
            early.append(equation)
    read = _variables([*(atom for equation in late for atom in equation.invars), *jaxpr.outvars])
    kept = [variable for variable in dict.fromkeys(read) if variable not in varying]
    unnamed = jaxpr.debug_info.with_unknown_names()
    given = {variable: number for number, variable in enumerate(jaxpr.invars[:count])}
    made = [variable for variable in kept if variable not in given]
    passed = [variable for variable in kept if variable in given]
    first = jaxpr.replace(invars=jaxpr.invars[:count], outvars=made, eqns=early, debug_info=unnamed)
    second = jaxpr.replace(
        constvars=[], invars=[*made, *passed, *jaxpr.invars[count:]], eqns=late, debug_info=unnamed
    )

    make = jax.jit(functools.partial(jax.core.eval_jaxpr, first, program.consts))

    def prepare(weights: Any) -> list[jax.Array]:
        leaves = jax.tree.leaves(weights)  # those that are read as they are need no copy
        return [*make(*leaves), *(leaves[given[variable]] for variable in passed)]

    def run(prepared: list[jax.Array], *inputs: Any) -> Any:
        outputs = jax.core.eval_jaxpr(second, [], *prepared, *jax.tree.leaves(inputs))
        return jax.tree.unflatten(jax.tree.structure(result), outputs)

    return Hoisted(prepare, run)


def _variables(atoms: list[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def _is_large_broadcast(equation: Any) -> bool:
    if equation.primitive.name not in ("broadcast_in_dim", "iota"):
        return False
    return equation.outvars[0].aval.size > max([1, *(atom.aval.size for atom in equation.invars)])
