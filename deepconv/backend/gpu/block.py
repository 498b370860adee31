"""Pallas kernels that take a max pool, elementwise steps and batch statistics in one pass.

A program walks along one row of the output with a tile of (examples, channels). Its sums are for
each example, so no thread needs another's values. These kernels have not yet run on a GPU.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl

from deepconv.backend.gpu import mosaic
from deepconv.backend.lowering import Arrays, Shapes
from deepconv.backend.sequence import Applied, Steps
from deepconv.backend.steps import Elementwise, Pooling, Step, widened

_TILE = 512
"""Four values for each thread of a warpgroup."""
_FEWEST_CHANNELS, _MOST_CHANNELS = 8, 128
_LARGEST_WINDOW = 4
"""A window's cells are all in registers at once."""


def cut(applied: Sequence[Applied]) -> list[list[Applied]]:
    """Cuts before each step that is not elementwise, and after it unless it can open a `Block`."""
    rows: list[list[Applied]] = [[]]
    for each in applied:
        if isinstance(each.step, Elementwise):
            rows[-1].append(each)
        else:
            rows += [[each]] if _opens_block(each.step) else [[each], []]
    return rows


def suits(x: jax.Array, applied: Sequence[Applied], *, sums: bool) -> bool:
    """Whether a `Block` can run a row of `cut`, and one of its passes has something to sum."""
    if x.ndim != 4 or x.dtype not in (jnp.float32, jnp.bfloat16):
        return False
    parameters = [parameter for _, own in applied for parameter in own]
    examples, channels = _tile(x.shape[3])
    return (
        (sums or bool(parameters))
        and mosaic.accepts(x, *parameters)
        and len(x) >= examples
        and channels >= _FEWEST_CHANNELS
        and all(s.traceable and (isinstance(s, Elementwise) or _opens_block(s)) for s, _ in applied)
        and all(p.shape == x.shape[3:] and p.dtype in (jnp.float32, x.dtype) for p in parameters)
    )


def _opens_block(step: Step) -> bool:
    """Windows must not overlap, so that one program writes the whole gradient of a cell."""
    if not isinstance(step, Pooling):
        return False
    return step.largest and step.stride == step.window <= _LARGEST_WINDOW


def _tile(channels: int) -> tuple[int, int]:
    """How many examples and channels a program takes."""
    width = math.gcd(channels, _MOST_CHANNELS)
    return _TILE // width, width


