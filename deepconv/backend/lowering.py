"""Puts a fast path behind a plain definition, so that every JAX transformation still works.

A fast path serves evaluation and the reverse-mode gradient. Forward mode, higher derivatives and
`jax.export` get the definition. One primitive does this, in the stages of `_Stage`.
"""

import dataclasses
import enum
import functools
import itertools
import logging
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

Arrays = Sequence[jax.Array]
Shapes = Sequence[jax.ShapeDtypeStruct]

_preparing = jax.make_user_context(default_value=False)
_without_kernel: set["FastPath"] = set()


class NoKernelError(NotImplementedError):
    """Raised while a kernel is traced, to get the definition instead."""


@dataclasses.dataclass(frozen=True)
class FastPath:
    """A function of arrays of fixed shapes, computed in two ways.

    Attributes:
        arguments: The shapes and types that it takes.
        needs_cpu: Whether a program for another device gets the definition.
    """

    arguments: tuple[jax.ShapeDtypeStruct, ...]

    needs_cpu: ClassVar[bool] = False

    def plain(self, *arguments: jax.Array) -> Arrays:
        """The definition."""
        raise NotImplementedError

    def results(self) -> Shapes:
        """What the definition returns."""
        raise NotImplementedError

    def saved(self) -> Shapes:
        """What the forward pass keeps for the backward one."""
        return []

    def prepare(self, *arguments: jax.Array) -> Arrays:
        """The work that depends only on the weights."""
        return []

    def forward(self, arguments: Arrays, prepared: Arrays, *, save: bool) -> Arrays:
        """The results and, with `save`, what is saved."""
        raise NotImplementedError

    def backward(
        self, wanted: Sequence[bool], arguments: Arrays, kept: Arrays, gradients: Arrays
    ) -> Arrays:
        """The gradients of the `wanted` arguments. `kept` is the results, then what was saved."""
        raise NotImplementedError

    def __call__(self, *arguments: jax.Array) -> Arrays:
        arguments = _varying_alike(arguments)
        prepared = self.prepare(*jax.lax.stop_gradient(arguments)) if _preparing.value else []
        return _primitive.bind(*arguments, *prepared, path=self, stage=_Stage.FORWARD, wanted=())


def preparing_weights() -> Any:
    """A context in which `FastPath.prepare` is traced apart, so that it can be run only once."""
    return _preparing(True)


def is_preparing_weights() -> bool:
    return _preparing.value


def shapes_of(arrays: Sequence[Any]) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays)


def has_fixed_shape(*arrays: Any) -> bool:
    """Whether no array is empty, of a symbolic size, or sharded in its type."""
    return all(
        isinstance(array.size, int) and array.size and not any(jax.typeof(array).sharding.spec)
        for array in arrays
    )


class _Stage(enum.Enum):
    """What follows the arguments among the operands, and what is returned."""

    FORWARD = "prepared weights, if any -> results"
    SAVING = "nothing -> results, saved"
    TANGENT = "results, saved, tangents of the wanted arguments -> tangents of the results"
    BACKWARD = "results, saved, gradients of the results -> gradients of the wanted arguments"


def backward_path(equation: core.JaxprEqn) -> FastPath | None:
    """The path whose gradient `equation` finds, if any.

    Its operands begin with the path's arguments and end with the gradients of its results, and its
    parameter "wanted" says which arguments' gradients it gives.
    """
    is_backward = equation.primitive is _primitive and equation.params["stage"] is _Stage.BACKWARD
    return equation.params["path"] if is_backward else None


def _plain(*operands: jax.Array, path: FastPath, stage: _Stage, wanted: Sequence[bool]) -> Arrays:
    arguments, _, last = _split(path, operands)
    if stage is _Stage.FORWARD:
        return path.plain(*arguments)
    if stage is _Stage.SAVING:
        return [*path.plain(*arguments), *(jnp.zeros(s.shape, s.dtype) for s in path.saved())]
    function, chosen = _of_some(path.plain, arguments, wanted)
    if stage is _Stage.TANGENT:
        return jax.jvp(function, chosen, last)[1]
    return jax.vjp(function, *chosen)[1](last)


def _fast(*operands: jax.Array, path: FastPath, stage: _Stage, wanted: Sequence[bool]) -> Arrays:
    arguments, kept, last = _split(path, operands)
    if stage is _Stage.BACKWARD:
        return path.backward(wanted, arguments, kept, last)
    prepared = operands[len(arguments) :] or path.prepare(*arguments)
    return path.forward(arguments, prepared, save=stage is _Stage.SAVING)


