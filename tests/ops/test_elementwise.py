import dataclasses
import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm as normal

from deepconv import ops
from deepconv.backend import fusion
from deepconv.backend.cpu.codegen import processor
from deepconv.ops.affine import add_bias

needs_kernels = pytest.mark.skipif(bool(processor.obstacle()), reason="no kernel runs here")


@pytest.mark.parametrize(
    ("sum_alpha", "expected"), [(1, [0.1667, 0.1333, 0.2143]), (1 / 3, [0.375, 0.3529, 0.5625])]
)
def test_alpha_multiplies_the_sum(sum_alpha, expected):
    y = ops.response_norm(jnp.array([1.0, 2, 3]), size=3, sum_alpha=sum_alpha, beta=1)
    np.testing.assert_allclose(y, expected, atol=1e-4)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("size", "beta", "dtype"), [(5, 0.75, "bfloat16"), (4, 0.75, "float32"), (25, 0.5, "float32")]
)
def test_response_norm_follows_its_formula(platform, size, beta, dtype):
    x, g = np.random.default_rng(0).normal(size=(2, 3, 4, 10)).astype(dtype)

    def formula(x):
        sums = [
            (x[..., max(0, i - size // 2) : i + (size + 1) // 2] ** 2).sum(-1) for i in range(10)
        ]
        return x / (2 + 0.3 * jnp.stack(sums, -1)) ** beta

    @functools.partial(jax.jit, static_argnums=0)
    def run(function, x):
        y, back = jax.vjp(function, x)
        return y, *back(g.astype(y.dtype))

    with ops.targeting(platform):
        norm = functools.partial(ops.response_norm, size=size, sum_alpha=0.3, beta=beta, offset=2)
        actual = run(norm, x)
    for a, expected in zip(actual, run(formula, x.astype("float32")), strict=True):
        assert a.dtype == dtype
        np.testing.assert_allclose(
            a.astype(float), expected, atol=1e-6 if dtype == "float32" else 1e-2
        )


def test_activations():
    x = np.array([-1, 0, 1, 3, 50], np.float32)
    tanh = np.tanh(2 * x.astype(float) / 3)
    np.testing.assert_allclose(ops.scaled_tanh(x), 1.7159 * tanh, 1e-6)
    slope = jax.vmap(jax.grad(ops.scaled_tanh))(x)
    np.testing.assert_allclose(slope, 1.7159 * 2 / 3 * (1 - tanh**2), atol=1e-6)
    np.testing.assert_array_equal(ops.relu(x), [0, 0, 1, 3, 50])
    np.testing.assert_array_equal(jax.vmap(jax.grad(ops.relu))(x), [0, 0, 1, 1, 1])


@needs_kernels
@pytest.mark.parametrize(("has_bfloat16", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_automatic_precision_suits_the_processor(monkeypatch, has_bfloat16, expected):
    host = dataclasses.replace(processor.host(), multiplies_bfloat16=has_bfloat16)
    monkeypatch.setattr(processor, "host", lambda: host)
    with ops.targeting("cpu"):
        assert ops.compute_dtype("auto") == expected
    assert ops.compute_dtype("float32") == "float32"
    with pytest.raises(ValueError, match="precision"):
        ops.compute_dtype("half")


@needs_kernels
def test_llvm_still_reports_the_feature_that_is_looked_up():
    from llvmlite import binding

    assert {"avx512bf16", "neon"} & set(binding.get_host_cpu_features())


def test_keys_come_first_and_options_are_keywords():
    for name in ops.__all__:
        parameters = inspect.signature(getattr(ops, name)).parameters
        assert "key" not in list(parameters)[1:]
        if "x" in parameters:
            positional = {n for n, p in parameters.items() if p.kind != p.KEYWORD_ONLY}
            assert positional <= {"key", "x", "kernel", "bias"}, name


@pytest.mark.parametrize("in_kernel", [False, True])
def test_exact_gelu_and_its_gradient_follow_the_normal_distribution(in_kernel):
    x = (
        np.concatenate([np.linspace(-8, 8, 3998), [-1e30, 1e30]])
        .astype("f4")
        .reshape(1, 20, 20, 10)
    )

    def gelu(x):  # after a bias, which makes a CPU run it in a kernel
        return ops.exact_gelu(add_bias(fusion.defer(x), jnp.zeros(10)) if in_kernel else x)

    y, back = jax.vjp(lambda x: fusion.computed(gelu(x)), x)
    wide = x.astype(float)
    np.testing.assert_allclose(y, wide * normal.cdf(wide), rtol=1e-6, atol=2e-6)
    (slope,) = back(jnp.ones_like(y))
    np.testing.assert_allclose(slope, normal.cdf(wide) + wide * normal.pdf(wide), atol=2e-6)
