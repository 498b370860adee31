import shutil
from collections import Counter

import numpy as np
import pytest
import tifffile

from deepconv import data
from deepconv.data.sets import microscopy

THIRDS = np.repeat([0, 1, 2], 4).astype(np.uint8)[None].repeat(10, 0)


def test_isbi_holds_out_the_last_slices_and_says_so(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"train-volume\.tif"):
        data.load("isbi2012", data_dir=tmp_path)
    (tmp_path / "isbi2012").mkdir()
    volume = np.arange(30, dtype=np.uint8)[:, None, None] + 0 * THIRDS
    tifffile.imwrite(tmp_path / "isbi2012" / "train-volume.tif", volume)
    tifffile.imwrite(tmp_path / "isbi2012" / "train-labels.tif", 0 * volume + 255 * (THIRDS // 2))
    train, test = data.load("isbi2012", data_dir=tmp_path)
    assert (len(train), test.images[:, 0, 0, 0].tolist()) == (24, [24, 25, 26, 27, 28, 29])
    assert test.classes[test.labels[0, 0, 0]] == "membrane"
    assert "not the contest's test set" in test.source


def test_isbi_with_the_contests_test_stack_from_its_archive(tmp_path):
    for name in "train-volume", "train-labels", "test-volume", "test-labels":
        tifffile.imwrite(tmp_path / f"{name}.tif", np.tile(THIRDS + ("test" in name), (30, 1, 1)))
    shutil.make_archive(tmp_path / "sets/isbi2012/challenge", "zip", tmp_path, "test-labels.tif")
    for name in "train-volume", "train-labels", "test-volume":
        shutil.move(tmp_path / f"{name}.tif", tmp_path / "sets/isbi2012")
    train, test = data.load("isbi2012/contest", data_dir=tmp_path / "sets")
    assert (len(train), len(test), test.source, test.images.min()) == (30, 30, "ISBI 2012", 1)


def test_nuclei_are_the_listed_images_of_the_publishers_layout(save):
    with pytest.raises(FileNotFoundError, match=r"stage1_train\.zip"):
        data.load("nuclei")
    lines = microscopy._NUCLEI_LIST.read_text().split()
    assert Counter(line.split(",")[1] for line in lines[1:]) == {"train": 90, "test": 30}
    for name in lines[1][:12] + "ab", lines[-1][:12] + "cd", "f" * 14:
        folder = f"data/nuclei/stage1_train/{name}"
        save(f"{folder}/images/{name}.png", np.dstack([THIRDS] * 3 + [THIRDS | 255]))
        for number in 1, 2:
            save(f"{folder}/masks/{number}.png", np.uint8(255) * (number == THIRDS))
    for part in data.load("nuclei"):
        assert part.source == "2018 Data Science Bowl (part: 1 + 1 images)"
        np.testing.assert_array_equal(part.images, THIRDS[None, ..., None])
        np.testing.assert_array_equal(part.instances, THIRDS[None])
