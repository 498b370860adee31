"""Every operation on awkward inputs, under JAX's transformations and in a user's own module."""

import functools
import warnings

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from deepconv import ops
from deepconv.ops import affine, batch_norm
from deepconv.ops.layer_norm import layer_norm

KEY = jax.random.key(0)
QUICK = {"xla_backend_optimization_level": 0}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def normalized(x):
    x, mean, variance = batch_norm.batch_moments(x, jnp.ones(len(x), "f4"))
    return batch_norm.normalize(x, mean, variance, *normal(2, 2).astype("f4"), 1e-5)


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
    "layer_norm": lambda x: layer_norm(x, *normal(2, 2).astype("f4"), 0.1),
    "scaled_tanh": ops.scaled_tanh,
    "sigmoid": ops.sigmoid,
    "gelu": ops.gelu,
    "maxout": functools.partial(ops.maxout, pieces=2),
    "dropout": functools.partial(ops.dropout, KEY, rate=0.3),
    "dropconnect": lambda x: ops.dropconnect(KEY, x, normal(2, 3), normal(3)),
    "dropconnect_inference": lambda x: ops.dropconnect_inference(
        x, normal(2, 3), normal(3), activation=ops.relu
    ),
}
each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
STEPS = OPERATIONS | {
    "relu": ops.relu,
    "bias": lambda x: affine.add_bias(x, normal(2).astype("f4")),
    "batch_norm": normalized,
}
STACK = normal(2, *X.shape).astype("f4")


def loss_of(operation):
    return lambda x: jnp.sin(operation(x)).sum()


def by_slices(function):
    return lambda stack: jax.tree.map(lambda *ys: jnp.stack(ys), *map(function, stack))


def mapped_over_devices(function):
    mesh = jax.make_mesh((2,), ("batch",), axis_types=(jax.sharding.AxisType.Auto,))
    split = jax.P("batch")
    return jax.shard_map(function, mesh=mesh, in_specs=split, out_specs=split)


def under_transformations(operation, stack):
    loss, (x, direction) = loss_of(operation), stack
    on_devices = mapped_over_devices(lambda part: operation(part[0])[None])
    return {
        "grad": jax.value_and_grad(loss)(x),
        "vmap": jax.vmap(jax.value_and_grad(loss), -1)(jnp.moveaxis(stack, 0, -1)),
        "grad of vmap": jax.grad(loss_of(jax.vmap(operation)))(stack),
        "jvp": jax.jvp(operation, (x,), (direction,)),
        "hessian": jax.hessian(loss)(x),
        "checkpoint": jax.grad(jax.checkpoint(loss))(x),
        "grad of shard_map": jax.value_and_grad(loss_of(on_devices))(stack),
    }


def assert_same(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, a), e in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        assert a.dtype == e.dtype and np.any(e), path
        np.testing.assert_allclose(a, e, 1e-4, 1e-5, err_msg=str(path))


@pytest.mark.parametrize("name", STEPS)
def test_transformations_give_what_they_give_for_the_definition(name):
    run = jax.jit(functools.partial(under_transformations, STEPS[name]), compiler_options=QUICK)
    actual = run(STACK)
    with ops.plain_definitions():
        assert_same(actual, run(STACK))


@pytest.mark.parametrize("name", STEPS)
def test_every_way_of_running_gives_the_same(name):
    function = jax.value_and_grad(loss_of(STEPS[name]))
    with ops.plain_definitions():
        expected = jax.jit(jax.vmap(function))(STACK)
    assert_same(by_slices(function)(STACK), expected)
    assert_same(jax.pmap(function)(STACK), expected)
    exported = jax.export.export(jax.jit(function))(STACK[0])
    assert "custom_call @deepconv" not in exported.mlir_module()
    assert_same(by_slices(exported.call)(STACK), expected)
    for setting in jax.disable_jit, jax.enable_x64, jax.debug_nans:
        with setting(True):
            assert_same(by_slices(function)(STACK), expected)


def test_debug_nans_names_the_operation_in_a_definition():
    x = np.full((1, 2, 2, 1), np.inf, np.float32)
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="encountered in conv"):
        ops.convolve(x, np.zeros((1, 1, 1, 1), np.float32))


@pytest.mark.parametrize("name", ["convolve", "dense", "max_pool", "weighted_pool", "maxout"])
def test_float64_keeps_its_digits(name):
    with jax.enable_x64(True):
        loss, (x, direction) = jax.jit(loss_of(OPERATIONS[name])), normal(2, *X.shape)
        slope = np.vdot(jax.grad(loss)(x), direction)
        difference = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
        assert slope == pytest.approx(difference.item(), rel=1e-8)


@pytest.mark.parametrize("operation", [ops.convolve, ops.dense])
def test_shared_weights_get_the_gradient_of_every_device(operation):
    x, kernel = STACK[:, 0], normal(*(2, 2, 2, 3)[2 * (operation is ops.dense) :]).astype("f4")

    def gradients(spread):
        def loss(x, kernel):
            return jnp.sin(spread(lambda x: operation(x, kernel))(x)).sum()

        return jax.jit(jax.grad(loss, (0, 1)))(x, kernel), jax.jit(jax.hessian(loss, 1))(x, kernel)

    assert_same(gradients(mapped_over_devices), gradients(lambda function: function))


@pytest.mark.parametrize("name", ["convolve", "dense", "average_pool"])
def test_a_linear_operation_can_be_transposed(name):
    y, back = jax.vjp(OPERATIONS[name], STACK[0])
    assert_same(jax.linear_transpose(OPERATIONS[name], STACK[0])(y), back(y))


@pytest.mark.parametrize("name", ["convolve", "dense", "max_pool", "response_norm", "maxout"])
def test_an_export_takes_any_batch(name):
    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 4, 3, 2"), "float32")
    exported = jax.export.export(jax.jit(OPERATIONS[name]))(images)
    assert_same(exported.call(STACK[:, 0]), OPERATIONS[name](STACK[:, 0]))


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
def test_forward_mode_equals_reverse_mode(name):
    loss = loss_of(OPERATIONS[name])
    forward, reverse = (jax.jit(way(loss))(STACK[0]) for way in (jax.jacfwd, jax.jacrev))
    assert_same(forward, reverse)


def test_second_derivatives_in_bfloat16():
    def loss(weight):
        y = ops.convolve(jnp.ones((4, 1, 1, 1), jnp.bfloat16), weight.reshape(1, 1, 1, 1))
        return (y * y).sum()

    assert jax.grad(jax.grad(loss))(jnp.float32(1)) == 8


@pytest.mark.parametrize("name", STEPS)
def test_in_a_users_module(name):
    class Own(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(2)(STEPS[name](nn.Dense(2)(x)))

    def gradients(x):
        variables = Own().init(KEY, x)
        return jax.grad(loss_of(lambda variables: nn.remat(Own)().apply(variables, x)))(variables)

    actual = jax.jit(gradients, compiler_options=QUICK)(STACK[0])
    with ops.plain_definitions():
        assert_same(actual, jax.jit(gradients, compiler_options=QUICK)(STACK[0]))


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
