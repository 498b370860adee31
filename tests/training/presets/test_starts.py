import types

import numpy as np
import pytest
from PIL import Image

import deepconv as dc
from deepconv.training.presets import starts


def noise(*shape, count=2):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    return dc.data.Dataset(np.broadcast_to(image, (count, *shape)), np.arange(count) % 2)


def test_only_photographs_start_from_a_pretrained_net():
    digits = dc.data.load_test("mnist_sample", (28, 28, 1)).limit(20)
    large = digits.images.repeat(4, 1).repeat(4, 2)
    drawn = [dc.data.Dataset(each, digits.labels) for each in (large, 255 - large.repeat(3, 3))]
    for data in digits, *drawn, noise(32, 32, 3), noise(32, 256, 1), noise(96, 96, 2):
        assert dc.training.default_weights(data)[0] is None
    for data in noise(64, 64, 1), noise(108, 148, 3):
        assert dc.training.default_weights(data)[0] == starts.STRONG
    assert dc.training.default_weights(noise(64, 64, 3, count=10_001))[0] == starts.FAST


@pytest.mark.parametrize(("brightest", "peak"), [(60, 255), (255, 255), (900, 4095)])
def test_cells_on_a_dark_ground_are_not_taken_for_drawings(brightest, peak):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:128, :128]
    cells = [np.exp(-((y - a) ** 2 + (x - b) ** 2) / 40) for a, b in rng.uniform(0, 128, (9, 2))]
    image = (brightest * np.max(cells, 0)).astype(np.uint8 if peak == 255 else np.uint16)
    assert (image < 0.02 * peak).mean() > 0.7
    data = dc.data.Dataset(np.stack([image, image.T])[..., None], [0, 1], peak=peak)
    assert dc.training.default_weights(data)[0] == starts.STRONG


def test_oblong_photographs_are_judged_by_the_size_of_their_files(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.fromarray(noise(128, 800, 3).images[0]).save(tmp_path / name / "strip.png")
    train, _ = dc.data.load(tmp_path)
    assert train.image_shape[0] < starts.LEAST_SIZE
    assert dc.training.default_weights(train.take([0, 1]))[0] == starts.STRONG
    assert dc.training.default_weights(dc.data.load(tmp_path, size=(32, 200))[0])[0] is None


@pytest.mark.parametrize(
    ("shape", "count", "size"),
    [
        ((400, 400), 2, (288, 288)),
        ((324, 444), 2, (256, 352)),
        ((250, 250), 2, (256, 256)),
        ((128, 128), 2, (224, 224)),
        ((300, 300), 1001, (224, 224)),
        ((8, 3000), 2, (32, 4096)),
    ],
)
def test_the_input_keeps_the_images_proportions(shape, count, size):
    start = types.SimpleNamespace(input_shape=(224, 224, 3))
    assert dc.training.input_size(start, noise(*shape, 1, count=count)) == size
