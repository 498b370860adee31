"""`export(int8=...)`, against onnxruntime's answers on the file that it writes."""

import dataclasses
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

import deepconv as dc
from deepconv import cli

RNG = np.random.default_rng(0)
IMAGES = (RNG.random((60, 8, 8, 3)) * RNG.integers(256, size=(60, 1, 1, 3))).astype(np.uint8)
DATA = dc.data.Dataset(IMAGES, np.arange(60) % 3, ("a", "b", "c"))


def untrained(notation, seed=0, **fields):
    net = dc.nets.parse(notation)
    variables = jax.jit(dc.nets.initialize, static_argnums=1)(
        jax.random.key(seed), net, IMAGES / 255
    )
    return dc.Model(net, variables, (8, 8, 3), ("c", "b", "a"), **fields)


@pytest.mark.parametrize(
    ("notation", "members", "flip"),
    [
        ("64C3-BN-RELU-R(64C3p1-BN-RELU)-MP2-256C3-RELU-GAP-3N", 1, True),
        ("64C2s2-LINEAR-LN-R(64C3p1g64-LINEAR-LN-2048C1-ERFGELU-64C1-LINEAR-LS)-GAP-3N", 1, False),
        ("800N-RELU-3N", 2, False),
    ],
)
def test_the_file_is_small_and_close_and_its_figures_are_true(tmp_path, notation, members, flip):
    fields = {"views": dc.image.Views(flip=flip), "licence": "mit"}
    model = dc.Committee([untrained(notation, seed, **fields) for seed in range(members)])
    plain, small, test = tmp_path / "plain.onnx", tmp_path / "small.onnx", DATA.take(slice(40, 60))
    assert model.export(plain) is None
    figures = model.export(small, int8=DATA.take(slice(40)), test=test)
    onnx.checker.check_model(small, full_check=True)
    assert {node.domain for node in onnx.load(small).graph.node} == {""}
    sizes = figures.float32.size, figures.int8.size
    assert sizes == (plain.stat().st_size, small.stat().st_size) and sizes[1] < 0.3 * sizes[0]
    before, after = (onnxruntime.InferenceSession(path) for path in (plain, small))
    metadata = before.get_modelmeta().custom_metadata_map
    assert metadata.items() <= after.get_modelmeta().custom_metadata_map.items()
    (found,), expected = after.run(None, {"images": test.images}), model.predict(test.images)
    assert np.abs(found - expected).mean() < 0.2 * expected.std(0).mean()
    assert figures.float32.result.error == dc.evaluate(model, test).error
    assert figures.int8.result.error == pytest.approx(
        100 * np.mean(2 - found.argmax(1) != test.labels)
    )
    changed = np.sum(found.argmax(1) != expected.argmax(1))
    assert (figures.calibrated, figures.changed, figures.seen) == (40, changed, 0)


def test_a_huge_channel_of_a_residual_branch_does_not_coarsen_the_others(tmp_path):
    model = untrained("64C2s2-LINEAR-R(512C1-ERFGELU-64C1-LINEAR)-GAP-3N")
    variables = jax.tree.map(np.array, model.variables)
    variables["params"]["residual0"]["conv1"]["kernel"][..., 0] *= 1000
    variables["params"]["output"]["kernel"][0] = 0
    model = dataclasses.replace(model, variables=variables)
    model.export(path := tmp_path / "small.onnx", int8=DATA, test=DATA)
    (found,) = onnxruntime.InferenceSession(path).run(None, {"images": IMAGES})
    expected = model.predict(IMAGES)
    assert np.abs(found - expected).mean() < 0.05 * expected.std(0).mean()


def test_a_residual_convolution_may_be_one_dimensional(tmp_path):
    class Block(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            x = jnp.tile(x, 4).reshape(x.shape[0], 64, 12)
            return nn.Dense(3)((nn.Conv(16, (3,))(x) + nn.Conv(16, (1,))(x)).mean(1))

    net = dc.Recipe(Block()).net
    variables = dc.nets.initialize(jax.random.key(0), net, IMAGES / 255)
    model = dc.Model(net, variables, (8, 8, 3), DATA.classes)
    model.export(path := tmp_path / "small.onnx", int8=DATA, test=DATA)
    assert any(each.name.endswith("/lengths") for each in onnx.load(path).graph.initializer)
    (found,) = onnxruntime.InferenceSession(path).run(None, {"images": IMAGES})
    expected = model.predict(IMAGES)
    assert np.abs(found - expected).mean() < 0.2 * expected.std(0).mean()


def test_it_scores_other_images_than_it_calibrates_on_and_counts_those_seen(tmp_path):
    model = untrained("3N")
    figures = model.export(tmp_path / "a.onnx", int8=DATA)
    assert (figures.calibrated, figures.int8.result.count, figures.seen) == (30, 30, 0)
    model = dataclasses.replace(model, seen=dc.data.Seen(DATA))
    assert "30 were used in training" in str(model.export(tmp_path / "b.onnx", int8=DATA))


def test_bad_arguments_are_refused(tmp_path):
    model, path = untrained("3N"), tmp_path / "model.onnx"
    for arguments in {"int8": True}, {"int8": IMAGES}, {"test": DATA}:
        with pytest.raises(TypeError, match="labelled images"):
            model.export(path, **arguments)
    with pytest.raises(ValueError, match="for classifiers"):
        dataclasses.replace(model, task=dc.tasks.Segment()).export(path, int8=DATA)
    assert not path.exists()


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(dc, "use_compilation_cache", lambda: None)
    dataclasses.replace(untrained("3N"), classes=("0", "1", "2")).save(tmp_path / "model")
    arrays = {"x_train": IMAGES[:45], "x_test": IMAGES[45:]}
    np.savez(tmp_path / "data.npz", y_train=DATA.labels[:45], y_test=DATA.labels[45:], **arrays)
    command = ["export", str(tmp_path / "model"), f"--onnx={tmp_path / 'model.onnx'}", "--int8"]
    with pytest.raises(SystemExit, match="needs labelled images"):
        cli.main(command)
    command.append(str(tmp_path / "data.npz"))
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"deepconv\[int8\]"):
        patch.setitem(sys.modules, "onnxruntime", None)
        patch.delitem(sys.modules, "deepconv.interchange.onnx.int8", raising=False)
        patch.delattr("deepconv.interchange.onnx.int8", raising=False)
        cli.main(command)
    cli.main(command)
    printed = capsys.readouterr().out
    assert "Calibrated on 45 images" in printed and printed.count("in 15 images") == 2
    with pytest.raises(SystemExit, match="add --overwrite"):
        cli.main(command)
