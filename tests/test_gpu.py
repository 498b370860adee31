"""A GPU's numbers against the CPU's. Its float32 products are TF32, with 10 bits of mantissa."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepconv as dc
from deepconv import nets, ops
from deepconv.backend import fusion
from deepconv.ops import batch_norm

pytestmark = pytest.mark.gpu

NET = "STD-16C3p1-BN-GELU-MP2-R(16C3p1-TANH)-LRN3-AP3s2-32N-4N"


@pytest.fixture(autouse=True, scope="module")
def _needs_gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("no GPU")


@contextlib.contextmanager
def on(platform):
    device = jax.devices(platform)[0]
    with jax.default_device(device), ops.targeting(platform):
        yield device


def computed(platform, function, *arguments):
    with on(platform) as device:
        result = jax.jit(function)(*jax.device_put(arguments, device))
    assert all(leaf.devices() == {device} for leaf in jax.tree.leaves(result))
    return jax.device_get(result)


def distance(actual, expected):
    """The length of the difference of two trees, as a share of the second's."""
    a, b = (np.concatenate(jax.tree.leaves(tree), axis=None) for tree in (actual, expected))
    return np.linalg.norm(a.astype(float) - b) / np.linalg.norm(b)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def with_gradients(function, *arguments):
    value, backward = jax.vjp(function, *arguments)
    return value, *backward(normal(*value.shape).astype(value.dtype))


@pytest.fixture(scope="module")
def quadrants():
    rng = np.random.default_rng(0)
    labels = np.arange(250) % 4
    bright = np.kron(np.eye(4)[labels].reshape(-1, 2, 2), np.ones((6, 6)))
    images = 60 * bright[..., None] + rng.integers(0, 196, (250, 12, 12, 3))
    return dc.data.Dataset(images.astype(np.uint8), labels)


def test_operations_without_products():
    functions = {
        "max": functools.partial(ops.max_pool, window=3, stride=2),
        "average": functools.partial(ops.average_pool, window=3, stride=2),
        "weighted": functools.partial(ops.weighted_pool, window=3, stride=2),
        "norm": functools.partial(ops.response_norm, size=3, sum_alpha=0.1, beta=0.75, offset=1),
        "tanh": ops.scaled_tanh,
        "dropout": lambda x: ops.dropout(jax.random.key(0), x, rate=0.3),
    }

    def run(x):
        return {name: with_gradients(function, x) for name, function in functions.items()}

    gpu, cpu = (computed(platform, run, normal(4, 12, 12, 16)) for platform in ("gpu", "cpu"))
    distances = {name: distance(gpu[name], cpu[name]) for name in functions}
    assert max(distances.values()) < 1e-4, distances


def test_stochastic_pooling_draws_with_the_slides_probabilities():
    x = np.zeros((512, 3, 3, 32), np.float32)
    x[:, 0, 0], x[:, 2, 1] = 1.6, 2.4

    def run(x):
        drawn, backward = jax.vjp(lambda x: ops.stochastic_pool(jax.random.key(0), x, window=3), x)
        return drawn, *backward(jnp.ones_like(drawn))

    drawn, gradient = computed("gpu", run, x)
    np.testing.assert_array_equal(gradient, x == drawn)
    assert drawn.min() == np.float32(1.6)
    assert np.mean(drawn > 2) == pytest.approx(0.6, abs=0.02)


def test_convolutions():
    def run(x, kernel):
        padded = functools.partial(ops.convolve, padding=1)
        grouped = functools.partial(ops.convolve, stride=2, groups=2)
        return *with_gradients(padded, x, kernel), *with_gradients(grouped, x, kernel[:, :, :8])

    arguments = normal(32, 6, 6, 16), normal(3, 3, 16, 16)
    gpu, cpu = (computed(platform, run, *arguments) for platform in ("gpu", "cpu"))
    assert max(map(distance, gpu, cpu, strict=True)) < 3e-3


