"""What becomes of a function that the kernels have no instructions for."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from deepconv import ops
from deepconv.backend import fusion, lowering, steps
from deepconv.ops import pooling


@jax.custom_jvp
def odd_gradient(x):
    return 2 * x


odd_gradient.defjvps(lambda tangent, _, x: tangent * jnp.cos(x))


@dataclasses.dataclass(frozen=True)
class Activation(steps.Elementwise):
    of: object

    def function(self, x, /, *_):
        return self.of(x)


class OddPool(pooling._Max):
    """Its backward kernel could be traced, but would read places that were never saved."""

    def pick(self, cells, /, *_):
        value, _ = super().pick(cells)
        return value, [jnp.sign(cell - value) == 0 for cell in cells]


STEPS = {
    "sin": Activation(jnp.sin),
    "cos": Activation(odd_gradient),
    "pow": Activation(lambda x: (x * x + 1) ** 0.3),
    "scan": Activation(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: y * 0.5 + x, x)),
    "sign": OddPool(2, 2),
}


@pytest.mark.parametrize("primitive", STEPS)
def test_an_unknown_primitive_gets_the_definition_and_one_warning(caplog, primitive):
    def loss(x, kernel):
        y = fusion.apply(STEPS[primitive], ops.convolve(fusion.defer(x), kernel))
        return jnp.sum(fusion.computed(y) ** 2)

    rng, both = np.random.default_rng(0), jax.value_and_grad(loss, (0, 1))
    arguments = rng.standard_normal((2, 4, 4, 3), "f4"), rng.standard_normal((1, 1, 3, 5), "f4")
    lowering._warn_once.cache_clear()
    actual = jax.jit(both)(*arguments)
    with ops.plain_definitions():
        expected = jax.jit(both)(*arguments)
    for found, wanted in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    assert caplog.text.count("warning:") == caplog.text.count(repr(primitive)) == 1
