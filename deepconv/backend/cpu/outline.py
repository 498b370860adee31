"""What a block of steps asks of its kernels, worked out from its shapes."""

import dataclasses
import functools
import math
from typing import Any

import jax.numpy as jnp

from deepconv.backend.cpu.codegen.processor import Processor
from deepconv.backend.cpu.epilogue import Chain, Epilogue
from deepconv.backend.cpu.pixels import Sums
from deepconv.backend.cpu.shapes import Problem
from deepconv.backend.sequence import Steps
from deepconv.backend.steps import Convolution, Pooling, Product, Shape


@dataclasses.dataclass(frozen=True)
class Outline(Steps):
    """Perhaps a convolution or a dense layer, then pixel steps and at most one pool."""

    processor: Processor

    needs_cpu = True

    @functools.cached_property
    def convolves(self) -> bool:
        return bool(self.steps) and isinstance(self.steps[0], Convolution | Product)

    @functools.cached_property
    def problem(self) -> Problem:
        """Without a convolution, that which changes nothing."""
        x, shape = self.arguments[0], self.arguments[0].shape
        shape = shape if len(shape) == 4 else (math.prod(shape[:-1]), 1, 1, shape[-1])
        kernel = self.arguments[1].shape if self.convolves else (shape[3], shape[3])
        step = next((s for s in self.steps if isinstance(s, Convolution)), Convolution())
        pool = next(((s.window, s.stride) for s in self.steps if isinstance(s, Pooling)), ())
        return Problem(shape, (1, 1, *kernel)[-4:], step, str(x.dtype), self.processor, *pool)

    @functools.cached_property
    def epilogue(self) -> Epilogue:
        steps = (*self.steps[self.convolves :], *[Sums()] * self.sums)
        shape, first = self.problem.output, not self.convolves
        for at, pool in enumerate(steps):
            if isinstance(pool, Pooling):
                front = Chain(steps[:at], shape, first, needed=not (pool.picks or pool.affine))
                pooled = pool.output_shape(front.shapes[-1])
                return Epilogue(front, pool, Chain(steps[at + 1 :], pooled, last=True))
        return Epilogue(Chain((), shape), None, Chain(steps, shape, first, last=True))

    @functools.cached_property
    def savings(self) -> dict[str, tuple[Shape, Any]]:
        """The shape and type of what is saved, by name: "front", "back" and "places"."""
        e, saved = self.epilogue, {}
        for name, chain in ("front", e.front), ("back", e.back):
            if chain.source == "saved":
                saved[name] = chain.shapes[chain.kept or 0], self.arguments[0].dtype
        return saved | ({"places": (e.back.shape, jnp.uint8)} if e.pool and e.pool.picks else {})
