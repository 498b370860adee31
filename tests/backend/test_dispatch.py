"""Running a small program on the calling thread."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from deepconv import ops
from deepconv.backend.dispatch import synchronous_if_small

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU does this")


def slow(images):
    total = jax.lax.fori_loop(0, 3000, lambda _, x: jnp.sin(x) * 0.5 + 1, images)
    return synchronous_if_small(total, images)


def test_a_small_program_has_ended_when_its_call_returns():
    images = np.zeros((1, 32, 32, 3), "f4")
    program = jax.jit(slow).lower(images).compile()
    result = program(images)
    assert result.is_ready()
    np.testing.assert_allclose(result, 1.4987011, 1e-5)  # the root of x = 1 + sin(x) / 2
    assert "custom-call" not in program.as_text()  # so Python is never called back


@pytest.mark.parametrize(
    ("platform", "batch", "expected"), [("cpu", 16, True), ("cpu", 17, False), ("gpu", 1, False)]
)
def test_other_programs_stay_fit_for_the_compilation_cache(platform, batch, expected):
    with ops.targeting(platform):
        text = jax.jit(slow).lower(jax.ShapeDtypeStruct((batch, 32, 32, 3), "f4")).as_text()
    assert ("callback" in text) == expected
