"""What the report says about the data, and its heat maps."""

import base64
import dataclasses
import html
import io
import re

import jax
import numpy as np
import pytest
from PIL import Image

import deepconv as dc
from deepconv.plots import galleries, heatmaps, learning_curves

CLASSES = ("<i>dark", "bright")


def dots(count):
    """Half of the images have a bright square."""
    rng = np.random.default_rng(0)
    images, labels = rng.integers(0, 90, (count, 12, 12, 1), np.uint8), np.arange(count) % 2
    for image, (y, x) in zip(images[1::2], rng.integers(9, size=(count, 2)), strict=False):
        image[y : y + 4, x : x + 4] += 160
    names = np.array([f"/home/someone/set/{n % 2}/<b>{n}.png" for n in range(count)])
    return dc.data.Dataset(images, labels, CLASSES, files=names)


def section(text, title):
    return text.split(f"<h2>{title}</h2>")[1].split("<h2>")[0]


def tiles(text):
    found = re.findall(r'class="tile"[^>]*base64,([^"]+)"', text)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in found]


@pytest.mark.parametrize(("is_given", "count"), [(False, 4), (True, 6)])
def test_the_models_own_record_is_searched_for_duplicates(tmp_path, is_given, count):
    data, net = dots(8), dc.nets.parse("2N")
    variables = dc.nets.initialize(jax.random.key(0), net, data.images / np.float32(255))
    model = dc.Model(net, variables, (12, 12, 1), CLASSES, seen=dc.data.Seen(data.take(slice(4))))
    train = data.take([4, 5]) if is_given else None
    dc.plots.report(path := tmp_path / "report.html", model, data, train=train)
    assert f"{count} of these 8 images are in the training set too" in path.read_text("utf-8")


def test_planted_wrong_labels_come_first(tmp_path):
    data, planted = dots(120), [3, 40, 77, 98]
    labels = data.labels.copy()
    labels[planted] ^= 1
    data = dataclasses.replace(data, labels=labels)
    recipe = dc.Recipe("STD-8C3-RELU-GMP-2N", epochs=20, batch_size=16, optimizer=dc.SGD(0.02))
    folds = dc.training.cross_validate(jax.random.key(0), recipe, data, folds=2, progress=False)
    dc.plots.report(
        path := tmp_path / "report.html",
        folds.model,
        data.take(slice(8)),
        out_of_fold=(folds.held_out, folds.result),
        learning_curve={15: 30, 30: 20, 60: folds.result.error},
        notes=["<script>first"],
    )
    text = path.read_text()
    rows = re.findall(
        "<td>(.*?)</td><td>(.*?)</td><td>(.*?) ", section(text, "Labels most likely wrong")
    )
    assert {tuple(map(html.unescape, row)) for row in rows[:4]} == {
        (f"{n % 2}/<b>{n}.png", CLASSES[1 - n % 2], CLASSES[n % 2]) for n in planted
    }
    assert "will probably help" in section(text, "Would more images help?")
    assert text.index("&lt;script&gt;first") < text.index("<table>")
    assert not re.search("<b>|<i>|<script|someone", text)


def test_an_image_without_a_file_keeps_its_index_in_the_users_array(tmp_path):
    data = dataclasses.replace(dots(30), files=None)
    part = data.take([7, 20, 3, 11]).with_classes(CLASSES[::-1]).named("part").take([3, 0])
    assert [galleries.name(part, n, tmp_path) for n in (0, 1)] == ["number 11", "number 7"]


def test_doubt_is_the_odds_against_the_label_and_not_the_confidence():
    confidences = np.array([[0.6, 0.4, 0], [0.5, 0.49, 0.01], [0.5, 0.499, 0.001], [1, 0, 0]])
    guesses, labels = np.tile([0, 1, 2], (4, 1)), np.array([1, 2, 3, 0])
    result = dc.Evaluation(tuple("abcd"), labels, guesses, confidences, (), ())
    assert galleries._by_doubt(result).tolist() == [2, 1, 0]


