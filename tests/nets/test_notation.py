import dataclasses
import functools
import math

import jax
import numpy as np
import pytest

from deepconv import nets, settings


def random_net(seed):
    """The notation of a net that fits images of 16x16x2."""
    rng = np.random.default_rng(seed)

    def some(*choices):
        return [choice for choice in choices if rng.random() < 0.4]

    tokens = some("MEAN", "STD", "W2e0.00001")
    for _ in range(rng.integers(1, 3)):
        maps = 2 * rng.integers(1, 9)
        tokens += [f"{maps}C{rng.integers(1, 3)}" + "".join(some("s2", "p1", "g2"))]
        tokens += some(f"R({maps}C3p1-BN-R({maps}C1))", "BNm0.6", "GELU", "LRN3a0.0001b0.5k2")
        tokens += some(rng.choice(["MP2s1", "AP2s1", "RELU-SP2s1", "RELU-WP2s1"]), "X0.125")
    return "-".join([*tokens, *some(rng.choice(["GAP", "GMP"]), "7N", "LINEAR", "D0.25"), "10N"])


def test_random_nets_print_back_as_they_were_written():
    for text in map(random_net, range(300)):
        net = nets.parse(f"2x16x16-{text}")
        assert str(net) == f"2x16x16-{text}"
        typed = nets.parse(f" {net}\n".swapcase().replace("-", " \u2013 "))
        assert (typed, hash(typed)) == (net, hash(net))


@pytest.mark.parametrize("seed", range(6))
def test_counts_and_shapes_are_those_of_the_real_variables(seed):
    net, images = nets.parse(random_net(seed)), np.zeros((2, 16, 16, 2), np.float32)
    variables = jax.eval_shape(lambda x: nets.initialize(jax.random.key(0), net, x), images)
    sizes = [math.prod(leaf.shape) for leaf in jax.tree.leaves(variables["params"])]
    assert sum(sizes) == net.parameter_count((16, 16, 2))
    scores, _ = jax.eval_shape(functools.partial(nets.forward, net, train=False), variables, images)
    assert scores.shape == (2, *net.output_shape((16, 16, 2)))


def test_a_block_with_a_shortcut_prints_and_counts_both_paths():
    text = "2x8x8-MP3s2p1-R(4C3s2p1b0-LNe0.001-ERFGELU-LSi0.1+R(2C1+AP1)-4C1s2)-GAP-3N"
    net = nets.parse(text.lower().replace("+", " + "))
    assert str(net) == text
    sizes = [math.prod(x.shape) for x in jax.tree.leaves(net.variable_shapes((8, 8, 2))["params"])]
    assert net.parameter_count() == sum(sizes) == (72 + 8 + 4) + (6 + 12) + 15
    assert net.multiplications() == 72 * 4 + 4 * 16 + 8 * 4 + 12
    assert str(net.with_pooling("max")) == text.replace("AP1", "MP1")


def test_a_connection_table_counts_only_its_connections():
    (conv,) = nets.parse("12C3t2").layers
    table = conv.table(5)
    assert (table.sum(0) == 2).all()
    assert table.any(1).all()
    assert conv.parameter_count((8, 8, 5)) == 9 * table.sum() + 12


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("4C3-MP2-9N-2N", "4C3-TANH-MP2-9N-TANH-2N"),
        ("4C3-MP2-BN-GELU-9N-LINEAR-2N", "4C3-MP2-BN-GELU-9N-LINEAR-2N"),
        ("4C3-R(4C1)-RELU-2C1-GAP", "4C3-TANH-R(4C1)-RELU-2C1-GAP"),
    ],
)
def test_scaled_tanh_follows_hidden_layers_that_name_no_activation(text, steps):
    assert "-".join(map(str, nets.parse(text).steps)) == steps


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1x8x8-4C5-MP2-4C3-2N", "layer 3, 4C3, does not fit its 4x2x2 input"),
        ("1x8x8-4C7-MP3-2N", "layer 2, MP3, does not fit its 4x2x2 input"),
        ("1x8x8-9N-4C1", "4C1, does not fit its 9 input: it needs rows and columns"),
        ("3x8x8-4C3g2", "4C3g2.*2 groups must divide"),
        ("3x8x8-4C3t5", "4C3t5.*at least 5 input channels"),
        ("1x8x8-R(1C3)", r"R\(1C3\).*must keep that shape"),
        ("1x8x8-R(2C1+2C1s2)", "must match its shortcut's 2x4x4, but gives 2x8x8"),
        ("R(2C1+2C1+2C1)", "several shortcuts"),
        ("R(2C1+)", "'' is not a layer"),
        ("R(RELU+2C1)-SP1", "SP1 reads activations as probabilities"),
        ("MP3p2", "at most half of the window"),
        ("4C3b2", "bias must be 0 or 1"),
        ("4C3-SP2-2N", "SP2 reads activations as probabilities"),
        ("4C3-RELU-BN-WP2-2N", "WP2 reads activations as probabilities"),
        ("4C3-POOL-2N", "'POOL' is not a layer"),
        ("4C3--2N", "'' is not a layer"),
        ("0C3", "maps must be positive"),
        ("2.5N", "whole number"),
        ("4C3s1s2", "stride twice"),
        ("D1-2N", "D1: the share dropped"),
        ("R(4C3", "brackets"),
        ("1x8x8", "at least one layer"),
        ("1x999x999-99999N", "99999N takes the network past the limit"),
        ("R(" * 9 + "1C1" + ")" * 9, "8 levels"),
        pytest.param("9N-" * 5000, "10,000 characters", id="too long"),
    ],
)
def test_refusals_name_the_layer(text, message):
    with pytest.raises(ValueError, match=message):
        nets.parse(text)


def test_a_stated_input_must_be_the_datas():
    with pytest.raises(ValueError, match="does not fit its 3x8x8 input"):
        nets.parse("1x8x8-2N").output_shape((8, 8, 3))


def test_pooling_is_swapped_inside_blocks_too():
    net = nets.parse("4C3-RELU-SP3s2-R(RELU-MP1)-GAP-2N")
    assert str(net.with_pooling("average")) == "4C3-RELU-AP3s2-R(RELU-AP1)-GAP-2N"
    assert net.with_pooling("stochastic").samples_at_test
    assert not net.samples_at_test
    with pytest.raises(ValueError, match="write RELU before it"):
        nets.parse("4C3-MP2-2N").with_pooling("weighted")


@pytest.fixture
def define(monkeypatch):
    """Defines a layer as a user would, and takes it out of the notation afterwards."""
    monkeypatch.setattr(settings, "_REGISTRY", list(settings._REGISTRY))

    def define(text):
        @dataclasses.dataclass(frozen=True)
        class Own(nets.Layer):
            slope: float = 0.1
            spelling = text

        return Own

    return define


def test_a_layer_that_is_defined_again_replaces_the_first(define):
    define("OWN{slope}")
    second = define("OWN{slope}")
    assert nets.parse("OWN0.2-2N").layers[0] == second(0.2)


def test_a_field_in_the_spelling_may_have_a_default(define):
    assert str(define("OWN{slope}")()) == "OWN0.1"


@pytest.mark.parametrize("text", ["LN", "LS"])
def test_a_layer_norm_or_scale_of_your_own_keeps_its_spelling(define, text):
    own = define(text)
    assert nets.parse(f"{text}-2N").layers[0] == own()


def test_a_spelling_that_is_taken_is_refused(define):
    with pytest.raises(ValueError, match="reads as Dropout"):
        define("d{slope}")
