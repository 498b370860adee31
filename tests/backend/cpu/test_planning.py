import math

import jax
import pytest

from deepconv import ops
from deepconv.backend.cpu import planning
from deepconv.backend.cpu.codegen import compiler, processor
from deepconv.backend.cpu.codegen.processor import Processor
from deepconv.backend.cpu.shapes import Problem
from deepconv.backend.steps import Convolution

AVX2 = Processor("x86-64-v3", "", 8, 16)


def points(batch, side, channels):
    shapes = (batch, side, side, channels), (5, 5, channels, 80)
    algorithm, _ = planning.choose(Problem(*shapes, Convolution(), "float32", AVX2), passes=0)
    return algorithm.points


def test_the_cost_model_weighs_the_batch_and_the_channels():
    assert points(96, 14, 80) > points(96, 14, 1)
    assert points(1, 6, 80) == 1


@pytest.mark.parametrize(("side", "batch"), [(1500, 1), (30, 4000)])
def test_working_memory_is_less_than_the_maps(monkeypatch, side, batch):
    """XLA's analysis of memory cannot see it."""
    sizes, launch = [], compiler.launch

    def measured(kernel, results, *arguments):
        dtypes = [str(array.dtype) for array in (*arguments, *results)]
        traced = compiler.trace(kernel, dtypes, processor.host())
        sizes.append(traced.shared + 2 * traced.private)
        return launch(kernel, results, *arguments)

    monkeypatch.setattr(compiler, "launch", measured)
    x = jax.ShapeDtypeStruct((batch, side, side, 32), "float32")
    kernel = jax.ShapeDtypeStruct((7, 7, 32, 32), "float32")
    jax.jit(jax.grad(lambda *both: ops.convolve(*both).var(), (0, 1))).lower(x, kernel)
    assert 0 < max(sizes) < 4 * math.prod(x.shape)