def wrong_model(notation):
    net, data = dc.nets.parse(notation), dots(30)
    variables = dc.nets.initialize(jax.random.key(1), net, data.images[:1] / 255)
    model = dc.Model(net, variables, (12, 12, 1), CLASSES)
    data = dataclasses.replace(data, labels=1 - model.predict(data.images).argmax(1))
    return model, data, dc.evaluate(model, data)


def test_the_first_errors_have_the_maps_of_the_guess_and_of_the_label(tmp_path):
    model, data, result = wrong_model("4C3-RELU-GAP-2N")
    found = tiles(galleries.worst_errors(model, data, result, tmp_path))
    assert len(found) == 30 + 2 * galleries.MOST_EXPLAINED
    worst = result.mistakes()[:1]
    np.testing.assert_array_equal(found[0][..., :1], (image := data.images[worst])[0])
    for tile, chosen in zip(found[1:], [1 - data.labels[worst], data.labels[worst]], strict=False):
        expected = heatmaps.blended(image, dc.model.grad_cam(model, image, chosen))[0]
        np.testing.assert_allclose(tile, 255 * expected, atol=2)
    assert np.abs(found[1] - found[2].astype(int)).max() > 50


def test_a_net_without_a_map_has_its_errors_shown_and_the_way_to_wrong_labels(tmp_path):
    model, data, _ = wrong_model("2N")
    dc.plots.report(path := tmp_path / "report.html", model, data)
    errors = section(text := path.read_text(), "Worst errors")
    assert "has no Grad-CAM" in errors and len(tiles(errors)) == 30
    assert "--folds" in section(text, "Wrong labels")


def test_a_flawless_committee_is_described_in_words_and_has_no_empty_chart(tmp_path):
    model, data, _ = wrong_model("2N")
    data = dataclasses.replace(data, labels=1 - data.labels).named("dots")
    dc.plots.report(path := tmp_path / "report.html", dc.Committee([model, model]), data)
    text = path.read_text()
    assert "dots: 30 images in 2 classes" in text and not re.search(r"Dataset\(|Model\(", text)
    assert "A committee of 2 nets" in section(text, "Model") and "<td>2N</td>" in text
    assert "<img" not in section(text, "Error against rejection")


def test_the_reliability_diagrams_points_stay_clear_of_its_title():
    guesses = np.tile([0, 1], (4, 1))
    result = dc.Evaluation(
        ("a", "b"), guesses[:, 0], guesses, np.tile([0.51, 0.49], (4, 1)), (), ()
    )
    (figure := dc.plots.reliability(result)).draw_without_rendering()
    (axes,) = figure.axes
    radius = np.sqrt(axes.collections[-1].get_sizes().max()) / 2 * figure.dpi / 72
    assert axes.title.get_window_extent().y0 >= axes.transData.transform((0.5, 1))[1] + radius


@pytest.mark.parametrize(
    ("curve", "scored", "verdict"),
    [
        ({100: 12, 200: 8}, 2000, "will probably help"),
        ({100: 12, 200: 8}, 100, "may be chance"),
        ({25: 40, 50: 20, 100: 8, 200: 8}, 2000, "no sign"),
        ({100: 20, 190: 8, 200: 8}, 2000, "From 100 to 200 images"),
        ({200: 8}, 2000, "cannot show"),
    ],
)
def test_the_learning_curves_verdict_follows_its_evidence(curve, scored, verdict):
    assert verdict in learning_curves.section(curve, scored)


def test_a_curve_that_is_not_of_errors_is_refused():
    with pytest.raises(ValueError, match="error in percent"):
        learning_curves.section({0: 120}, 10)


def test_a_committee_has_a_curve_only_if_its_members_were_scored(tmp_path):
    data, net = dots(8), dc.nets.parse("2N")
    variables = dc.nets.initialize(jax.random.key(0), net, np.ones((1, 12, 12, 1), np.float32))
    model = dc.Model(net, variables, data.image_shape, CLASSES)
    committee = dc.Committee([model, model])
    for scored in model, committee:  # out of fold, each image is scored by one net
        path = tmp_path / f"{len(scored.members)}.html"
        dc.plots.report(path, committee, data, evaluation=dc.evaluate(scored, data))
        assert ("Error by committee size" in path.read_text()) == (scored is committee)
