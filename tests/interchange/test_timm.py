"""Tiny networks in timm's format, against PyTorch's arithmetic written in lax, and against timm."""

import dataclasses
import hashlib
import http.server
import json
import socket
import subprocess
import sys
import threading
from importlib.util import find_spec

import jax
import numpy as np
import onnxruntime
import pytest
from scipy import special

import deepconv as dc
from tests.interchange.helpers import FAMILIES, IMAGES, Torch, normalized, weights_of, write


@pytest.mark.parametrize("architecture", FAMILIES)
def test_probabilities_are_the_references_at_any_size(architecture, tmp_path):
    model = dc.load(write(tmp_path, weights_of(architecture), architecture))
    odd = dataclasses.replace(model, input_shape=(37, 42, 3))
    for each, images in (model, IMAGES), (odd, IMAGES[:, :37, :42]):
        expected = special.softmax(FAMILIES[architecture](Torch(), normalized(images), 5), 1)
        assert np.ptp(expected, axis=0).max() > 1e-3, "the image must matter to the answer"
        np.testing.assert_allclose(each.predict(images), expected, atol=1e-5)


@pytest.mark.parametrize("architecture", FAMILIES)
def test_it_is_saved_trained_and_exported_with_its_licence(architecture, tmp_path):
    start = dc.load(write(tmp_path, weights_of(architecture), architecture))
    start.save(tmp_path)  # beside timm's files, which then give way
    again = dc.load(tmp_path)
    assert (again.net, again.classes, again.licence) == (start.net, start.classes, "cc-by-nc-4.0")
    jax.tree.map(np.testing.assert_array_equal, again.variables, start.variables)

    data = dc.data.Dataset(IMAGES, np.array([0, 1, 1]))
    net = dc.training.transfer.with_outputs(start.net, 2)
    recipe = dc.Recipe(net, optimizer=dc.Adam(0.003), epochs=8, batch_size=3)
    dc.fit(jax.random.key(0), recipe, data, start=start, workdir=tmp_path / "run", devices=1)
    tuned = dc.load(tmp_path / "run")
    assert tuned.history[-1]["loss"] < tuned.history[0]["loss"]
    tuned.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_modelmeta().custom_metadata_map["licence"] == "cc-by-nc-4.0"
    (exported,) = session.run(None, {"images": IMAGES})
    np.testing.assert_allclose(exported, tuned.predict(IMAGES), atol=1e-5)


def test_a_committee_keeps_each_members_licence(tmp_path):
    model = dc.load(write(tmp_path, weights_of(), "resnet18"))
    members = [dataclasses.replace(model, licence=own) for own in ("mit", None, model.licence)]
    dc.Committee(members).save(tmp_path / "all")
    committee = dc.load(tmp_path / "all")
    assert [member.licence for member in committee.members] == ["mit", None, "cc-by-nc-4.0"]
    assert "licence mit" in repr(committee.members[0])
    assert committee.licence == "cc-by-nc-4.0 AND mit"
    assert "licence" not in json.loads((tmp_path / "all" / "model.json").read_text())["members"][1]


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ('\ufeff---\r\nlicense: "mit"\r\n---\r\n', "mit"),
        ("---\nlicense:\n- apache-2.0\n---\n", "apache-2.0"),
        ("---\nlicense: other\nlicense_name: apple-ascl\n---\n", "apple-ascl"),
        ("---\nlicense:\ntags: []\n---\n", "unknown"),
        ("license: mit", "unknown"),
        (None, "unknown"),
    ],
)
def test_the_licence_is_that_of_the_cards_header(card, licence, tmp_path):
    (write(tmp_path, weights_of(), "resnet18") / "README.md").unlink()
    if card:
        (tmp_path / "README.md").write_bytes(card.encode())
    assert dc.load(tmp_path).licence == licence


def test_class_names_are_imagenets_or_the_files_own_and_unique(tmp_path):
    names = dc.load(write(tmp_path, weights_of(classes=1000), "resnet18")).classes
    assert (names[0], names[310], names[999]) == ("tench", "ant", "toilet tissue")
    assert len(set(names)) == 1000
    own = dc.load(write(tmp_path, weights_of(classes=3), "resnet18", label_names=["a", "b", "a"]))
    assert own.classes == ("a (0)", "b", "a (2)")


