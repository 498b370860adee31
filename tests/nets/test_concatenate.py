import jax
import numpy as np
import pytest

from deepconv import nets


def test_each_branch_gets_the_input_and_its_own_variables():
    net = nets.parse(notation := "CAT(LINEAR+3C1-RELU+2C1)-LINEAR")
    images = np.random.default_rng(0).normal(size=(2, 4, 4, 5)).astype("f4")
    variables = nets.initialize(jax.random.key(0), net, images)
    own = variables["params"]["concatenate0"]
    one, two = (images @ np.asarray(own[f"branch{n}"]["conv0"]["kernel"][0, 0]) for n in (1, 2))
    expected = np.concatenate([images, one.clip(0), 1.7159 * np.tanh(2 / 3 * two)], -1)
    found, _ = nets.forward(net, variables, images, train=False)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert (str(net), net.output_shape((4, 4, 5))) == (notation, (4, 4, 10))
    assert net.parameter_count((4, 4, 5)) == sum(x.size for x in jax.tree.leaves(variables))


def test_branches_of_different_sizes_are_refused():
    with pytest.raises(ValueError, match="must give one size, but give 1x4x4 and 2x6x6"):
        nets.parse("1x8x8-CAT(MP2+2C3)-2N")
