"""Exported models in onnxruntime, against `predict`."""

import collections
import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

import deepconv as dc
from deepconv import image, nets
from deepconv.model.inference import net_input_shape

SHAPE = (17, 14, 3)
NETS = [
    "STD-W2-GELU-8C3p1-MP2-BN-GELU-R(8C3p1-BN-RELU-MP1)-GMP-X0.5-10N",
    "MEAN-6C3s2p2g3-RELU-SP3s2-LRN3a0.5-6C2p1t2-RELU-WP2s3-LRN4a1b0.5-GAP-D0.5-10N",
    "CAT(4C3p1-RELU-UP2+2C1-RELU-BUP2)-10N",
    "6C3-TANH-SS2-16T3-LINEAR-AP3s2-84N-RBF",
    "ZCA-4C3-MO2-MP3s2-3L3p1-12DC0.5-RELU-12DC0.2-12DM0.5-X4-SIGMOID-BN-MO3-10N",
    "6C3b0-MP3s2p1-R(8C3s2p1-LN-ERFGELU-LS+AP3s2p1-8C1)-RELU-WP2p1-GAP-LN-10N",
]
STEPS = (
    image.Resize(12, 13),
    image.Conorm(),
    image.LocalContrastNorm(),
    image.GlobalContrastNorm(),
    image.EdgeMaps(),
    image.HatMaps(5),
    image.Pad(15),
)
REFUSED_STEPS = (image.Clahe(), image.Histeq(), image.Imadjust(), image.NormalizeWidth(8))


def random_model(net, seed=0, preprocess=(), views=image.Views(), **fields):  # noqa: B008
    """Weights of a size that neither saturates the probabilities nor flattens them."""
    net, rng = nets.parse(net) if isinstance(net, str) else net, np.random.default_rng(seed)

    def draw(path, leaf):
        if path[-1].key in ("variance", "gain", "factor"):
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        spread = np.prod(leaf.shape[:-1]) ** -0.5 if leaf.ndim > 1 else 0.1
        return rng.normal(0, spread, leaf.shape).astype(np.float32)

    shapes = nets.as_net(net).variable_shapes(net_input_shape(SHAPE, preprocess, views))
    variables = jax.tree.map_with_path(draw, shapes)
    classes = ("=1+1", "猫", *"cdefghij")
    return dc.Model(net, variables, SHAPE, classes, preprocess, views, **fields)


def check_export(model, path):
    """Returns how often each operator occurs."""
    model.export(path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    images = np.random.default_rng(0).integers(0, model.peak + 1, (7, *SHAPE), model.pixel_type)
    images[0] = 0
    expected = model.predict(images)
    assert np.ptp(expected, axis=0).max() > 2e-3, "the image must matter to the answer"
    for count in (1, 3, 7):
        (got,) = session.run(None, {"images": images[:count]})
        np.testing.assert_allclose(got, expected[:count], atol=2e-5)
        np.testing.assert_array_equal(got.argmax(1), expected[:count].argmax(1))
    assert (
        tuple(json.loads(session.get_modelmeta().custom_metadata_map["classes"])) == model.classes
    )
    return collections.Counter(node.op_type for node in onnx.load(path).graph.node)


def test_every_kind_of_layer_and_step_is_tested():
    tested = {type(x) for net in NETS for x in nets.sequence.every_layer(nets.parse(net).layers)}
    ours = {
        kind for kind in nets.layer.spelled().values() if kind.__module__.startswith("deepconv.")
    }
    assert tested == {kind for kind in ours if not kind.samples_at_test}
    steps = {kind for kind in image.Step.__subclasses__() if kind.__name__ in image.__all__}
    assert {*map(type, STEPS + REFUSED_STEPS)} == steps


@pytest.mark.parametrize("net", NETS)
def test_layers_become_ordinary_operators(net, tmp_path):
    operators = check_export(random_model(net), tmp_path / "model.onnx")
    kinds = collections.Counter(map(type, nets.sequence.every_layer(nets.parse(net).layers)))
    convolving = nets.Conv, nets.Whiten, nets.TableConv, nets.BilinearUpsample
    assert operators["Conv"] == sum(kinds[kind] for kind in convolving)
    assert operators["MaxPool"] == kinds[nets.MaxPool]
    weighted = kinds[nets.WeightedPool] + kinds[nets.StochasticPool]
    assert (
        operators["AveragePool"] == kinds[nets.AveragePool] + kinds[nets.Subsample] + 2 * weighted
    )
    if net == NETS[0]:
        assert operators["Transpose"] == 1


def test_a_committee_with_filters_views_and_16_bits(tmp_path):
    deep = {"peak": 4095, "pixel_type": "uint16"}
    views = image.Views(crop=10, corners=True, flip=True, shift_pixels=1, blur=True)
    members = [
        random_model("4C3-MP2-10N", preprocess=STEPS, **deep),
        random_model("4C3-MP2-10N", seed=1, views=views, **deep),
    ]
    check_export(dc.Committee(members), tmp_path / "committee.onnx")


def test_subclasses_of_layers_are_exported_as_written(tmp_path):
    class Range(nets.MaxPool):
        def __call__(self, x, scope):
            return super().__call__(x, scope) + super().__call__(-x, scope)

    class Silu(nets.Relu):
        def __call__(self, x, scope):
            return nn.silu(x)

    class Gated(nets.Residual):
        def __call__(self, x, scope):
            return x / 2 if isinstance(self.layers[0], nets.MaxPool) else x

    layers = nets.Conv(4, 3), Silu(), Range(3, 2), Gated((nets.MaxPool(1),)), nets.Dense(10)
    check_export(random_model(nets.Network(layers)), tmp_path / "own.onnx")


class Own(nn.Module):
    sorts: bool = False

    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.silu(nn.Conv(4, (3, 3))(x)), (2, 2), (2, 2))
        x = nn.LayerNorm()(x.reshape(x.shape[0], -1))
        return nn.Dense(10)(jnp.sort(x) if self.sorts else x)