@pytest.mark.parametrize(
    ("architecture", "config", "message"),
    [
        ("vit_base_patch16_224", {}, "architecture vit_base_patch16_224 is not supported"),
        ("resnetaa50", {}, "resnetaa50 is not supported"),
        ("convnextv2_atto", {}, "convnextv2_atto is not supported"),
        ("convnext_tiny_hnf", {}, "convnext_tiny_hnf is not supported"),
        ("resnet18", {"model_args": {"act_layer": "silu"}}, "resnet18 with act_layer='silu'"),
        ("resnet18", {"global_pool": "max"}, "resnet18 with global_pool='max'"),
        (None, {"model_type": "dinov2"}, "describes dinov2 in another library's format"),
        ("convnext_tiny", {}, "files have no 'stem.0.weight'"),
        ("resnet18", {"label_names": ["a"]}, "5 outputs for 1 label_names"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(architecture, config, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        dc.load(write(tmp_path, weights_of(), architecture, **config))


def test_strange_damaged_and_missing_files_are_named(tmp_path):
    extra = {"layer1.0.se.fc1.weight": np.ones(3, "f4")}
    with pytest.raises(ValueError, match=r"hold layer1\.0\.se\.fc1\.weight"):
        dc.load(write(tmp_path, weights_of() | extra, "resnet18"))
    with pytest.raises(ValueError, match="parameters, but its layers take"):
        dc.load(write(tmp_path, weights_of() | {"bn1.bias": np.ones(3, "f4")}, "resnet18"))
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match="it is damaged"):
        dc.load(tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match=r"has no model\.safetensors"):
        dc.load(tmp_path)
    (tmp_path / "config.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        dc.load(tmp_path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on this machine with the one model timm/tiny, and an empty cache."""
    from huggingface_hub import constants

    folder = write(tmp_path, weights_of(), "resnet18")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.removeprefix("/timm/tiny/resolve/main/")
            content = b"" if "/" in name else (folder / name).read_bytes()
            self.send_response(200 if content else 404)
            headers = {
                "X-Repo-Commit": "a" * 40,
                "ETag": hashlib.sha1(content).hexdigest(),
                "Content-Length": len(content),
            }
            for header in (headers if content else {"X-Error-Code": "RepoNotFound"}).items():
                self.send_header(*header)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield server
        server.shutdown()


def test_a_model_is_downloaded_once_and_then_needs_no_network(hub):
    first = dc.load("hf:timm/tiny")
    with pytest.raises(FileNotFoundError, match=r"no public config\.json for timm/absent"):
        dc.load("hf:timm/absent")
    with pytest.raises(ValueError, match="has two parts"):
        dc.load("hf:tiny")
    hub.shutdown()
    hub.socket.shutdown(socket.SHUT_RDWR)  # the port stays ours, and refuses connections
    second = dc.load("hf:timm/tiny")
    assert (second.net, second.licence) == (first.net, "cc-by-nc-4.0")
    with pytest.raises(ConnectionError, match=r"Bring config\.json, model\.safetensors and README"):
        dc.load("hf:timm/other")


def test_a_timeout_that_means_never_still_downloads(hub, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**10)
    assert dc.load("hf:timm/tiny").licence == "cc-by-nc-4.0"
    assert constants.HF_HUB_ETAG_TIMEOUT == 10**10


def test_a_folder_needs_neither_pytorch_nor_the_hubs_client(tmp_path):
    code = (
        "import sys, deepconv; deepconv.load(sys.argv[1])\n"
        "assert not {'torch', 'timm', 'huggingface_hub'} & sys.modules.keys()"
    )
    subprocess.run(
        [sys.executable, "-c", code, write(tmp_path, weights_of(), "resnet18")], check=True
    )


@pytest.fixture(scope="module")
def timm():
    if not find_spec("timm"):
        pytest.skip("timm is not installed")
    from benchmarks.sides.pytorch.timm_nets import import_timm

    return import_timm()


SMALL_RESNET = {"layers": [1, 1, 1, 1], "channels": [16, 16, 16, 32]}


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("resnet18", SMALL_RESNET),
        ("resnet26t", SMALL_RESNET),
        ("resnext50_32x4d", SMALL_RESNET),
        ("convnext_atto", {"depths": [1, 1, 2, 1], "dims": [8, 8, 12, 16]}),
    ],
)
def test_probabilities_are_timms(architecture, arguments, timm, tmp_path):
    import torch

    torch.manual_seed(0)
    theirs = timm.create_model(architecture, num_classes=5, **arguments).eval()
    for name, array in theirs.state_dict().items():
        if array.ndim == 1:  # they start at 0 or 1, which would hide mistakes
            array.uniform_(*((-0.3, 0.3) if name.endswith(("bias", "mean")) else (0.5, 1)))
        elif array.ndim:
            array.normal_(0, array[0].numel() ** -0.5)
    weights = {name: array.numpy() for name, array in theirs.state_dict().items()}
    ours = dc.load(write(tmp_path, weights, architecture, model_args=arguments))
    expected = theirs(torch.from_numpy(normalized(IMAGES))).softmax(1).detach().numpy()
    assert np.ptp(expected, axis=0).max() > 2e-4, "the image must matter to the answer"
    np.testing.assert_allclose(ours.predict(IMAGES), expected, atol=2e-6)
