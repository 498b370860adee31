import os

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import deepconv as dc
from deepconv import ops
from deepconv.training import Member, fit_members, step
from deepconv.training.distributed import devices as choosing
from deepconv.training.distributed.devices import choose_devices
from deepconv.training.runs import run

pytestmark = pytest.mark.skipif(
    "jax.default_backend() != 'cpu'", reason="needs the four virtual devices"
)


def test_one_network_on_four_devices_is_the_same_and_loads_on_one(
    fit, model, held_out, gap, tmp_path
):
    spread = fit(devices=4, workdir=tmp_path)
    assert gap(spread, model) < 1e-5
    for name in "loss", "train_error":
        assert spread.history[-1][name] == pytest.approx(model.history[-1][name], rel=1e-5)
    answers = dc.load(tmp_path).predict(held_out.images)
    np.testing.assert_array_equal(answers, spread.predict(held_out.images))


@pytest.mark.parametrize("devices", [2, 4])
def test_a_committee_has_the_same_members_on_any_devices(fit_committee, committee, gap, devices):
    assert gap(fit_committee(5, devices=devices), committee) == 0


def test_two_members_on_a_device_equal_members_alone(recipe, train, committee, gap):
    members = [Member(jax.random.fold_in(jax.random.key(0), n), recipe) for n in range(5)]
    models = fit_members(members, train, devices=2, per_device=2, progress=False)
    assert gap(dc.Committee(models), committee) < 1e-5


def test_a_net_with_a_large_constant_trains_side_by_side(fit_committee, gap):
    """JAX may pass such a constant as an argument, also to a program compiled ahead of time."""
    table = np.linspace(0.5, 1, 1000, dtype=np.float32)
    optimizer = optax.sgd(lambda step: 0.1 * jnp.asarray(table)[step])
    recipe = dc.Recipe("4N", optimizer=optimizer, epochs=2, batch_size=13, precision="float32")
    assert gap(*(fit_committee(2, recipe, devices=devices) for devices in (1, 2))) == 0


def test_devices_are_checked():
    assert choose_devices(None) == jax.devices()[:1]
    assert choose_devices(np.int64(3)) == jax.devices()[:3]
    with pytest.raises(ValueError, match=r"from 1 to 4, got 8.*join\(devices=8\)"):
        choose_devices(8)
    with pytest.raises(ValueError, match="at least one"):
        choose_devices([])
    with pytest.raises(TypeError, match="a count or"):
        choose_devices("gpu")


@pytest.mark.skipif(os.name != "posix", reason="runs a shell script")
def test_a_gpu_that_jax_cannot_use_is_pointed_out(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla V100 (UUID: GPU-1)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(type(jax.config), "values", jax.config.values | {"jax_platforms": None})
    choosing._point_out_unseen_gpu.cache_clear()
    with pytest.warns(UserWarning, match=r"cannot use GPU 0: Tesla V100\. .*cuda12"):
        choose_devices(None)


@pytest.mark.parametrize(("capability", "dtype"), [("gfx942", "bfloat16"), ("7.0", "float32")])
def test_the_precision_suits_the_gpu(monkeypatch, capability, dtype):
    gpu = type("Device", (), {"compute_capability": capability})
    monkeypatch.setattr(jax, "devices", lambda: [gpu])
    with ops.targeting("gpu"):
        assert ops.compute_dtype("auto") == jnp.dtype(dtype)


def test_the_training_step_lowers_for_cuda(train):
    net = "W2-8C3p1-BN-GELU-MP2-R(8C3p1g2)-8C3p1t3-RELU-SP3s2-LRN3-D0.5-GAP-4N"
    distort = dc.image.Distort(rotate_degrees=10, elastic_alpha=8, elastic_sigma=2, cutout=2)
    recipe = dc.Recipe(net, distort=distort, precision="bfloat16")
    key = jax.random.key(0)
    with ops.targeting("gpu"):
        plan = run.Run(Member(key, recipe), train)
        state = jax.eval_shape(lambda: step.start(plan.program, recipe.init, key, train.images, 10))
        carry = state, step.NO_TOTALS
        arguments = plan.program, carry, plan.order(1), (train.images, train.labels), None
        traced = jax.jit(step.advance, static_argnums=0).trace(*arguments)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.convolution" in text
    assert "xbf16>" in text
