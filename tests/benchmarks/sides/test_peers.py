"""The peers must do the same work as deepconv, or their speeds mean nothing."""

import json
from importlib.util import find_spec

import jax
import numpy as np
import pytest

from benchmarks import cases
from benchmarks.sides.job import Spec, Variant
from deepconv import nets

torch = pytest.importorskip("torch")
from benchmarks.sides.pytorch import layers as torch_layers  # noqa: E402
from benchmarks.sides.pytorch import throughput as with_torch  # noqa: E402

NETS = [
    "3x14x14-6C3p1-RELU-SP3s2-LRN4a0.3-8C2g2-MP3s2-7N-D0.5-3N",
    "2x13x13-4C3s2-BN-GELU-MP2-R(4C3p1-LINEAR)-AP2-LRN3a0.2b0.5k2-GAP-3N-X0.5",
]


@pytest.fixture(scope="module", params=NETS)
def reference(request):
    """A net, its kernels and biases in order, raw images, and deepconv's scores."""
    net, rng = nets.parse(request.param), np.random.default_rng(0)
    images = rng.integers(256, size=(4, *net.input_shape), dtype=np.uint8)
    variables = jax.jit(lambda x: nets.initialize(jax.random.key(0), net, x))(images / 255)
    variables = jax.tree.map(np.array, variables)
    weighted = list(with_kernels(variables["params"]))
    for layer in weighted:
        layer["bias"] += rng.normal(0, 0.1, layer["bias"].shape)
    scores = jax.jit(lambda v, x: nets.forward(net, v, x, train=False)[0])(variables, images / 255)
    return net, weighted, images, np.asarray(scores)


def with_kernels(params):
    """Layers in the order in which the nets above run them: convolutions, then dense ones."""

    def walk(tree):
        if "kernel" in tree:
            yield tree
        for _, child in sorted(tree.items()):
            if isinstance(child, dict):
                yield from walk(child)

    return sorted(walk(params), key=lambda layer: -layer["kernel"].ndim)


def torch_net(net, members=1):
    return torch_layers.build(cases.describe(net.steps, net.input_shape), members).eval()


def test_torch_gives_deepconvs_scores(reference):
    net, weighted, images, scores = reference
    module = torch_net(net)
    theirs = [m for m in module.modules() if isinstance(m, torch.nn.Conv2d | torch.nn.Linear)]
    with torch.no_grad():
        for layer, ours in zip(theirs, weighted, strict=True):
            axes = (3, 2, 0, 1) if ours["kernel"].ndim == 4 else (1, 0)
            layer.weight.copy_(torch.tensor(ours["kernel"].transpose(axes)))
            layer.bias.copy_(torch.tensor(ours["bias"]))
        found = module(torch_layers.side_by_side(torch.tensor(images)[:, None], torch.float32))
    np.testing.assert_allclose(found, scores, atol=1e-4)


@pytest.mark.parametrize("notation", NETS)
def test_a_grouped_committee_equals_its_members(notation):
    torch.manual_seed(0)
    net = nets.parse(notation)
    members, grouped = [torch_net(net) for _ in range(3)], torch_net(net, 3)
    images = torch.randint(256, (2, 3, *net.input_shape), dtype=torch.uint8)
    with torch.no_grad():
        for whole, *parts in zip(*(m.parameters() for m in (grouped, *members)), strict=True):
            whole.copy_(torch.cat(parts))
        inputs = [
            torch_layers.side_by_side(x, torch.float32) for x in (images, *images.split(1, 1))
        ]
        apart = [member(x) for member, x in zip(members, inputs[1:], strict=True)]
        torch.testing.assert_close(grouped(inputs[0]), torch.cat(apart, 1))


def test_torchs_stochastic_pool_draws_in_proportion_and_routes_gradients():
    torch.manual_seed(0)
    pool = torch_net(nets.parse("2x6x6-SP3s2"))
    x = (torch.randn(1, 2, 6, 6).relu().repeat(4000, 1, 1, 1)).to(memory_format=torch.channels_last)
    expected = pool(x[:1])[0]
    drawn = pool.train()(x.requires_grad_())
    torch.testing.assert_close(drawn.mean(0), expected, atol=0.05, rtol=0)
    weights = torch.rand_like(drawn)
    (gradient,) = torch.autograd.grad(drawn, x, weights)
    # Each output is one input, so this holds only if its gradient goes to that input.
    torch.testing.assert_close((gradient * x).sum((2, 3)), (weights * drawn).sum((2, 3)))


@pytest.mark.parametrize("layout", ["loop", "grouped"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_torch_step_changes_every_weight(monkeypatch, precision, layout):
    case = cases.Case("tiny", "train", NETS[0], batch=8, members=2, examples=16)
    spec = Spec(Variant("torch", precision, layout), "cpu", **case.plain())
    torch.manual_seed(0)
    modules, width = with_torch._nets(spec)
    monkeypatch.setattr(with_torch, "_nets", lambda spec: (modules, width))
    job = with_torch.train(spec)
    before = [weight.clone() for weight in modules.parameters()]
    job.run(3)
    assert job.images == 16
    assert not any(map(torch.equal, before, modules.parameters(), strict=False))


@pytest.mark.parametrize("device", cases.SCALES)
@pytest.mark.parametrize("seed", range(10))
def test_every_case_can_be_built_by_the_peer(device, seed):
    for case in cases.catalogue(device, seed):
        if case.net and case.net not in cases.TIMM_NETS and (not seed or "random" in case.name):
            with torch.device("meta"):
                assert len(torch_layers.build(json.loads(json.dumps(case.plain()))["layers"]))


@pytest.mark.parametrize(
    ("layers", "missing"),
    [
        ("R(4C3p1-LINEAR+4C1-LINEAR)", "Residual has no shortcut"),
        ("R(4C3p1b0-LINEAR)", "Conv has no bias"),
        ("MP3s2p1", "MaxPool has no padding"),
        ("LN", "no LayerNorm"),
    ],
)
def test_the_peer_refuses_what_it_would_leave_out(layers, missing):
    with pytest.raises(ValueError, match=missing):
        torch_net(nets.parse(f"4x8x8-{layers}-2N"))


@pytest.mark.parametrize("notation", cases.TIMM_NETS, ids=cases.TIMM_NETS.get)
def test_timms_nets_have_our_weights_and_multiplications(notation):
    from torch.utils.flop_counter import FlopCounterMode

    if not find_spec("timm"):
        pytest.skip("timm is not installed")
    case = cases.Case("", "predict", notation)
    with torch.device("meta"):
        module = torch_layers.build(case.plain()["layers"]).eval()
        with FlopCounterMode(display=False) as counter:
            module(torch.zeros(1, 3, 224, 224))
    assert sum(x.numel() for x in module.parameters()) == nets.parse(notation).parameter_count()
    assert counter.get_total_flops() == case.flops


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's exporter
@pytest.mark.parametrize("file", ["from deepconv", "from PyTorch"])
def test_onnxruntime_runs_either_export(file):
    from benchmarks.sides import with_onnxruntime

    case = cases.Case("tiny", "predict", "3x8x8-4C3-RELU-GAP-2N", batch=4)
    job = with_onnxruntime.predict(Spec(Variant("", "float32", file, 2), "cpu", **case.plain()))
    assert job.run(1) is None and job.images == 4
