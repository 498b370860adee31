import numpy as np
import pytest

import deepconv as dc
from deepconv.training.pretrained import backbone
from tests.interchange.helpers import IMAGES

LABELS = [0, 1, 1]


@pytest.mark.parametrize(
    ("name", "most", "inner"),
    [("resnet18", 3000, 0), ("convnext_tiny", 3000, 1), ("convnext_tiny", 1, 0)],
)
def test_the_features_are_the_pooled_outputs_of_three_stages_and_the_last_ones_blocks(
    published, name, most, inner, monkeypatch
):
    source = published[name]
    monkeypatch.setattr(backbone, "_MOST_FEATURES", most)
    model = backbone.adapted(source, dc.data.Dataset(IMAGES, LABELS, ["dark", "light"]))
    *ends, last = [*source.net.last_steps(source.input_shape).values()][-3:]
    ends += range(last - inner, last + 1)
    expected = np.hstack([source.features(IMAGES, layer=end).mean((1, 2)) for end in ends])
    np.testing.assert_allclose(backbone.features(model, IMAGES), expected, atol=1e-5)
    assert dc.nets.parse(str(model.net)) == model.net
    assert not backbone.head_of(model).kernel.any(), "shared class names must carry nothing over"
    for size in (37, 42), (47, 33):  # one family rounds sizes up, and the other down
        odd = dc.data.Dataset(IMAGES[:, : size[0], : size[1]], LABELS)
        assert backbone.adapted(source, odd).net.output_shape((*size, 3)) == (2,)


def test_grey_images_of_16_bits_have_the_features_of_their_colour_copies(published):
    grey = IMAGES[..., :1]
    deep = dc.data.Dataset(grey * np.uint16(16), LABELS, peak=16 * 255)
    found, expected = (
        backbone.features(backbone.adapted(published["resnet18"], data), data.images)
        for data in (deep, dc.data.Dataset(grey.repeat(3, 3), LABELS))
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("images", "message"), [(IMAGES[..., :2], "--init=none"), (IMAGES[:, :5, :5], "too small")]
)
def test_images_that_the_net_cannot_take_are_refused(published, images, message):
    with pytest.raises(ValueError, match=message):
        backbone.adapted(published["convnext_tiny"], dc.data.Dataset(images, LABELS))