def _split(path: FastPath, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    first = len(path.arguments)
    second = first + len(path.results()) + len(path.saved())
    return list(operands[:first]), list(operands[first:second]), list(operands[second:])


def _of_some(
    function: Callable[..., Arrays], arguments: Sequence[Any], wanted: Sequence[bool]
) -> tuple[Callable[..., Arrays], list[Any]]:
    """`function` of the wanted arguments alone, and those arguments."""

    def partial(*chosen: jax.Array) -> Arrays:
        given = iter(chosen)
        return list(function(*(next(given) if w else a for w, a in zip(wanted, arguments))))  # noqa: B905

    return partial, list(itertools.compress(arguments, wanted))


def _types(*operands: Any, path: FastPath, stage: _Stage, wanted: Sequence[bool]) -> list[Any]:
    shapes = [*path.results(), *(path.saved() if stage is _Stage.SAVING else [])]
    if stage is _Stage.BACKWARD:
        shapes = list(itertools.compress(path.arguments, wanted))
    like, whole = operands[0], operands[0].sharding.update(spec=PartitionSpec())
    return [
        like.update(shape=s.shape, dtype=s.dtype, weak_type=False, sharding=whole) for s in shapes
    ]


def _lower(context: Any, *operands: Any, **settings: Any) -> Any:
    path, stage = settings["path"], settings["stage"]
    exported = context.module_context.lowering_parameters.for_export
    elsewhere = path.needs_cpu and tuple(context.module_context.platforms) != ("cpu",)
    # The definition saves nothing, so no backward kernel may follow a plain forward pass.
    if not (exported or elsewhere or stage is _Stage.TANGENT or path in _without_kernel):
        try:
            return mlir.lower_fun(functools.partial(_fast, **settings))(context, *operands)
        except NoKernelError as error:
            if stage is not _Stage.BACKWARD:
                _without_kernel.add(path)
            _warn_once(str(error))
    return mlir.lower_fun(functools.partial(_plain, **settings))(context, *operands)


@functools.cache
def _warn_once(reason: str) -> None:
    logging.getLogger("deepconv").warning(
        "warning: %s, so the layers fused with it run as their plain definitions. They give the"
        " same results, more slowly.",
        reason,
    )


@functools.lru_cache(maxsize=256)
def _compiled(**settings: Any) -> Any:
    return jax.jit(functools.partial(_primitive.bind, **settings))


def _run_eagerly(*operands: jax.Array, **settings: Any) -> Arrays:
    if jax.debug_nans.value:
        _plain(*operands, **settings)  # which names the operation that makes a NaN
    with jax.disable_jit(False), jax.debug_nans(False):
        return _compiled(**settings)(*operands)


def _differentiate(operands: Arrays, tangents: Sequence[Any], **settings: Any) -> Any:
    path, moving = settings["path"], tuple(not isinstance(t, ad.Zero) for t in tangents)
    tangents = list(itertools.compress(tangents, moving))
    if settings["stage"] is not _Stage.FORWARD:
        plain, chosen = _of_some(functools.partial(_plain, **settings), operands, moving)
        return _primitive.bind(*operands, **settings), jax.jvp(plain, chosen, tangents)[1]
    arguments, wanted = operands[: len(path.arguments)], moving[: len(path.arguments)]
    kept = _primitive.bind(*arguments, path=path, stage=_Stage.SAVING, wanted=())
    linear = _primitive.bind(
        *arguments, *kept, *tangents, path=path, stage=_Stage.TANGENT, wanted=wanted
    )
    return kept[: len(linear)], linear


def _transpose(gradients: Sequence[Any], *operands: Any, **settings: Any) -> list[Any]:
    if settings["stage"] is not _Stage.TANGENT:  # `jax.linear_transpose` of a linear operation
        linear = [ad.is_undefined_primal(operand) for operand in operands]
        plain, chosen = _of_some(functools.partial(_plain, **settings), operands, linear)
        transposed = jax.linear_transpose(plain, *(operand.aval for operand in chosen))
        pulled = iter(transposed([*map(ad.instantiate_zeros, gradients)]))
        return [next(pulled) if each else None for each in linear]
    arguments, kept, tangents = _split(settings["path"], operands)
    found = _primitive.bind(
        *arguments,
        *kept,
        *map(ad.instantiate_zeros, gradients),
        **settings | {"stage": _Stage.BACKWARD},
    )
    found = [g if ad.is_undefined_primal(t) else None for g, t in zip(found, tangents, strict=True)]
    return [None] * len(arguments + kept) + found


def _batch(operands: Arrays, axes: Sequence[int | None], **settings: Any) -> Any:
    if settings["stage"] is _Stage.TANGENT:
        results = jax.vmap(functools.partial(_plain, **settings), tuple(axes))(*operands)
    else:
        bind, mapped = functools.partial(_primitive.bind, **settings), [a is not None for a in axes]
        one, _ = _of_some(bind, operands, mapped)
        stacks = [
            jnp.moveaxis(x, a, 0) for x, a in zip(operands, axes, strict=True) if a is not None
        ]
        results = jax.lax.map(lambda slices: one(*slices), stacks)
    return results, [0] * len(results)


def _varying_alike(arrays: Arrays) -> tuple[jax.Array, ...]:
    """Inside `shard_map`, marks each array as differing wherever one does, as JAX's own do."""
    own = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    every = frozenset().union(*own)
    return tuple(
        array if axes == every else jax.lax.pcast(array, tuple(every - axes), to="varying")
        for array, axes in zip(arrays, own, strict=True)
    )


_primitive = core.Primitive("deepconv_fast_path")
_primitive.multiple_results = True
_primitive.def_impl(_run_eagerly)
_primitive.def_abstract_eval(_types)
mlir.register_lowering(_primitive, _lower)
ad.primitive_jvps[_primitive] = _differentiate
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
