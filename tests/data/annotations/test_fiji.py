import numpy as np
import pytest
import roifile
from matplotlib.path import Path

from deepconv.data.annotations import fiji, outlines


@pytest.mark.parametrize("seed", range(4))
def test_written_rois_outline_exactly_their_objects(tmp_path, seed):
    labels = np.random.default_rng(seed).choice([0, 1, 1, 1, 2, 12], (9, 14))
    labels[:2, :3] = 5
    fiji.write_rois(tmp_path / "set.zip", labels)
    rois = roifile.roiread(tmp_path / "set.zip")
    assert [roi.name for roi in rois] == ["01", "02", "05", "12"]
    centres = np.indices(labels.shape)[::-1].reshape(2, -1).T + 0.5
    for roi in rois:
        rings, expected = roi.coordinates(multi=True), labels == int(roi.name)
        within = sum(Path(ring).contains_points(centres) for ring in rings) % 2
        np.testing.assert_array_equal(within.reshape(labels.shape), expected)
        np.testing.assert_array_equal(outlines.inside(rings, labels.shape), expected.nonzero())


def test_only_label_images_are_written(tmp_path):
    with pytest.raises(ValueError, match="integers, not"):
        fiji.write_rois(tmp_path / "set.zip", np.zeros((4, 4)))
