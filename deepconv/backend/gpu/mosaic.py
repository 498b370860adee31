"""Launches Pallas kernels: through Mosaic GPU on CUDA, and in Pallas's interpreter on a CPU.

Mosaic GPU is the only GPU backend of Pallas that every supported JAX has.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend import core

from deepconv.backend.lowering import Arrays, Shapes


def accepts(*arrays: jax.Array) -> bool:
    """Mosaic GPU forgets that a result differs between devices, which `shard_map` may check."""
    return not any(jax.typeof(array).manual_axis_type.varying for array in arrays)


def launch(
    kernel: Callable[[jax.Array, Any, Any], None], programs: int, inputs: Arrays, outputs: Shapes
) -> Arrays:
    """Calls `kernel(program number, input refs, output refs)` for each of `programs`."""

    def run(number: jax.Array, refs: Sequence[Any]) -> None:
        kernel(number, refs[: len(inputs)], refs[len(inputs) :])

    alike = jax.typeof(inputs[0]).manual_axis_type  # `shard_map` wants it stated
    types = tuple(jax.ShapeDtypeStruct(s.shape, s.dtype, manual_axis_type=alike) for s in outputs)
    compiled = plgpu.kernel(
        lambda *refs: run(lax.axis_index("program"), refs),
        out_type=types,
        grid=(programs,),
        grid_names=("program",),
        # Under these semantics Mosaic works out which thread holds which value.
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Warpgroup),
    )
    interpreted = pl.pallas_call(
        lambda *refs: run(pl.program_id(0), refs), types, grid=(programs,), interpret=True
    )
    return lax.platform_dependent(*inputs, cuda=compiled, cpu=interpreted)


def inlined(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, without the primitives of differentiation that Mosaic GPU lacks."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    results = _evaluate(traced, jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _evaluate(traced: core.ClosedJaxpr, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        primitive, settings, operands = equation.primitive, equation.params, read(equation.invars)
        if primitive.name in ("jit", "custom_jvp_call"):
            results = _evaluate(settings.get("jaxpr") or settings["call_jaxpr"], operands)
        elif primitive.name == "add_any":
            results = [lax.add(*operands)]
        else:
            results = jax.tree.leaves(primitive.bind(*operands, **settings))
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)
