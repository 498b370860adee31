import jax
import pytest

from deepconv.backend.cpu.codegen import processor


@pytest.fixture(autouse=True)
def kernels_that_are_not_stored():
    """Keeps hundreds of odd kernels out of the user's cache."""
    if reason := processor.obstacle():
        pytest.skip(f"no kernel runs here, since {reason}")
    before = jax.config.values["jax_enable_compilation_cache"]
    jax.config.update("jax_enable_compilation_cache", False)
    yield
    jax.config.update("jax_enable_compilation_cache", before)
