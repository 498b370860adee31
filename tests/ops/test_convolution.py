import contextlib
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from deepconv import ops
from deepconv.backend import machine

FLOAT32, BFLOAT16 = jnp.dtype("float32"), jnp.dtype("bfloat16")
jit = functools.partial(jax.jit, compiler_options=ops.compiler_options())


def normal(*shape, dtype=FLOAT32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def with_gradients(function, *arguments):
    y, back = jax.vjp(function, *arguments)
    return y, *back(normal(*y.shape, dtype=BFLOAT16).astype(y.dtype))


def assert_near(actual, expected, tolerance):
    for a, e in zip(actual, expected, strict=True):
        assert a.shape == e.shape
        error = np.linalg.norm(np.asarray(a, np.float64) - np.asarray(e, np.float64))
        assert error <= tolerance * np.linalg.norm(np.asarray(e, np.float64))


def check(x, kernel, **options):
    convolve = functools.partial(ops.convolve, **options)

    @jit
    def both(x, kernel):
        with ops.plain_definitions():
            expected = with_gradients(convolve, x.astype(FLOAT32), kernel)
        return with_gradients(convolve, x, kernel), expected

    actual, expected = both(x, kernel)
    assert [array.dtype for array in actual] == [x.dtype, x.dtype, FLOAT32]
    assert_near(actual, expected, 2e-5 if x.dtype == FLOAT32 else 2**-7)


CASES = [
    {"stride": 2, "padding": 2, "dilation": 2},
    {"padding": 1},
    {"padding": 2},
    {"stride": 2, "padding": 1},
    {"stride": 3},
]


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16], ids=str)
@pytest.mark.parametrize("options", CASES, ids=str)
def test_the_chosen_algorithm_equals_the_definition(options, dtype):
    check(normal(9, 9, 8, 10, dtype=dtype), normal(3, 4, 10, 12), **options)


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_equal_the_definition(seed):
    draw = functools.partial(np.random.default_rng(seed).integers, 1)
    while True:
        sides, sizes = draw(13, 2), draw(6, 2)
        stride, padding, dilation = draw(4).item(), draw(6).item() - 1, draw(3).item()
        if all(sides + 2 * padding > (sizes - 1) * dilation):
            break
    batch, inputs, outputs = draw(5, 3).tolist()
    x, kernel = normal(batch, *sides.tolist(), inputs), normal(*sizes.tolist(), inputs, outputs)
    check(x, kernel, stride=stride, padding=padding, dilation=dilation)


def test_every_path_follows_the_formula():
    x, kernel = normal(2, 6, 7, 3), normal(2, 3, 3, 4)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 5), (1, 2))[:, ::2, ::2]
    expected = np.einsum("nhwiab,abio->nhwo", patches[..., ::2, ::2], kernel)
    for path in ops.targeting("cpu"), ops.targeting("gpu"), ops.plain_definitions():
        with path:
            actual = ops.convolve(x, kernel, stride=2, padding=1, dilation=2)
        assert_near([actual], [expected], 1e-6)


@pytest.mark.parametrize(("maps", "groups"), [(6, 1), (6, 3), (6, 6), (64, 2), (64, 64)])
def test_groups_and_tables_equal_a_kernel_with_zeros(maps, groups):
    x, kernel = normal(2, 5, 4, maps), normal(3, 2, maps // groups, 2 * maps)
    table = normal(maps, 2 * maps) > 0
    own = np.arange(maps)[:, None] // (maps // groups) == np.arange(2 * maps) // (
        2 * maps // groups
    )

    def full(x, kernel):
        with ops.plain_definitions():
            return ops.convolve(x, jnp.tile(kernel, (1, 1, groups, 1)) * (own & table)[None, None])

    grouped = functools.partial(ops.convolve, groups=groups, table=table)
    both = jit(lambda *arguments: [with_gradients(f, *arguments) for f in (grouped, full)])
    assert_near(*both(x, kernel), 2e-6)


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)], ids=str)
def test_vmap_in_bfloat16(axes):
    stacks = normal(2, 8, 6, 6, 8, dtype=BFLOAT16), normal(2, 3, 3, 8, 8)
    arguments = [stack if axis == 0 else stack[1] for stack, axis in zip(stacks, axes, strict=True)]
    one = functools.partial(with_gradients, functools.partial(ops.convolve, padding=1))
    actual = [array[1] for array in jax.jit(jax.vmap(one, axes))(*arguments)]
    assert_near(actual, jax.jit(one)(stacks[0][1], stacks[1][1]), 2**-8)


