import numpy as np
import pytest

from deepconv import nets
from deepconv.data import Dataset
from deepconv.data.annotations.objects import discs
from deepconv.tasks import Detect, Instances, Segment
from deepconv.training import pixel_recipe
from deepconv.training.presets.pixels import DETECTOR, facts


def slides(radius, count=1, **more):
    instances = discs((400, 400), np.array([[100, 100], [300, 300]]), radius)[None].repeat(count, 0)
    images = (200 * (instances[..., None] > 0)).astype(np.uint8)
    return Dataset(images, instances > 0, instances=instances, **more)


@pytest.mark.parametrize(
    ("task", "radius", "reading", "scale"),
    [
        (Instances(), 5, {"radius": 5}, "1"),
        (Instances(), 10, {"radius": 10}, "0.5"),
        (Instances(), 10, {}, "1"),
        (Instances(), 26, {}, "0.25"),
        (Segment(), 5, {}, "1"),
        (Segment(), 90, {}, "0.25"),
    ],
)
def test_the_scale_follows_from_the_labels_unless_it_is_given(task, radius, reading, scale):
    data = slides(radius, reading=reading)
    assert facts(pixel_recipe(task, data), data)["Scale"] == scale
    assert facts(pixel_recipe(task, data, scale=0.3), data)["Scale"] == "0.333"


@pytest.mark.parametrize("scale", [None, 1])
def test_the_window_holds_large_objects(scale):
    data = slides(80)
    window = facts(pixel_recipe(Instances(), data, scale=scale), data)["Window"]
    assert int(window.split()[1]) > 160


def test_more_images_get_fewer_epochs():
    few, many = (pixel_recipe(Segment(), slides(5, count)).epochs for count in (8, 16))
    assert few == pytest.approx(2 * many, abs=1)


def test_detect_keeps_its_window_and_a_given_net_its_scale():
    assert pixel_recipe(Detect(), slides(5)).net == nets.parse(f"1x{DETECTOR}-2N")
    with pytest.raises(ValueError, match="keeps its own"):
        pixel_recipe(Segment(), slides(5), net=nets.unet(1, 2), scale=0.5)
