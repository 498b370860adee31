import contextlib

import jax
import numpy as np
import pytest

from deepconv import ops


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape, dtype="float32": rng.standard_normal(shape).astype(dtype)


@pytest.fixture
def assert_as_defined():
    """Compares what `function` returns on a GPU's path with what the plain definitions give."""

    def check(function, *arguments, tolerance=1e-5, context=contextlib.nullcontext):
        with ops.targeting("gpu"), context():
            found = jax.jit(function)(*arguments)
        with ops.plain_definitions():
            expected = jax.jit(function)(*arguments)
        for a, e in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            assert (a.shape, a.dtype) == (e.shape, e.dtype)
            a, e = np.asarray(a, float), np.asarray(e, float)
            np.testing.assert_allclose(a, e, rtol=0, atol=tolerance * np.nanmax(np.abs(e)))

    return check


@pytest.fixture
def with_gradients():
    """A function's results and its gradients, for fixed and unequal gradients of the results."""

    def uneven(y):
        return np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype)

    def wrap(function):
        def both(*arguments):
            y, backward = jax.vjp(function, *arguments)
            return y, backward(jax.tree.map(uneven, y))

        return both

    return wrap


def _grad(f):
    return jax.grad(lambda x: (f(x) ** 2).sum())


def _stacked(f):
    return lambda x: f(jax.numpy.stack([x, -x]))


def _sharded(f):
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("batch",))
    return jax.shard_map(f, mesh=mesh, in_specs=jax.P("batch"), out_specs=jax.P("batch"))


_TRANSFORMS = {
    "jvp": lambda f: lambda x: jax.jvp(f, (x,), (x[::-1],)),
    "vmap of grad": lambda f: _stacked(jax.vmap(_grad(f))),
    "grad of vmap": lambda f: _stacked(_grad(jax.vmap(f))),
    "hessian product": lambda f: lambda x: jax.jvp(_grad(f), (x,), (x[::-1],)),
    "grad of grad": lambda f: _grad(_grad(f)),
    "checkpoint": lambda f: _grad(jax.checkpoint(f)),
    "shard_map of grad": lambda f: _sharded(_grad(f)),
    "grad of shard_map": lambda f: _grad(_sharded(f)),
}


@pytest.fixture(params=_TRANSFORMS)
def transform(request):
    """Turns a function of a batch into another."""
    return _TRANSFORMS[request.param]
