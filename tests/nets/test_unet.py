import jax
import numpy as np
import pytest

from deepconv import nets, ops
from deepconv.nets.rewrites.convolutional import reach


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
@pytest.mark.parametrize(("factor", "size"), [(1, (2, 3)), (2, (1, 4)), (3, (4, 5))])
def test_upsampling_and_its_gradient_agree_with_resizing(method, factor, size):
    rng, shape = np.random.default_rng(0), (2, size[0] * factor, size[1] * factor, 3)
    x, slope = rng.normal(size=(2, *size, 3)).astype("f4"), rng.normal(size=shape).astype("f4")

    def both(function):
        y, back = jax.vjp(function, x)
        return y, back(slope)[0]

    ours = jax.jit(
        lambda: both(lambda x: ops.upsample(x, factor=factor, bilinear=method != "nearest"))
    )
    theirs = jax.jit(lambda: both(lambda x: jax.image.resize(x, shape, method)))
    for found, expected in zip(ours(), theirs(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("levels", [1, 3, 5])
@pytest.mark.parametrize("scale", [1 / 16, 0.3, 0.5, 1, 2, 3])
def test_a_unet_keeps_the_size_and_reads_back(levels, scale):
    net = nets.unet(3, 4, size=50, levels=levels, scale=scale)
    assert net.output_shape() == (*net.input_shape[:2], 4)
    assert nets.parse(str(net)) == net
    assert net.input_shape[0] % reach(net, net.input_shape).multiple == 0


@pytest.mark.parametrize("scale", [0, -1, 30, float("nan")])
def test_a_size_is_not_taken_for_a_scale(scale):
    with pytest.raises(ValueError, match="not a size"):
        nets.unet(1, 2, scale=scale)
