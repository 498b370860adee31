import numpy as np
import pytest

from deepconv import data
from deepconv.data.sources import listing


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(28, 28)] * 3, (28, 28)),
        ([(20, 90), (31, 63), (50, 50)], (32, 64)),
        ([(600, 800)] * 3, (112, 148)),
    ],
)
def test_the_size_follows_from_the_files(save, tmp_path, sizes, expected):
    for index, size in enumerate(sizes):
        save(f"a/{index}.jpg", np.zeros(size, np.uint8))
    assert data.load(tmp_path)[0].image_shape == (*expected, 1)


@pytest.mark.parametrize("rare", range(4))
def test_one_colour_or_bright_file_widens_the_whole_set(save, tmp_path, monkeypatch, rare):
    monkeypatch.setattr(listing, "_FILES_SURVEYED", 1)
    for index in range(4):
        save(f"a/{index}.png", np.full((8, 8), 255, np.uint8))
    save(f"a/{rare}.png", np.full((8, 8, 3), [255, 0, 0], np.uint8))
    save(f"a/{rare ^ 1}.png", np.full((8, 8), 1000, np.uint16))
    train, _ = data.load(tmp_path)
    assert train.images[[rare, rare ^ 1], 0, 0].tolist() == [[1023, 0, 0], [1000] * 3]
