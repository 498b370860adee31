import numpy as np
import pytest
from numpy.testing import assert_array_equal

from deepconv import data
from tests.data.helpers import names


def test_what_systems_leave_in_folders_is_ignored(save, tmp_path):
    for name in ["cat/a.JPG", "dog/b.jpeg", ".ipynb_checkpoints/c.png", "__MACOSX/cat/a.JPG"]:
        save(name)
    for name in ["cat/._a.JPG", "cat/.DS_Store", "dog/Thumbs.db"]:
        save(name, b"junk")
    train, test = data.load(tmp_path)
    assert (train.classes, names(train), test) == (("cat", "dog"), ["cat", "dog"], None)


def test_numbered_folders_keep_their_numbers(save, tmp_path):
    for number in range(12):
        save(f"{number}/a.png", np.full((8, 8), number, np.uint8))
    train, _ = data.load(tmp_path)
    assert train.classes == tuple(map(str, range(12)))
    assert_array_equal(train.images[:, 0, 0, 0], train.labels)


@pytest.mark.parametrize(
    "folders",
    [
        ("train", "val", "test"),
        ("Training", "VALID", "Testing"),
        ("zip/training_set", "zip/Validation Data", "zip/testset"),
        ("seg_train/seg_train", "seg_val/seg_val", "seg_test/seg_test"),
    ],
)
def test_split_folders_are_matched_by_class_name(save, tmp_path, folders):
    for folder, classes in zip(folders, ["abc", "b", "ac"], strict=True):
        for name in classes:
            save(f"{folder}/{name}/1.png")
    splits = data.load_splits(tmp_path)
    assert [part.labels.tolist() for part in splits] == [[0, 1, 2], [1], [0, 2]]
    assert_array_equal(data.load_test(tmp_path, (8, 8, 3)).images, splits.test.images)


def test_split_folders_inside_the_classes_stay_apart(save, tmp_path):
    for name in ["a/train/1.png", "a/train/2.png", "b/Training/1.png", "b/test/2.png"]:
        save(name)
    train, test = data.load(tmp_path)
    assert (names(train), names(test)) == (["a", "a", "b"], ["b"])


def test_other_folders_inside_the_classes_are_merged(save, tmp_path):
    for name in ["test tube/glass/1.png", "vehicle/train/1.png", "vehicle/car/1.png"]:
        save(name)
    train, test = data.load(tmp_path)
    assert (names(train), test) == (["test tube", "vehicle", "vehicle"], None)


@pytest.mark.parametrize("source", [".", "./", "../here"])
def test_relative_folders(save, tmp_path, monkeypatch, source):
    save("here/car/1.png")
    save("here/train/1.png")
    monkeypatch.chdir(tmp_path / "here")
    train, _ = data.load(source)
    assert (train.classes, train.source) == (("car", "train"), "here")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/a/1.png", "test/z/1.png"], "training images lack: 'z'"),
        (["train/a/1.png", "test/a/1.png", "old/a/1.png"], "also 'old'"),
        (["learn/a/1.png", "test/a/1.png"], "'test', and also 'learn'"),
        (["a/train/1.png", "a/test/1.png", "b/1.png"], r"1\.png is in none"),
        (["a/train/1.png", "a/extra/1.png", "a/test_b/1.png", "b/train/1.png"], "is in none"),
        (["train/a/1.png", "val/a/1.png", "valid/a/1.png"], "two folders for one split"),
        (["val/a/1.png", "test/a/1.png"], "only validation and test"),
        (["train/1.png", "test/1.png"], "have no labels"),
        (["cat/1.png", "Cat./1.png"], "two spellings"),
        (["train/1/1.png", "train/1.0/1.png"], "two spellings"),
        (["1.png"], "one folder per class"),
    ],
)
@pytest.mark.filterwarnings("ignore:Left out")
def test_unclear_folders_are_refused(save, tmp_path, files, message):
    for name in files:
        save(name)
    with pytest.raises(ValueError, match=message):
        data.load(tmp_path)


def test_unlabelled_images_are_reported(save, tmp_path):
    for name in ["train/a/1.png", "train/b/1.png", "test/1.png"]:
        save(name)
    with pytest.warns(UserWarning, match="Left out 1 image"):
        assert data.load(tmp_path)[1] is None


def test_images_are_known_by_content_and_other_files_are_named(save, tmp_path):
    save("a/1.tga")
    save("b/scan", format="PNG")
    save("c/1.dcm", b"\0" * 128 + b"DICM")
    save("c/notes.txt", b"mine")
    with pytest.warns(UserWarning, match=r"Left out 1 files .*1\.dcm'$"):
        assert names(data.load(tmp_path)[0]) == ["a", "b"]


@pytest.mark.parametrize("name", ["0.tif.ovr", "0.png.bak", "0.jpg_original", "0.thm", "0.dng"])
def test_sidecars_that_would_open_as_images_are_left_out(save, tmp_path, name):
    for own in "a/0.tif", "b/scan.001", f"a/{name}":
        save(own, format="TIFF")
    with pytest.warns(UserWarning, match=f"Left out 1 files .*{name}'$"):
        assert names(data.load(tmp_path)[0]) == ["a", "b"]
