from unittest.mock import Mock

import numpy as np
import pytest

from deepconv import data
from deepconv.data.annotations import inversion


def cells(rng, count=4):
    """Bright discs in noise, and their mask."""
    rows, columns = np.indices((48, 48))
    discs = [np.hypot(rows - y, columns - x) < 5 for y, x in rng.integers(48, size=(count, 2))]
    mask = np.any(discs, axis=0).astype(np.uint8)
    return (rng.integers(80, size=mask.shape) + 100 * mask).astype(np.uint8), mask


def found(pairs):
    return inversion.inverted([image[..., None] for image, _ in pairs], [m for _, m in pairs])


@pytest.mark.parametrize("seed", range(5))
def test_only_a_mask_whose_contrast_and_shapes_are_both_reversed_is_found(seed):
    rng = np.random.default_rng(seed)
    (image, mask), *others = (cells(rng) for _ in range(12))
    assert found([(image, 1 - mask), *others]) == [0]
    odd = [(image, mask), (255 - image, mask), (image, 0 * mask), (image, mask | 1), cells(rng, 90)]
    assert found([*odd, *others]) == []


def test_a_large_set_is_searched_without_the_contrast_of_every_image(monkeypatch):
    rng = np.random.default_rng(0)
    pairs = [(image, mask ^ (n % 40 == 7)) for n in range(400) for image, mask in [cells(rng)]]
    monkeypatch.setattr(inversion, "_contrast", contrast := Mock(wraps=inversion._contrast))
    assert found(pairs) == [*range(7, 400, 40)]
    assert contrast.call_count < 150


def test_contrast_that_goes_either_way_is_no_evidence():
    rng = np.random.default_rng(0)
    bright = [cells(rng) for _ in range(12)]
    dark = [(255 - image, mask) for image, mask in [*bright[:5], cells(rng, 90)]]
    assert found([*bright[5:], *dark]) == []


def test_the_edge_of_the_field_of_view_is_no_contrast():
    rng = np.random.default_rng(0)
    inside = np.hypot(*np.indices((48, 48)) - 24) < 22
    pairs = [cells(rng, 8) for _ in range(6)]
    pairs = [
        ((250 - image // 4) * inside, np.where(inside, mask.astype(int) ^ (index == 2), -1))
        for index, (image, mask) in enumerate(pairs)
    ]
    assert found(pairs) == [2]


def test_an_inverted_file_is_refused_by_name_unless_it_is_meant(save, tmp_path):
    rng = np.random.default_rng(0)
    for number, split in enumerate(["train"] * 5 + ["test"]):
        image, mask = cells(rng)
        save(f"{split}/images/{number}.png", image)
        save(f"{split}/masks/{number}.png", 255 * (mask ^ (split == "test")))
    with pytest.raises(ValueError, match=r"of '[^']*5\.png' seem to have 0 and 255 swapped"):
        data.load_masks(tmp_path)
    assert data.load_masks(tmp_path, background="black").test.labels.mean() > 0.5
