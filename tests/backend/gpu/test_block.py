"""The Pallas kernels: interpreted against the plain definitions, and lowered for CUDA."""

import functools

import jax
import numpy as np
import pytest

from deepconv import nets, ops
from deepconv.backend.fusion import computed, defer, with_sums
from deepconv.ops.affine import add_bias, scale_and_shift
from deepconv.ops.batch_norm import batch_moments, normalize


def pool_and_sums(x, gain, bias):
    y, sums = with_sums(ops.max_pool(defer(x), window=2))
    return computed(y), sums


def bias_pool_and_sums(x, gain, bias):
    y, sums = with_sums(ops.max_pool(ops.relu(add_bias(defer(x), bias)), window=3))
    return computed(y), sums


def normalize_and(activation, x, gain, bias):
    return computed(activation(scale_and_shift(defer(x), gain, bias)))


BLOCKS = {
    "pool, sums": pool_and_sums,
    "pool, bias, relu, sums": bias_pool_and_sums,
    "sums": lambda x, gain, bias: with_sums(x),
    "gelu": functools.partial(normalize_and, ops.gelu),
    "sigmoid, tanh": functools.partial(normalize_and, lambda x: ops.scaled_tanh(ops.sigmoid(x))),
}
SHAPES = [((5, 5, 7, 128), "float32"), ((67, 4, 1, 24), "float32"), ((9, 3, 4, 192), "bfloat16")]


def stage(x, gain, bias):
    x, mean, variance = batch_moments(ops.max_pool(defer(x), window=2), np.ones(len(x), "float32"))
    return computed(ops.gelu(normalize(x, mean, variance, gain, bias, 1e-5)))


def kernels_for_cuda(function, *arguments):
    with ops.targeting("gpu"):
        lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
    return lowered.as_text().count("custom_call @mosaic_gpu")


@pytest.fixture
def inputs(normal):
    return lambda shape, dtype="float32": (normal(*shape, dtype=dtype), *normal(2, shape[-1]))


@pytest.fixture
def check(assert_as_defined):
    return functools.partial(assert_as_defined, context=ops.pallas_kernels)


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize(("shape", "dtype"), SHAPES)
def test_both_passes_are_right_and_lower(name, shape, dtype, inputs, with_gradients, check):
    function, (x, *parameters) = with_gradients(BLOCKS[name]), inputs(shape, dtype)
    x = (4 * x).round() / 4  # with ties
    check(function, x, *parameters, tolerance=2e-5 if dtype == "float32" else 2**-6)
    with ops.pallas_kernels():
        assert kernels_for_cuda(function, x, *parameters) == 2


@pytest.mark.parametrize("wanted", [0, 2, (0, 1, 2)])
def test_a_stage_of_a_batch_normalised_net(wanted, inputs, check):
    gradient = jax.grad(lambda *arguments: (stage(*arguments) ** 2).sum(), wanted)
    check(gradient, *inputs((9, 5, 4, 64)), tolerance=2e-5)


def test_a_nan_stays_in_its_own_example(inputs, check):
    x, *parameters = inputs((9, 4, 4, 64))
    x[3, 1, 2, 5] = np.nan
    check(pool_and_sums, x, *parameters)


def test_transformations(transform, inputs, check):
    x, gain, bias = inputs((8, 3, 4, 128))
    check(transform(lambda x: stage(x, gain, bias)), x, tolerance=1e-4)


@pytest.mark.parametrize(("check_vma", "kernels"), [(False, 2), (True, 0)])
def test_they_run_inside_a_shard_map_that_does_not_check(check_vma, kernels, inputs, check):
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("batch",))
    specs = {"in_specs": (jax.P("batch"), jax.P(), jax.P()), "out_specs": jax.P("batch")}
    sharded = jax.shard_map(stage, mesh=mesh, check_vma=check_vma, **specs)
    arguments = inputs((8, 3, 2, 128))
    check(sharded, *arguments)
    with ops.pallas_kernels():
        assert kernels_for_cuda(sharded, *arguments) == kernels


def test_they_are_off_by_default(inputs):
    arguments = inputs((8, 4, 4, 64))
    assert kernels_for_cuda(stage, *arguments) == 0
    with ops.pallas_kernels():
        assert kernels_for_cuda(stage, *arguments) == 2


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((64, 4, 4, 12), "float32"), ((3, 4, 4, 128), "float32"), ((8, 4, 4, 64), "float16")],
)
def test_xla_takes_what_fills_no_tile(shape, dtype, inputs, check):
    check(stage, *inputs(shape, dtype), tolerance=2e-3)
    with ops.pallas_kernels():
        assert kernels_for_cuda(stage, *inputs(shape, dtype)) == 0


def test_xla_takes_overlapping_windows_and_leaves_the_sums(inputs, with_gradients, check):
    def function(x):
        return with_sums(ops.max_pool(defer(x), window=3, stride=2))[1]

    x, *_ = inputs((8, 6, 5, 64))
    check(with_gradients(function), x)
    with ops.pallas_kernels():
        assert kernels_for_cuda(function, x) == 1


def test_a_networks_gradient_reaches_both_kernels_in_both_passes():
    net, images = nets.parse("64C3p1-MP2-BN-GELU-4N"), np.zeros((8, 5, 5, 3), "float32")
    with ops.plain_definitions():
        variables = jax.eval_shape(lambda: nets.initialize(jax.random.key(0), net, images))

    def loss(variables):
        return nets.forward(net, variables, images, train=True, dtype="bfloat16")[0].sum()

    with ops.pallas_kernels():
        assert kernels_for_cuda(jax.grad(loss), variables) == 4
