"""Where training runs: one network on one or many devices, or many networks in one step."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from deepconv import compilation
from deepconv.training import step


class Placement:
    """Base class. Arrays go in and come out as lists, with one entry for each network.

    Attributes:
        layout: Equal for placements that run the same program.
        spans_processes: Whether other processes take part in every step.
    """

    layout: object
    spans_processes = False

    def put(self, trees: Sequence[Any]) -> Any:
        """Moves one tree for each network to the devices."""
        raise NotImplementedError

    def put_examples(self, by_device: Sequence[Any]) -> Any:
        """Moves the examples to the devices. The networks on a device share one copy."""
        raise NotImplementedError

    def put_shared(self, tree: Any) -> Any:
        """Gives every device a copy of what all the networks read."""
        raise NotImplementedError

    def get(self, placed: Any) -> list[Any]:
        """The inverse of `put`, as NumPy arrays that outlive the donation of `placed`."""
        raise NotImplementedError

    def advance(self, program: step.Program) -> Any:
        """`step.advance` for `program`, yet to be traced."""
        raise NotImplementedError


class OneNetwork(Placement):
    """One network, with each batch split over `devices`, which may belong to many processes."""

    def __init__(self, devices: Sequence[jax.Device]) -> None:
        mesh = Mesh(np.array(devices), ("batch",), axis_types=(AxisType.Auto,))
        self.layout = self._everywhere = NamedSharding(mesh, PartitionSpec())
        self._by_example = NamedSharding(mesh, PartitionSpec("batch")) if mesh.size > 1 else None
        self.spans_processes = not self._everywhere.is_fully_addressable

    def put(self, trees: Sequence[Any]) -> Any:
        def replicate(leaf: Any) -> jax.Array:
            if not self.spans_processes:
                return jax.device_put(leaf, self._everywhere)
            return jax.make_array_from_process_local_data(self._everywhere, np.asarray(leaf))

        return jax.tree.map(replicate, trees[0])

    def put_examples(self, by_device: Sequence[Any]) -> Any:
        return self.put(by_device)

    def put_shared(self, tree: Any) -> Any:
        return self.put([tree])

    def get(self, placed: Any) -> list[Any]:
        return [jax.tree.map(np.array, jax.device_get(placed))]

    def advance(self, program: step.Program) -> Any:
        program = dataclasses.replace(program, batch_sharding=self._by_example)
        return compilation.jit(
            step.advance, program, donate_argnums=0, out_shardings=self._everywhere
        )


class SideBySide(Placement):
    """Networks of one program: `pmap` over the devices, and `vmap` over those on a device."""

    def __init__(self, devices: Sequence[jax.Device], per_device: int) -> None:
        self.layout = self._devices, self._per_device = tuple(devices), per_device
        self._by_device = NamedSharding(
            Mesh(np.array(devices), ("device",)), PartitionSpec("device")
        )

    def put(self, trees: Sequence[Any]) -> Any:
        def stack(*leaves: Any) -> jax.Array:
            shape = (len(self._devices), self._per_device, *np.shape(leaves[0]))
            return jax.device_put(np.stack(leaves).reshape(shape), self._by_device)

        return jax.tree.map(stack, *trees)

    def put_examples(self, by_device: Sequence[Any]) -> Any:
        def stack(*leaves: np.ndarray) -> jax.Array:
            parts = [jax.device_put(x[None], d) for x, d in zip(leaves, self._devices, strict=True)]
            shape = (len(leaves), *leaves[0].shape)
            return jax.make_array_from_single_device_arrays(shape, self._by_device, parts)

        return jax.tree.map(stack, *by_device)

    def put_shared(self, tree: Any) -> Any:
        return self.put_examples([tree] * len(self._devices))

    def get(self, placed: Any) -> list[Any]:
        host = jax.device_get(placed)
        places = np.ndindex(len(self._devices), self._per_device)
        return [jax.tree.map(lambda leaf, at=at: np.array(leaf[at]), host) for at in places]

    def advance(self, program: step.Program) -> Any:
        def on_device(carry: Any, order: jax.Array, examples: Any, span: Any, teacher: Any) -> Any:
            advance: Callable[..., Any] = functools.partial(step.advance, program, teacher=teacher)
            if self._per_device > 1:
                return jax.vmap(advance, in_axes=(0, 0, None, None))(carry, order, examples, span)
            # Without vmap, a network that has a device to itself takes the steps of a lone one.
            alone = jax.tree.map(lambda leaf: leaf[0], (carry, order))
            return jax.tree.map(lambda leaf: leaf[None], advance(*alone, examples, span))

        axes = (0, 0, 0, None, 0)
        return jax.pmap(on_device, "device", in_axes=axes, devices=self._devices, donate_argnums=0)