def test_scores_and_gradients_of_a_network(quadrants):
    net, images = nets.parse(NET), quadrants.images[:32].astype(np.float32) / 255
    variables = computed("cpu", lambda x: nets.initialize(jax.random.key(0), net, x), images)

    def run(dtype, variables, images):
        def scores(params):
            changed = {**variables, "params": params}
            return nets.forward(net, changed, images, train=True, dtype=dtype)[0]

        return with_gradients(scores, variables["params"])

    cpu = computed("cpu", functools.partial(run, jnp.float32), variables, images)
    # Rounding changes the winner of a few windows, which moves gradients more than scores.
    for dtype, score_limit, gradient_limit in (jnp.float32, 5e-3, 0.05), (jnp.bfloat16, 0.04, 0.2):
        gpu = computed("gpu", functools.partial(run, dtype), variables, images)
        assert distance(gpu[0], cpu[0]) < score_limit, dtype
        assert distance(gpu[1], cpu[1]) < gradient_limit, dtype


def test_dropconnect_uses_the_same_masks():
    def run(*arguments):
        return with_gradients(functools.partial(ops.dropconnect, jax.random.key(0)), *arguments)

    arguments = normal(70, 300), normal(300, 50), normal(50)
    gpu, cpu = (computed(platform, run, *arguments) for platform in ("gpu", "cpu"))
    assert max(map(distance, gpu, cpu, strict=True)) < 1e-4


@pytest.fixture
def hopper():
    if not str(jax.devices()[0].compute_capability).startswith(("9.", "10.")):
        pytest.skip("the Pallas kernels need a Hopper or Blackwell GPU")


@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize(("dtype", "limit"), [(jnp.float32, 1e-4), (jnp.bfloat16, 0.02)])
@pytest.mark.parametrize("shape", [(100, 31, 31, 64), (67, 6, 5, 24), (5, 8, 8, 256)])
def test_pallas_kernels_against_the_definitions(shape, dtype, limit):
    def stage(x, gain, bias):
        x = ops.max_pool(fusion.defer(x), window=2)
        x, mean, variance = batch_norm.batch_moments(x, jnp.ones(shape[0]))
        return fusion.computed(ops.gelu(batch_norm.normalize(x, mean, variance, gain, bias, 1e-5)))

    run = functools.partial(with_gradients, stage)
    arguments = normal(*shape).astype(dtype), *normal(2, shape[-1])
    with ops.pallas_kernels():
        assert "mosaic_gpu" in jax.jit(run).lower(*arguments).as_text()
        found = computed("gpu", run, *arguments)
    with ops.plain_definitions():
        expected = computed("gpu", run, *arguments)
    for a, e in zip(found, expected, strict=True):
        assert distance(a, e.astype(float)) < limit


@pytest.mark.usefixtures("hopper")
def test_training_with_pallas_kernels(quadrants):
    net = "64C3p1-MP2-BN-GELU-64C3p1-BN-GELU-4N"
    recipe = dc.Recipe(net, optimizer=dc.SGD(0.02), epochs=1, batch_size=32, precision="float32")
    fit = functools.partial(dc.fit, jax.random.key(0), recipe, quadrants, devices=1, progress=False)
    with ops.pallas_kernels():
        fused = fit()
    assert distance(fused.variables["params"], fit().variables["params"]) < 5e-3


def test_a_few_steps_and_prediction(quadrants):
    recipe = dc.Recipe(NET, optimizer=dc.SGD(0.02), epochs=1, batch_size=32, precision="float32")

    def trained(platform):
        with on(platform) as device:
            model = dc.fit(jax.random.key(0), recipe, quadrants, devices=[device], progress=False)
            return model, model.predict(quadrants.images[:32])

    (gpu, gpu_answers), (cpu, cpu_answers) = trained("gpu"), trained("cpu")
    assert gpu.history[0]["loss"] == pytest.approx(cpu.history[0]["loss"], rel=0.01)
    assert distance(gpu.variables["params"], cpu.variables["params"]) < 5e-3
    np.testing.assert_allclose(gpu_answers, cpu_answers, atol=0.02)


def test_two_members_learn_at_once_with_the_defaults(quadrants):
    distort = dc.image.Distort(rotate_degrees=5)
    recipe = dc.Recipe("16C3p1-RELU-SP3s2-D0.1-4N", distort=distort, epochs=5, batch_size=32)
    members = [dc.training.Member(jax.random.key(seed), recipe) for seed in range(2)]
    models = dc.training.fit_members(members, quadrants, devices=1, per_device=2, progress=False)
    assert distance(models[0].variables, models[1].variables) > 0.5
    assert all(model.history[-1]["train_error"] < 10 for model in models)
