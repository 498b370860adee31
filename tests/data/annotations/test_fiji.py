import pathlib
import shutil

import numpy as np
import pytest
import roifile
from matplotlib.path import Path
from PIL import Image

from deepconv import data
from deepconv.data.annotations import fiji
from deepconv.data.annotations.objects import discs
from tests.data.helpers import save

# ROI sets that ImageJ 1.54u saved, and images in which it filled each ROI with its number.
IMAGEJ = pathlib.Path(__file__).parent / "imagej"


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


def test_only_label_images_are_written(tmp_path):
    with pytest.raises(ValueError, match="integers, not"):
        fiji.write_rois(tmp_path / "set.zip", np.zeros((4, 4)))


def read(root, rois, load=data.load_objects, **how):
    save(root / "a.png", np.zeros((60, 100), np.uint8))
    if isinstance(rois, str):
        shutil.copy(IMAGEJ / f"{rois}.zip", root / "RoiSet.zip")
    else:
        roifile.roiwrite(root / "RoiSet.zip", rois, name=map(str, range(len(rois))))
    return load(root, **how).train


def square(x, y, size, **fields):
    roi = roifile.ImagejRoi.frompoints(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size + [x, y])
    vars(roi).update(fields)
    return roi


def test_areas_have_the_pixels_that_imagej_gives_them(tmp_path):
    """Rectangles, ovals, polygons, a ring, two parts, a spline, and one over the edge."""
    filled = np.asarray(Image.open(IMAGEJ / "areas.png"))
    np.testing.assert_array_equal(read(tmp_path, "areas").instances[0], filled)


def test_points_lie_in_the_pixels_that_imagej_gives_them(tmp_path):
    marked, train = (
        np.asarray(Image.open(IMAGEJ / "points.png")),
        read(tmp_path, "points", radius=1),
    )
    places = np.array([np.argwhere(marked == number)[0] for number in range(1, 8)])
    np.testing.assert_array_equal(train.instances[0], discs(marked.shape, places, 1))
    names = [train.classes[label] for label in train.labels[0][tuple(places.T)]]
    assert names == [*["object"] * 5, "Counter 1", "Counter 2"]


def test_a_class_is_a_name_that_someone_gave_or_a_group(tmp_path):
    fields = [{"name": name} for name in ("0012-0034", "F00-C1", "ROI 3", "cell-1", "cell_22")]
    fields += [{}, {"group": 2}, {"name": "Ignore*"}]
    train = read(tmp_path, [square(10 * n, 0, 5, **own) for n, own in enumerate(fields)])
    assert train.classes == ("background", "Group 2", "cell", "object")
    assert train.labels[0, 0, :80:10].tolist() == [3, 3, 3, 2, 2, 3, 1, -1]


def test_a_counting_frame_is_the_field_and_copies_and_lines_are_no_objects(tmp_path):
    cells = [square(x, 10, 4) for x in (5, 15, 25, 25)]
    line = roifile.ImagejRoi(roitype=roifile.ROI_TYPE.LINE, x2=9)
    with pytest.warns(UserWarning, match="Left out 2 shapes"):
        train = read(tmp_path, [*cells, line, square(0, 0, 40)])
    assert (train.instances.max(), np.count_nonzero(train.labels >= 0)) == (3, 1600)


def test_rois_of_several_frames_are_refused(tmp_path):
    with pytest.raises(ValueError, match="several slices or frames"):
        read(tmp_path, [square(0, 0, 5, t_position=time) for time in (1, 2)])


def test_an_empty_set_reads_back_as_an_image_without_objects(tmp_path):
    for name, labels in ("a", np.eye(8, dtype=int)), ("b", np.zeros((8, 8), int)):
        save(tmp_path / f"{name}.png", np.zeros((8, 8), np.uint8))
        fiji.write_rois(tmp_path / f"{name}.zip", labels)
    assert data.load_objects(tmp_path).train.instances.sum((1, 2)).tolist() == [8, 0]
