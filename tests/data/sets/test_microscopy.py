import numpy as np
import pytest
import tifffile

from deepconv import data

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
