import numpy as np
import pytest
from numpy.testing import assert_array_equal

from deepconv import data
from tests.data.helpers import names


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"labels": [10, 2, 10]}, ["10", "2", "10"]),
        ({"labels": [[1], [0], [1]], "classes": ["b", "a"]}, ["a", "b", "a"]),
        ({"labels": ["x", "y", "x"]}, ["x", "y", "x"]),
        ({"labels": ["é".encode(), b"y", b"y"]}, ["é", "y", "y"]),
    ],
)
def test_npz(tmp_path, noise, arrays, expected):
    images = noise(3, 8, 8, 1)
    np.savez(tmp_path / "a.npz", images=images, **arrays)
    train, test = data.load(tmp_path / "a.npz")
    assert (names(train), len(train.classes), test) == (expected, 2, None)
    assert_array_equal(train.images, images)


def test_npz_with_splits_is_refitted_like_files(tmp_path, noise, save):
    images = noise(3, 8, 12)
    np.savez(tmp_path / "a.npz", x_train=images, y_train=[0, 1, 2], x_test=images[2:], y_test=[2])
    test = data.load_test(tmp_path / "a.npz", (6, 6, 3))
    assert test.labels.tolist() == [2]
    assert_array_equal(test.images, data.read_images(save("a.png", images[2]), (6, 6, 3)))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": [1]}, "holds pictures"),
        ({"images": np.zeros((1, 8, 8, 1)), "labels": [0]}, r"a\.npz: images must be uint8"),
        ({"images": np.zeros((2, 8, 8), "u1"), "labels": [0, -1]}, r"labels\[1\] is -1"),
        ({"images": np.array([None]), "labels": [0]}, "dtype object"),
    ],
)
def test_a_bad_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises((TypeError, ValueError), match=message):
        data.load(tmp_path / "a.npz")


def test_npz_arrays_are_used_or_named(tmp_path, noise):
    arrays = {
        "x_train": noise(2, 8, 8),
        "y_train": [0, 1],
        "x_valid": noise(1, 8, 8),
        "y_valid": [1],
    }
    np.savez(tmp_path / "a.npz", **arrays, x_test=noise(1, 8, 8), weights=[1, 2])
    with pytest.warns(UserWarning, match="'x_test', 'weights' are not used"):
        assert data.load_splits(tmp_path / "a.npz").validation.labels.tolist() == [1]
    np.savez(tmp_path / "a.npz", **arrays, groups=[3, 4], valid_groups=[4])
    with pytest.raises(ValueError, match="groups '4' among both"):
        data.load(tmp_path / "a.npz")


def test_npz_labels_in_two_spellings_are_refused(tmp_path, noise):
    np.savez(tmp_path / "a.npz", images=noise(2, 8, 8), labels=["cat", "Cat"])
    with pytest.raises(ValueError, match="two spellings"):
        data.load(tmp_path / "a.npz")
