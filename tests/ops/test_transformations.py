"""Every operation on awkward inputs, under JAX's transformations and in a user's own module."""

import functools
import warnings

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from deepconv.ops.pieces import map_pieces

from deepconv import ops

KEY = jax.random.key(0)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


X = normal(1, 4, 3, 2)
OPERATIONS = {
    "convolve": lambda x: ops.convolve(x, normal(2, 3, 2, 3), padding=1),
    "dense": lambda x: ops.dense(x, normal(2, 3)),
    "locally_connected": lambda x: ops.locally_connected(x, normal(6, 8, 3), size=2),
    "max_pool": functools.partial(ops.max_pool, window=2, stride=1),
    "average_pool": functools.partial(ops.average_pool, window=2),
    "weighted_pool": functools.partial(ops.weighted_pool, window=2),
    "stochastic_pool": functools.partial(ops.stochastic_pool, KEY, window=2),
    "response_norm": functools.partial(ops.response_norm, size=3, sum_alpha=0.3),
    "scaled_tanh": ops.scaled_tanh,
    "maxout": functools.partial(ops.maxout, pieces=2),
    "dropout": functools.partial(ops.dropout, KEY, rate=0.3),
    "dropconnect": lambda x: ops.dropconnect(KEY, x, normal(2, 3), normal(3)),
    "dropconnect_inference": lambda x: ops.dropconnect_inference(
        x, normal(2, 3), normal(3), activation=ops.relu
    ),
}
each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


@each_operation
def test_second_derivatives_equal_differences_of_gradients(operation):
    gradient = jax.grad(lambda x: (operation(x) ** 2).sum())
    x, direction = X.astype("f4"), normal(24).reshape(X.shape).astype("f4")

    @jax.jit
    def both(x):
        below, above = jax.vmap(gradient)(jnp.stack([x - 1e-3 * direction, x + 1e-3 * direction]))
        return jax.grad(lambda x: jnp.vdot(gradient(x), direction))(x), (above - below) / 2e-3

    actual, expected = both(x)
    assert np.any(expected)
    np.testing.assert_allclose(actual, expected, atol=2e-3 * np.abs(expected).max())


@each_operation
def test_numpys_float64_is_taken_as_float32_and_integers_are_refused(operation):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        y, (dx,) = jax.eval_shape(lambda: (y := operation(X), jax.vjp(operation, X)[1](y)))
    assert y.dtype == dx.dtype == np.float32
    with pytest.raises(TypeError, match="floating point"):
        operation(X.astype(np.int32))


@pytest.mark.parametrize("name", ["response_norm", "dropconnect_inference", "average_pool"])
def test_squares_and_sums_do_not_overflow_float16(name):
    operation, x = OPERATIONS[name], (5000 * X).astype(np.float16)
    actual, expected = jax.jit(lambda x: (operation(x), operation(x.astype("float32"))))(x)
    assert actual.dtype == np.float16
    np.testing.assert_allclose(actual, expected, 2e-3, 1e-4)


@pytest.mark.parametrize("name", ["max_pool", "average_pool", "weighted_pool"])
def test_forward_mode_is_refused_and_never_zero(name):
    def loss(x):
        return (OPERATIONS[name](x) ** 2).sum()

    for transformed in jax.jacfwd(loss), jax.hessian(loss):
        with pytest.raises(TypeError, match="forward-mode"):
            jax.jit(transformed).lower(X)


def test_second_derivatives_of_pieces_in_bfloat16_are_refused_and_never_zero():
    def loss(weight):
        x = jnp.ones((1, 1, 4, 1), jnp.bfloat16)
        return map_pieces(lambda w, x, _: (w * w * x).astype(x.dtype), weight, x, 2).sum()

    with pytest.raises(TypeError, match="need float32"):
        jax.eval_shape(jax.grad(jax.grad(loss)), 1.0)


def test_in_a_users_module_in_bfloat16():
    class Own(nn.Module):
        @nn.compact
        def __call__(self, x):
            kernel = self.param("kernel", nn.initializers.normal(1), (2, 2, 2, 4))
            x = ops.convolve(x, kernel)
            drawn = ops.stochastic_pool(self.make_rng("dropout"), x, window=1)
            return ops.max_pool(drawn, window=3), ops.relu(x).max((1, 2), keepdims=True)

    @jax.jit
    def both(x):
        variables, module = Own().init({"params": KEY, "dropout": KEY}, x), nn.remat(Own)()

        def total(variables, way):
            return module.apply(variables, x, rngs={"dropout": KEY})[way].sum()

        return [jax.grad(total)(variables, way)["params"]["kernel"] for way in (0, 1)]

    actual, expected = both(X.astype(jnp.bfloat16))
    assert actual.dtype == np.float32 and np.any(actual)
    np.testing.assert_array_equal(actual, expected)
