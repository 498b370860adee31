"""An accelerator's DropConnect, run on the CPU against its definition."""

import functools

import jax
import pytest

from deepconv import ops
from deepconv.backend.gpu import masked


def dropconnect(x, kernel, bias, rate=0.5):
    return ops.dropconnect(jax.random.key(0), x, kernel, bias, rate=rate)


@pytest.mark.parametrize(("rate", "words"), [(0.5, 2**22), (0.25, 100), (0, 1)])
def test_any_blocks_use_the_definitions_masks(
    rate, words, monkeypatch, normal, with_gradients, assert_as_defined
):
    monkeypatch.setattr(masked, "_BLOCK_WORDS", words)
    function = with_gradients(functools.partial(dropconnect, rate=rate))
    assert_as_defined(function, normal(35, 13), normal(13, 9), normal(9))


def test_memory_stays_far_below_that_of_the_masks():
    batch, side = 4096, 4096
    arguments = [jax.ShapeDtypeStruct(s, "float32") for s in [(batch, side), (side, side), (side,)]]
    step = jax.value_and_grad(lambda *arguments: (dropconnect(*arguments) ** 2).sum(), (0, 1))
    with ops.targeting("gpu"):
        memory = jax.jit(step).lower(*arguments).compile().memory_analysis()
    assert memory.temp_size_in_bytes < batch * side * side / 32
