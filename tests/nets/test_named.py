"""The named networks against the sizes that their papers give."""

import jax
import pytest

from deepconv import nets


def sides(name, kind):
    return [after[0] for layer, _, after in nets.named(name).stages() if isinstance(layer, kind)]


def test_lenet5_layer_by_layer():
    net = nets.named("lenet5")
    counts = [layer.parameter_count(shape) for layer, shape, _ in net.stages()]
    assert counts == [156, 12, 1516, 32, 48120, 10164, 0]
    assert "-".join(map(str, net.steps)).count("TANH") == 6
    # A connection is a weight or a bias in use, and subsampling has five for each output.
    biases, subsampled = 6 * 28**2 + 16 * 10**2 + 120 + 84, 6 * 14**2 + 16 * 5**2
    assert net.multiplications() + biases + 4 * subsampled == 340_908


@pytest.mark.parametrize(
    ("name", "hundredths_of_a_million"),
    [
        ("mlp-1000-500", 134),
        ("mlp-1500-1000-500", 326),
        ("mlp-2000-1500-1000-500", 669),
        ("mlp-2500-2000-1500-1000-500", 1211),
        ("mlp-9x1000", 886),
    ],
)
def test_big_mlps(name, hundredths_of_a_million):
    assert nets.named(name).parameter_count() // 10_000 == hundredths_of_a_million


def test_alexnet_has_sixty_million_parameters():
    assert nets.named("alexnet").parameter_count() == 60_965_224
    assert sides("alexnet", nets.Conv) == [55, 27, 13, 13, 13]


@pytest.mark.parametrize(
    ("name", "weights", "biases"),
    [
        ("dropout-mnist", 784 * 800 + 800 * 800 + 8000, 1610),
        ("dropconnect-mnist", 784 * 800 + 800 * 800 + 8000, 1610),
        ("dropout-cifar10", 25 * 64 * (3 + 64 + 64) + 16 * 576 * 16 + 2560, 192 + 256 + 10),
        ("dropconnect-cifar10", 25 * 32 * (3 + 32 + 64) + 1024 * 64 + 640, 128 + 64 + 10),
        ("maxout-mnist", (784 + 240) * 1200 + 2400, 2410),
        ("maxout-mnist-conv", 96 * (64 + 64 * 48 + 25 * 48) + 24 * 9 * 10, 298),
        (
            "chinese",
            900 + 4 * (100 * 200 + 200 * 300 + 300 * 400) + 1600 * 500 + 500 * 3755,
            1500 + 3755,
        ),
    ],
)
def test_counts_follow_from_the_papers_layers(name, weights, biases):
    assert nets.named(name).parameter_count() == weights + biases


@pytest.mark.parametrize("name", nets.NAMED)
def test_every_net_reads_back_and_has_the_parameters_it_counts(name):
    net = nets.named(name)
    assert nets.parse(str(net)) == net
    leaves = jax.tree.leaves(net.variable_shapes(net.input_shape)["params"])
    unconnected = 25 * (6 * 16 - 60) * (name == "lenet5")
    assert sum(leaf.size for leaf in leaves) == net.parameter_count() + unconnected


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="lenet5, mlp-1000-500"):
        nets.named("vgg")
