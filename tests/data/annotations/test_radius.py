import numpy as np
import pytest
from PIL import Image

import deepconv as dc
from deepconv.data.annotations.objects import Marks, are_numbered, discs
from deepconv.data.annotations.radius import UNSEEN, radius_of


def slide(radius, spacing, contrast, sizes=0):
    rng = np.random.default_rng(0)
    places = np.argwhere(np.ones((4, 4))) * spacing + spacing // 2
    image = 120 + contrast * (discs((4 * spacing,) * 2, places, radius) > 0)
    image = (image + rng.normal(0, 10, image.shape)).astype(np.uint8)[..., None]
    marks = Marks(places + rng.integers(-1, 2, (16, 2)), np.ones(16, int), np.full((16, 2), sizes))
    return [image], [marks]


@pytest.mark.parametrize("contrast", [60, -60])
@pytest.mark.parametrize(("radius", "spacing"), [(4, 14), (4, 150), (10, 30), (30, 100)])
def test_the_radius_is_the_objects_own_however_rare_they_are(radius, spacing, contrast):
    assert radius_of(*slide(radius, spacing, contrast)) == pytest.approx(radius, abs=1)


def test_objects_that_do_not_show_get_a_radius_from_their_spacing():
    assert radius_of(*slide(4, 10, 0)) <= 5
    assert radius_of(*slide(4, 150, 0)) == UNSEEN


def test_boxes_tell_their_size():
    assert radius_of(*slide(4, 50, 60, sizes=[24, 40])) == 12


def test_a_stored_detector_without_a_radius_keeps_the_one_that_it_was_scored_with(tmp_path):
    (image,), (marks,) = slide(10, 30, 60)
    Image.fromarray(image[..., 0]).save(tmp_path / "a.png")
    (tmp_path / "a.csv").write_text(
        "path,x,y\n" + "".join(f"a.png,{x},{y}\n" for y, x in marks.places)
    )
    fresh = dc.data.load_objects(tmp_path / "a.csv").train
    variables = {"params": {"output": {"kernel": np.zeros((1, 2)), "bias": np.zeros(2)}}}
    model = dc.Model(
        dc.nets.parse("1x1x1-2N"), variables, (1, 1, 1), fresh.classes, task=dc.tasks.Detect()
    )
    assert fresh.reading["radius"] == pytest.approx(10, abs=1)
    assert dc.data.load_objects(tmp_path / "a.csv", like=model).train.reading["radius"] == 6


def test_numbered_objects_are_told_from_classes():
    places = np.argwhere(np.ones((3, 3))) * 8 + 4
    masks = np.stack([discs((24, 24), places[:count], 3) for count in (9, 7, 0)])
    assert are_numbered(masks)
    assert not are_numbered(masks[[0, 0]])  # the same organs in every image
    assert not are_numbered(np.where(masks == 2, 0, masks))
    assert not are_numbered(np.tile(masks, (1, 2, 1)))
