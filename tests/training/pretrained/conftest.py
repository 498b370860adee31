import numpy as np
import pytest

import deepconv as dc
from tests.interchange.helpers import weights_of, write


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """A tiny net of each family, whose classes are named like some of a user's."""

    def load(name):
        folder, weights = tmp_path_factory.mktemp(name), weights_of(name, 3)
        return dc.load(write(folder, weights, name, label_names=["dark", "tench", "light"]))

    return {name: load(name) for name in ("resnet18", "convnext_tiny")}


@pytest.fixture(scope="session")
def shades():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    images = rng.integers(0, 150, (60, 32, 32, 3)) + 100 * labels[:, None, None, None]
    return dc.data.Dataset(images.astype(np.uint8), labels, ["dark", "light"])