@pytest.mark.parametrize("split", [False, True])
def test_a_sharded_batch_gives_the_same_gradients(split):
    mesh = jax.make_mesh((2,), ("batch",), axis_types=(jax.sharding.AxisType.Auto,))
    x, kernel = normal(16, 8, 8, 16, dtype=BFLOAT16), normal(5, 5, 16, 16)

    def net(x, kernel):
        y = ops.max_pool(ops.convolve(x, kernel, padding=2), window=2).reshape(16, -1)
        return ops.dense(y, kernel.reshape(-1, 25))

    step = jit(functools.partial(with_gradients, net))
    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("batch")))
    with machine.splitting_batches(mesh if split else None):
        actual = step(sharded, kernel)
    assert_near(actual, step(x, kernel), 2**-7)


@pytest.mark.parametrize("outputs", [1, 9, 64])
def test_dense_sums_in_float32_whatever_surrounds_it(outputs):
    x, kernel = normal(40, 300, dtype=BFLOAT16), normal(40, outputs, dtype=BFLOAT16).astype(FLOAT32)
    actual = jax.jit(functools.partial(with_gradients, lambda x, k: ops.dense(x.T, k).T))(x, kernel)
    expected = with_gradients(lambda x, k: k.T @ x, x.astype(FLOAT32), kernel)
    assert [array.dtype for array in actual] == [BFLOAT16, BFLOAT16, FLOAT32]
    assert_near(actual[:2], expected[:2], 2**-8)
    assert_near(actual[2:], expected[2:], 1e-6)


@pytest.mark.parametrize("dtype", ["uint32", "int8", "float16"])
@pytest.mark.parametrize(
    ("operation", "shape"), [(ops.convolve, (2, 2, 2, 3)), (ops.dense, (2, 3))]
)
def test_a_kernel_of_any_type_is_taken_by_its_values(operation, shape, dtype):
    x, kernel = normal(2, 4, 4, 2), np.arange(math.prod(shape)).reshape(shape)
    assert_near([operation(x, kernel.astype(dtype))], [operation(x, kernel.astype(FLOAT32))], 1e-6)


@pytest.mark.parametrize(("side", "batch"), [(1500, 1), (30, 4000)])
def test_memory_stays_within_a_few_times_the_maps(side, batch):
    x = jax.ShapeDtypeStruct((batch, side, side, 32), FLOAT32)
    kernel = jax.ShapeDtypeStruct((7, 7, 32, 32), FLOAT32)
    compiled = jit(ops.convolve).lower(x, kernel).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * 4 * math.prod(x.shape)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_only_accelerators_use_xlas_convolution(platform):
    with ops.targeting(platform) if platform == "gpu" else contextlib.nullcontext():
        text = jax.jit(ops.convolve).lower(normal(2, 6, 6, 8), normal(3, 3, 8, 4)).as_text()
        has_kernels = platform == "cpu" and machine.has_fast_paths()
    assert ("stablehlo.convolution" in text) != has_kernels


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (np.ones((1, 5, 5, 2), np.uint8), {}, TypeError, "floating point"),
        (normal(5, 5, 2), {}, ValueError, "four axes NHWC"),
        (normal(1, 5, 5, 3), {}, ValueError, "3 input channels"),
        (normal(1, 2, 5, 2), {}, ValueError, "smaller kernel"),
        (normal(1, 5, 5, 2), {"stride": 0}, ValueError, "stride"),
        (normal(1, 5, 5, 2), {"padding": "SAME"}, ValueError, "padding"),
        (normal(1, 5, 5, 2), {"table": np.ones((4, 2), bool)}, ValueError, "table"),
    ],
)
def test_bad_arguments_are_named(x, options, error, message):
    with pytest.raises(error, match=message):
        ops.convolve(x, normal(3, 3, 2, 4), **options)
