"""Applies steps: at once to an array, or later and together to a `Deferred` one."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from deepconv.backend import machine
from deepconv.backend.lowering import Arrays, has_fixed_shape
from deepconv.backend.sequence import Applied, run_plainly
from deepconv.backend.steps import Elementwise, Pooling, Shape, Step

_KERNEL_TYPES = jnp.dtype("float32"), jnp.dtype("bfloat16")


@dataclasses.dataclass(frozen=True)
class Deferred:
    """An array whose last steps are still to be run, so that they can be fused with the next.

    A network hands it, in place of an array, to those of its own layers that only call `apply`.
    """

    x: jax.Array
    shape: Shape
    applied: tuple[Applied, ...] = ()

    @property
    def dtype(self) -> Any:
        return self.x.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)


def defer(x: Any) -> Any:
    return x if isinstance(x, Deferred) else Deferred(x, x.shape)


def computed(x: Any) -> jax.Array:
    """The array that `x` is or stands for."""
    return _run(x.x, x.applied, sums=False)[0] if isinstance(x, Deferred) else x


def with_sums(x: Any) -> tuple[Any, jax.Array]:
    """`x`, computed but deferred again if it was, and its `channel_sums`."""
    y, sums = _run(defer(x).x, defer(x).applied, sums=True)
    return defer(y) if isinstance(x, Deferred) else y, sums


def apply(step: Step, x: Any, *parameters: jax.Array) -> jax.Array:
    """`step(x, *parameters)`, by the fastest way that this machine has."""
    before = defer(x)
    shape = step.output_shape(before.shape, *(parameter.shape for parameter in parameters))
    after: Any = Deferred(before.x, shape, (*before.applied, Applied(step, parameters)))
    return after if isinstance(x, Deferred) else computed(after)


def fusing_updates(train_step: Callable[..., Any], state: Any, *batch: Any) -> Any:
    """`train_step(state, *batch)`, whose results begin with the next state.

    On a CPU, a dense layer's weights are then updated while their gradient is in the cache.
    """
    eager = jax.config.values["jax_disable_jit"]
    if eager or machine.native_platform() != "cpu" or not machine.has_fast_paths():
        return train_step(state, *batch)
    from deepconv.backend.cpu.dense import update_fusion

    return update_fusion.run(train_step, state, *batch)


def _run(x: jax.Array, applied: Sequence[Applied], *, sums: bool) -> Arrays:
    arrays = [x, *(array for _, parameters in applied for array in parameters)]
    if not (applied or sums) or not has_fixed_shape(*arrays) or not machine.has_fast_paths():
        return run_plainly(x, applied, sums=sums)
    applied = _simplified(applied)
    if machine.native_platform() != "cpu":
        from deepconv.backend.gpu import fusion as gpu

        return gpu.run(x, applied, sums=sums)
    if x.dtype not in _KERNEL_TYPES or x.ndim not in ((2, 4) if sums else (2, 3, 4)):
        return run_plainly(x, applied, sums=sums)
    from deepconv.backend.cpu import fusion as cpu

    mesh = machine.batch_mesh()
    if mesh is None or len(x) % mesh.size or x.ndim == 3:
        return cpu.run(x, applied, sums=sums)

    # XLA cannot cut a kernel between devices by itself, and would run all of it on each.
    def run(x: jax.Array, parameters: list[tuple[jax.Array, ...]]) -> Arrays:
        return cpu.run(
            x, [*map(Applied, (step for step, _ in applied), parameters, strict=True)], sums=sums
        )

    split = PartitionSpec(mesh.axis_names)
    specs = [split if isinstance(step, Pooling) else PartitionSpec() for step, _ in applied]
    sharded = jax.shard_map(run, mesh=mesh, in_specs=(split, specs), out_specs=split)
    return sharded(x, [parameters for _, parameters in applied])


def _simplified(applied: Sequence[Applied]) -> list[Applied]:
    """Steps that give the same, with less work before a pool."""
    steps: list[Applied] = []
    for each in applied:
        later: list[Applied] = []
        if isinstance(pool := each.step, Pooling):
            while steps and pool.largest and steps[-1].step.increasing:
                later.insert(0, steps.pop())
            last = steps[-1].step if steps else None
            if pool.rectifies and isinstance(last, Elementwise) and last.rectifies:
                steps.pop()
        steps += [each, *later]
    return steps