def test_a_linen_module(tmp_path):
    assert check_export(random_model(Own()), tmp_path / "own.onnx")["MaxPool"] == 1
    with pytest.raises(ValueError, match="JAX's sort"):
        random_model(Own(sorts=True)).export(tmp_path / "sorts.onnx")


class Applying(nn.Module):
    function: object

    @nn.compact
    def __call__(self, x):
        return nn.Dense(10)(self.function(x).astype(float).reshape(x.shape[0], -1))


@pytest.mark.parametrize(
    ("primitive", "function"),
    [
        ("and", lambda x: x.astype(int) & 1),
        ("not", lambda x: ~x.astype(int)),
        ("select_n", lambda x: jax.lax.select_n((x > 0.5).astype(int), x, -x)),
        ("reduce_window_sum", lambda x: nn.avg_pool(x, (2, 2), padding=[(2, 2), (2, 2)])),
        ("conv_general_dilated", lambda x: nn.Conv(2, (3, 3), padding=[(-1, 0), (0, 0)])(x)),
    ],
)
def test_what_onnxruntime_could_not_run_is_refused(primitive, function, tmp_path):
    with pytest.raises(ValueError, match=f"JAX's {primitive} "):
        random_model(Applying(function)).export(tmp_path / "model.onnx")


def test_the_maximum_of_whole_numbers(tmp_path):
    net = Applying(lambda x: jnp.maximum((4 * x).astype(jnp.uint32), 0))
    check_export(random_model(net), tmp_path / "model.onnx")


@pytest.mark.parametrize("step", REFUSED_STEPS, ids=repr)
def test_histograms_and_widths_are_refused_by_name(step, tmp_path):
    model = dc.Model(nets.parse("2N"), {}, SHAPE, ("a", "b"), (step,))
    with pytest.raises(ValueError, match=type(step).__name__):
        model.export(tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


def test_sampling_is_refused_by_name(tmp_path):
    model = dc.Model(nets.parse("4C3-RELU-SP2-2N"), {}, SHAPE, ("a", "b"))
    with pytest.raises(ValueError, match=r"DP2.*samples at test time"):
        model.with_pooling("stochastic", draws=3).export(tmp_path / "model.onnx")


def test_another_file_is_kept(tmp_path):
    path, model = tmp_path / "model.onnx", random_model("10N")
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        model.export(path)
    assert path.read_text() == "mine"
    model.export(path, overwrite=True)
    model.export(path)  # the same content loses nothing


def test_a_pool_that_is_written_on_window_cells(tmp_path):
    class Soft(nets.Pool):
        def __call__(self, x, scope):
            cells = jnp.stack(dc.ops.window_cells(x, outside=-1e4, **self.geometry(scope)))
            return (jax.nn.softmax(cells, 0) * cells).sum(0)

    net = nets.Network((nets.Conv(4, 3), Soft(3, 2), nets.Dense(10)))
    check_export(random_model(net), tmp_path / "own.onnx")
