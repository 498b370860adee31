import socket

import numpy as np
import pytest
from PIL import Image

from deepconv.data.sets import downloads


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test here may look up any host but loopback, or see the user's data folder."""
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"tried to reach {host}")
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setattr(downloads, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("DEEPCONV_DATA", str(tmp_path / "data"))


@pytest.fixture
def noise():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.integers(0, 256, shape, dtype=np.uint8)


@pytest.fixture
def save(tmp_path, noise):
    """Writes bytes, an array or a Pillow image (by default, noise) under tmp_path."""

    def save(name, content=None, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = noise(8, 8, 3) if content is None else content
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            image = Image.fromarray(content) if isinstance(content, np.ndarray) else content
            image.save(path, **options)
        return path

    return save


@pytest.fixture
def pictures(save, noise):
    """Three images, saved as img/007, img/b.png and img/c.png."""
    pixels = noise(3, 8, 8, 3)
    for name, image in zip(["007", "b.png", "c.png"], pixels, strict=True):
        save(f"img/{name}", image, format="PNG")
    return pixels
