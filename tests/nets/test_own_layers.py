"""A user's layers, subclasses of built-in ones too, run as written or are refused by name."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from deepconv import nets, ops
from deepconv.nets.layers.activations import Activation
from deepconv.nets.rewrites import autoencoder, scanning

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).normal(size=(4, 10, 10, 2)).astype(np.float32)
initialize = jax.jit(nets.initialize, static_argnums=1)
forward = jax.jit(nets.forward, static_argnums=0, static_argnames=("train", "axis_name"))


def network(*parts):
    """Of notation and of layers, which then need no spelling."""
    tokens = (part.split("-") if isinstance(part, str) else [part] for part in parts)
    read = nets.sequence.read_layer
    return nets.Network(tuple(read(x) if isinstance(x, str) else x for xs in tokens for x in xs))


def subclass(kind, function):
    """A subclass of `kind` that computes `function(x)`."""
    return type(f"Own{kind.__name__}", (kind,), {"__call__": lambda self, x, scope: function(x)})


def normalized_corners(x):
    return (x / (1 + jnp.abs(x).sum(-1, keepdims=True)) - 0.1 * x.mean(1, keepdims=True))[
        :, ::2, ::2
    ]


def convolved(variables, images=IMAGES):
    own = variables["params"]["output"]
    return ops.convolve(images, own["kernel"]) + own["bias"][None, None, None]


class Leaky(Activation):
    def __call__(self, x, scope):
        slope = scope.parameter("slope", lambda: jnp.linspace(-1, 1, x.shape[-1]))
        return jnp.where(x > 0, x, x * jnp.broadcast_to(slope, x.shape))


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("kind", [nets.Pool, nets.MaxPool, nets.AveragePool, nets.StochasticPool])
def test_a_pool_gets_the_rectified_maps_as_nhwc(kind, train):
    net = network("8C3-RELU", subclass(kind, normalized_corners)(2))
    variables = initialize(KEY, net, IMAGES)
    scores, _ = forward(net, variables, IMAGES, train=train, key=KEY)
    expected = normalized_corners(jax.nn.relu(convolved(variables)))
    np.testing.assert_allclose(scores, expected, atol=1e-5)


@pytest.mark.parametrize("kind", [Activation, nets.Relu, nets.Tanh])
def test_an_activation_stays_before_the_pool(kind):
    net = network("8C3", subclass(kind, jax.nn.silu)(), "MP2")
    variables = initialize(KEY, net, IMAGES)
    expected = jax.nn.silu(convolved(variables)).reshape(4, 4, 2, 4, 2, 8).max((2, 4))
    np.testing.assert_allclose(forward(net, variables, IMAGES, train=True)[0], expected, atol=1e-5)


def test_l2_pooling_on_window_cells_has_its_gradient():
    def l2_pool(x):
        return jnp.sqrt(sum(cell**2 for cell in ops.window_cells(x, window=2)))

    lengths = np.sqrt((IMAGES**2).reshape(4, 5, 2, 5, 2, 2).sum((2, 4)))
    gradient = jax.jit(jax.grad(lambda x: l2_pool(x).sum()))(IMAGES)
    np.testing.assert_allclose(gradient, IMAGES / lengths.repeat(2, 1).repeat(2, 2), 1e-5)


def test_a_pool_may_keep_state_after_a_large_convolution():
    class Counting(nets.MaxPool):
        def __call__(self, x, scope):
            seen = scope.state("seen", lambda: jnp.zeros(()))
            if scope.train:
                seen.value += len(x)
            return super().__call__(x, scope)

    net, images = network("64C5p2-RELU", Counting(2), "3N"), np.tile(IMAGES, (8, 3, 3, 1))
    variables = initialize(KEY, net, images)

    def loss(params):
        scores, changed = nets.forward(net, variables | {"params": params}, images, train=True)
        return scores.sum(), changed

    gradients, changed = jax.jit(jax.grad(loss, has_aux=True))(variables["params"])
    assert changed["state"]["pool0"]["seen"] == 32
    assert np.any(gradients["conv0"]["kernel"])


@pytest.mark.parametrize("text", ["4C3-BN-RELU-3N", "R(2C3p1-BN)-3N-BN"])
def test_batch_norm_covers_all_the_devices_of_a_pmap(text):
    net = nets.parse(text)
    variables = initialize(KEY, net, IMAGES)

    def loss(params, images, axis_name=None):
        given = variables | {"params": params}
        scores, changed = nets.forward(net, given, images, train=True, axis_name=axis_name)
        return jnp.sin(scores).sum(), changed

    def on_a_device(images):
        gradients, changed = jax.grad(loss, has_aux=True)(variables["params"], images, "devices")
        return jax.lax.psum(gradients, "devices"), changed

    actual = jax.pmap(on_a_device, "devices")(IMAGES.reshape(2, 2, 10, 10, 2))
    expected = jax.jit(jax.grad(loss, has_aux=True))(variables["params"], IMAGES)
    for a, e in zip(*map(jax.tree.leaves, jax.device_get((actual, expected))), strict=True):
        np.testing.assert_allclose(a, [e, e], 1e-3, 1e-4)


def test_with_pooling_leaves_subclasses_alone():
    @dataclasses.dataclass(frozen=True)
    class Soft(nets.MaxPool):
        temperature: float = 1.0

    own = Soft(2, temperature=3.0), subclass(nets.Residual, jnp.abs)((nets.MaxPool(1),))
    swapped = network("MP1", *own, "R(MP1)").with_pooling("average")
    assert swapped == network("AP1", *own, "R(AP1)")


@pytest.mark.parametrize(
    "layer",
    [
        subclass(nets.MaxPool, normalized_corners)(2),
        subclass(nets.Conv, jnp.abs)(4, 1),
        subclass(nets.GlobalMaxPool, lambda x: x.min((1, 2)))(),
        subclass(nets.BatchNorm, lambda x: x - x.mean((1, 2), keepdims=True))(),
        subclass(nets.Residual, jnp.abs)((nets.Relu(),)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_scanning_refuses_a_subclass_by_name(layer):
    with pytest.raises(ValueError, match=f"layer 2.*{type(layer).__name__} is a layer of your own"):
        scanning.scanner(network("4C3", layer, "2N"), (10, 10, 2))


def test_scanning_runs_an_activation_with_its_own_parameters():
    net = network("4C3", Leaky(), "MP2-4C2", Leaky(), "2N")
    variables = initialize(KEY, net, IMAGES[:, :8, :8])
    scores, _ = forward(
        scanning.scanner(net, (8, 8, 2)).net, variables, IMAGES[:, :9, :9], train=False
    )
    for top, left in np.ndindex(2, 2):
        expected, _ = forward(
            net, variables, IMAGES[:, top : top + 8, left : left + 8], train=False
        )
        np.testing.assert_allclose(scores[:, top, left], expected, atol=1e-5)


def unexplained(net):
    options = {"corrupt": jnp.asarray, "train": False, "key": None, "weights": None}
    errors = functools.partial(autoencoder.unexplained, net, dtype="float32", **options)
    return jax.jit(errors)(initialize(KEY, net, IMAGES), IMAGES)[0]


def test_an_autoencoder_runs_an_activation_as_written_and_refuses_other_subclasses():
    own = unexplained(network("4C3", subclass(nets.Relu, jax.nn.gelu)(), "MP2-2N"))
    np.testing.assert_allclose(own, unexplained(network("4C3-GELU-MP2-2N")), 1e-4)
    with pytest.raises(ValueError, match="pool with MP, not OwnMaxPool"):
        unexplained(network("4C3", subclass(nets.MaxPool, normalized_corners)(2), "2N"))
    with pytest.raises(ValueError, match="built-in convolutions"):
        autoencoder.encoder(network(subclass(nets.Conv, jnp.abs)(2, 1), "2N"))


@pytest.mark.parametrize("before", ["5DC0", "5DC0-LINEAR"])
def test_an_activation_after_dropconnect_has_the_same_parameters_in_both_modes(before):
    net = network(before, Leaky(), "2N")
    variables = initialize(KEY, net, IMAGES)
    both = [forward(net, variables, IMAGES, train=train, key=KEY)[0] for train in (False, True)]
    np.testing.assert_allclose(*both, atol=1e-5)


@pytest.mark.parametrize("fitted", ["STD", "MEAN", "W2", "ZCA"])
def test_a_fitted_layer_refuses_an_array_of_ones(fitted):
    with pytest.raises(ValueError, match=f"{fitted} is fitted.*real training images"):
        nets.initialize(KEY, nets.parse(f"{fitted}-2N"), jnp.ones((1, 4, 4, 3)))


def test_a_constant_channel_is_not_magnified():
    sample = IMAGES * np.float32([3, 0]) + np.float32(0.3)
    factor = nets.initialize(KEY, nets.parse("STD"), sample)["state"]["standardize0"]["factor"]
    np.testing.assert_allclose(factor, [1 / sample[..., 0].std(), 1], 1e-5)


def test_a_layer_that_changes_the_shape_must_say_so():
    net = network(subclass(nets.Layer, normalized_corners)(), "2N")
    with pytest.raises(ValueError, match=r"into \(5, 5, 2\).*define output_shape"):
        initialize(KEY, net, IMAGES)


def test_an_array_in_place_of_an_initializer_gets_the_remedy():
    class Gain(nets.Layer):
        def __call__(self, x, scope):
            return x * scope.parameter("gain", jnp.ones(()))

    with pytest.raises(TypeError, match="'gain' must come from a function"):
        initialize(KEY, network(Gain()), IMAGES)


def test_a_layer_that_is_no_dataclass_gets_the_remedy():
    class Undecorated(nets.Layer):
        width: int
        spelling = "UNDECORATED{width}"

    with pytest.raises(TypeError, match=r"no field 'width'.*@dataclasses.dataclass"):
        nets.parse("UNDECORATED3-2N")


def test_an_unknown_layer_may_be_one_that_was_not_imported():
    with pytest.raises(ValueError, match="--import=FILE"):
        nets.parse("NOTIMPORTED3-2N")
