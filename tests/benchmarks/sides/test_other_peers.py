"""The peers' LeNet-5, Maxout, locally connected and DropConnect layers do deepconv's work."""

import jax
import numpy as np
import pytest

from benchmarks import cases
from deepconv import nets

torch = pytest.importorskip("torch")
from benchmarks.sides.pytorch import layers as torch_layers  # noqa: E402

NET = nets.parse("6x8x8-16T3-SS2-4L3p1-MO2-84DC0.25-X1-RBF")
IMAGES = np.random.default_rng(0).integers(256, size=(3, 8, 8, 6), dtype=np.uint8)


def torch_net(net):
    return torch_layers.build(cases.describe(net.steps, net.input_shape))


@pytest.fixture(scope="module")
def reference():
    """The parameters, and the scores with mean weights, which is how the peers predict."""
    net = nets.parse(str(NET).replace("DC", "DM"))
    params = jax.jit(lambda x: nets.initialize(jax.random.key(0), net, x))(IMAGES / 255)["params"]
    forward = jax.jit(lambda x: nets.forward(net, {"params": params}, x, train=False)[0])
    kernels = [np.array(params[name]["kernel"]) for name in ("conv0", "local0", "dense0")]
    return kernels, np.asarray(forward(IMAGES / 255))


def test_torch_gives_deepconvs_scores(reference):
    (conv, local, dense), scores = reference
    module = torch_net(NET).eval().requires_grad_(False)
    weighted = [layer for layer in module if hasattr(layer, "weight")]
    for layer, kernel in zip(weighted, (conv.transpose(3, 2, 0, 1), local, dense.T), strict=True):
        layer.weight.copy_(torch.tensor(kernel))
        layer.bias.zero_()
    found = module(torch_layers.side_by_side(torch.tensor(IMAGES)[:, None], torch.float32))
    np.testing.assert_allclose(found, scores, rtol=1e-5)


def test_torch_draws_a_mask_for_each_example():
    torch.manual_seed(0)
    layer = torch_net(nets.parse("1x2x2-1DC0.5"))[0].requires_grad_(False)
    layer.weight.fill_(1)
    layer.bias.zero_()
    assert layer(torch.ones(10_000, 1, 2, 2)).var().item() == pytest.approx(1, abs=0.05)