@dataclasses.dataclass(frozen=True)
class Block(Steps):
    """Perhaps a max pool, then any elementwise steps, then perhaps `channel_sums`."""

    @property
    def pool(self) -> Pooling | None:
        return next((step for step in self.steps if isinstance(step, Pooling)), None)

    def saved(self) -> Shapes:
        """A pool's places and, unless they are the result, its values."""
        y = self.results()[0]
        return [jax.ShapeDtypeStruct(y.shape, jnp.int8), y][: len(self.steps)] if self.pool else []

    def forward(self, arguments: Arrays, prepared: Arrays, *, save: bool) -> Arrays:
        def pixel(at: _Pixel, parameters: Arrays, inputs: Any, outputs: Any) -> Arrays:
            if pool := self.pool:
                cells = [cell.read_or(inputs[0], pool.outside) for cell in at.cells(pool.window)]
                value, place = mosaic.inlined(pool.choose, cells)
                for ref, kept in zip(outputs[1:], (place, value), strict=False):
                    at.write(ref, kept)
            else:
                value = at.read(inputs[0])
            y = mosaic.inlined(self._elementwise, value, parameters)
            at.write(outputs[0], y)
            return [y, y * y] if self.sums else []

        outputs = [self.results()[0], *(self.saved() if save else [])]
        (y, *saved), sums = self._each_pixel(
            pixel, arguments[1:], arguments[:1], outputs, 2 * self.sums
        )
        return [y, *([jnp.stack(sums, 1)] if self.sums else []), *saved]

    def backward(
        self, wanted: Sequence[bool], arguments: Arrays, kept: Arrays, gradients: Arrays
    ) -> Arrays:
        x, *given = arguments

        def pull(value: jax.Array, parameters: Arrays, gradient: jax.Array) -> Any:
            y, backward = jax.vjp(self._elementwise, value, parameters[: len(given)])
            if self.sums:
                to_sum, to_squares = parameters[len(given) :]
                gradient += to_sum + 2 * y * to_squares
            return backward(gradient)

        def pixel(at: _Pixel, parameters: Arrays, inputs: Any, outputs: Any) -> Arrays:
            value, gradient = at.read(inputs[0]), at.read(inputs[1])
            to_value, to_parameters = mosaic.inlined(pull, value, parameters, gradient)
            if wanted[0] and self.pool:
                place = inputs[2][at.index].astype(jnp.int32)
                for own, cell in enumerate(at.cells(self.pool.window)):
                    cell.write_inside(outputs[0], jnp.where(place == own, to_value, 0))
            elif wanted[0]:
                at.write(outputs[0], to_value)
            return list(itertools.compress(to_parameters, wanted[1:]))

        saved = kept[len(self.results()) :]
        value = x if not self.pool else saved[1] if len(saved) > 1 else kept[0]
        to_x, sums = self._each_pixel(
            pixel,
            [*given, *(jnp.unstack(gradients[1], axis=1) if self.sums else [])],
            [value, gradients[0], *saved[:1]],
            self.arguments[: wanted[0]],
            sum(wanted[1:]),
        )
        pairs = zip(sums, itertools.compress(given, wanted[1:]), strict=True)
        return [*to_x, *(each.sum(0).astype(parameter.dtype) for each, parameter in pairs)]

    def _elementwise(self, value: jax.Array, parameters: Arrays) -> jax.Array:
        for step, own in zip(self.steps, self.by_step([value, *parameters]), strict=True):
            if isinstance(step, Elementwise):
                value = widened(step.function(value, *own).astype(self.arguments[0].dtype))
        return value

    def _each_pixel(
        self,
        pixel: Callable[..., Arrays],
        parameters: Arrays,
        inputs: Arrays,
        outputs: Shapes,
        terms: int,
    ) -> tuple[Arrays, Arrays]:
        """Calls `pixel(position, tiles of parameters, input refs, output refs)` over the result.

        Parameters are (channels,) or (batch, channels).

        Returns:
            The outputs, and each example's sum over its pixels of the `terms` that `pixel` returns.
        """
        batch, height, width, channels = self.results()[0].shape
        tile = _tile(channels)
        across, down = channels // tile[1], pl.cdiv(batch, tile[0])

        def kernel(program: jax.Array, reads: Any, writes: Any) -> None:
            rest, row = lax.div(program, across * height), lax.rem(lax.div(program, across), height)
            # The last tile steps back into the batch. What two programs both write is the same.
            examples = pl.ds(jnp.minimum(rest * tile[0], batch - tile[0]), tile[0])
            own = pl.ds(lax.rem(program, across) * tile[1], tile[1])
            tiles = [ref[examples, own] for ref in reads[len(inputs) :]]

            def add(column: jax.Array, sums: Arrays) -> Arrays:
                found = pixel(
                    _Pixel(examples, row, column, own), tiles, reads[: len(inputs)], writes[terms:]
                )
                return [total + term for total, term in zip(sums, found, strict=True)]

            sums = lax.fori_loop(0, width, add, [jnp.zeros(tile, jnp.float32)] * terms)
            for ref, total in zip(writes, sums, strict=False):
                ref[examples, row, own] = total

        spread = [jnp.broadcast_to(widened(p), (batch, channels)) for p in parameters]
        rows = [jax.ShapeDtypeStruct((batch, height, channels), jnp.float32)] * terms
        found = mosaic.launch(kernel, down * height * across, [*inputs, *spread], [*rows, *outputs])
        return found[terms:], [each.sum(1) for each in found[:terms]]


@dataclasses.dataclass(frozen=True)
class _Pixel:
    """One pixel of a tile of examples and channels."""

    examples: pl.Slice | slice
    row: jax.Array
    column: jax.Array
    channels: pl.Slice | slice

    @property
    def index(self) -> tuple[Any, ...]:
        return self.examples, self.row, self.column, self.channels

    def cells(self, window: int) -> Iterator["_Pixel"]:
        """The pixels that a pool turns into this one. Some may lie beyond the image."""
        for i, j in itertools.product(range(window), repeat=2):
            yield dataclasses.replace(
                self, row=self.row * window + i, column=self.column * window + j
            )

    def read(self, ref: Any) -> jax.Array:
        return widened(ref[self.index])

    def write(self, ref: Any, value: jax.Array) -> None:
        ref[self.index] = value.astype(ref.dtype)

    def read_or(self, ref: Any, outside: float) -> jax.Array:
        row, column = (
            jnp.minimum(self.row, ref.shape[1] - 1),
            jnp.minimum(self.column, ref.shape[2] - 1),
        )
        value = dataclasses.replace(self, row=row, column=column).read(ref)
        return jnp.where(jnp.full(value.shape, self._inside(ref)), value, outside)

    def write_inside(self, ref: Any, value: jax.Array) -> None:
        pl.when(self._inside(ref))(lambda: self.write(ref, value))

    def _inside(self, ref: Any) -> jax.Array:
        return (self.row < ref.shape[1]) & (self.column < ref.shape[2])
