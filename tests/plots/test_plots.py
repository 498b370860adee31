import io
import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image

import deepconv as dc
from deepconv import plots

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # missing glyphs, collapsed layouts

AWKWARD = ("$\\nosuch{$", "_hidden", "a name far too long to stand beneath a small picture", "中")
HISTORY = [
    {"epoch": 1, "loss": 0.9, "train_error": 30.0, "validation_error": 20.0},
    {"epoch": 2, "loss": 0.4, "train_error": 10.0, "validation_error": 12.0},
]


def images(count, maps=1):
    return np.random.default_rng(0).integers(0, 256, (count, 8, 8, maps), np.uint8)


def evaluation(classes, labels, first):
    """Confidence falls from the first example to the last. The second guess is the next class."""
    guesses = np.column_stack([first, (np.array(first) + 1) % len(classes)])
    sure = np.linspace(0.9, 0.6, len(labels))
    confidences = np.column_stack([sure, 1 - sure])
    return dc.Evaluation(
        tuple(classes), np.array(labels), guesses, confidences, (3.0, 4.0), (3.0, 2.0)
    )


def model(net, params, maps=1):
    return dc.Model(net, {"params": params}, (8, 8, maps), ("a", "b"))


def texts(figure):
    """Draws the figure as Jupyter does, checks that nothing is cut off, and returns its words."""
    assert Image.open(io.BytesIO(figure._repr_png_())).format == "PNG"
    drawn, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.01)
    assert page.contains(*drawn.min)
    assert page.contains(*drawn.max)
    return [text.get_text() for text in figure.findobj(Text)]


def pictures(figure):
    return [np.asarray(picture.get_array()) for picture in figure.axes[0].images]


def lines(figure):
    return [line.get_xydata().tolist() for line in figure.axes[0].lines if len(line.get_xdata())]


def test_curves_draw_both_errors():
    figure = plots.curves({"max": HISTORY}, held_out="test")
    assert lines(figure) == [[[1, 30], [2, 10]], [[1, 20], [2, 12]]]
    assert {"max", "training", "test", "error (%)"} <= set(texts(figure))


def test_curves_draw_the_loss_where_there_is_no_error():
    figure = plots.curves({"coder": [{"epoch": 1, "loss": 0.5}]})
    assert lines(figure) == [[[1, 0.5]]]
    assert "validation" not in texts(figure)


def test_one_epoch_still_tells_training_from_validation():
    training, validation, *legend = plots.curves({"max": HISTORY[:1]}).axes[0].lines
    markers = [training.get_marker(), validation.get_marker()]
    assert len(set(markers)) == 2
    assert [line.get_marker() for line in legend] == markers


def test_curves_cut_off_a_high_start_but_no_runs_end():
    def history(errors):
        return [{"epoch": n, "train_error": error} for n, error in enumerate(errors, 1)]

    runs = {"good": history([90] + [0.01] * 20), "poor": history([90, 4, 4])}
    assert 4 < plots.curves(runs).axes[0].get_ylim()[1] < 90


def test_a_committee_of_35_fits_the_legend():
    assert "net 34" in texts(plots.curves({f"net {n}": HISTORY for n in range(35)}))


def test_sweep_sorts_points_and_dashes_the_published():
    figure = plots.sweep(
        {"max": {5000: 20, 1000: 40}}, published={"max": {1000: 42}}, x_label="images", log_x=True
    )
    measured, published = figure.axes[0].lines
    assert lines(figure) == [[[1000, 40], [5000, 20]], [[1000, 42]]]
    assert published.get_linestyle() == "--"
    np.testing.assert_array_equal(measured.get_color(), published.get_color())
    assert {"5,000", "max, published", "test error (%)"} <= set(texts(figure))


def test_sweep_names_the_data_that_was_scored():
    figure = plots.sweep({"max": {2: 20}}, x_label="size", held_out="validation")
    assert "validation error (%)" in texts(figure)


def test_intervals_stand_beside_the_published_and_rows_not_run_say_so():
    figure = plots.intervals({"ours": {"b": (5, 4, 7)}, "unused": {}}, published={"a": 3, "b": 6})
    published, measured = np.round(lines(figure)[0]), np.round(lines(figure)[1])
    assert (published.tolist(), measured.tolist()) == ([[3, 0], [6, 1]], [[5, 1]])
    assert figure.axes[0].collections[0].get_segments()[0][:, 0].tolist() == [4, 7]
    assert {"a (not run)", "b", "ours"} <= set(texts(figure))
    assert "unused" not in texts(figure)
    with pytest.raises(ValueError, match="no rows"):
        plots.intervals({"ours": {}})


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plots.intervals({name: {name: (2, 1, 3)} for name in AWKWARD}, title=AWKWARD[0]),
        lambda: plots.curves(dict.fromkeys(AWKWARD, HISTORY)),
        lambda: plots.sweep({name: {1: 2} for name in AWKWARD}, x_label=AWKWARD[0]),
        lambda: plots.sheet(dict.fromkeys(AWKWARD, images(2))),
        lambda: plots.confusion(evaluation(AWKWARD, [0, 1, 2, 3], [1, 2, 3, 0])),
        lambda: plots.mistakes(evaluation(AWKWARD, [0, 1, 2, 3], [1, 2, 3, 0]), images(4)),
    ],
    ids=["intervals", "curves", "sweep", "sheet", "confusion", "mistakes"],
)
def test_names_are_plain_text(draw):
    words = set(texts(draw()))
    assert set(AWKWARD[:2]) <= words
    assert words & {"中", "U+4E2D"}


@pytest.mark.parametrize("maps", [1, 2, 3, 6])
def test_sheet_shows_every_map(maps):
    raw = np.broadcast_to(np.arange(1, maps + 1, dtype=np.uint8) * 10, (2, 8, 8, maps))
    figure = plots.sheet({"raw": raw, "float": raw / 255})
    assert "float" in texts(figure)
    for picture in pictures(figure):
        assert set((255 * picture).round().flat) - {255} == set(raw.flat)


@pytest.mark.parametrize("side", [28, 128, 256])
def test_sheet_gives_a_few_large_images_all_their_pixels(side):
    figure = plots.sheet(dict.fromkeys("ab", np.zeros((2, side, side, 1), np.uint8)))
    figure.savefig(io.BytesIO())
    assert all(each.get_window_extent().width >= side for each in figure.axes[0].images)


def test_sheet_stretches_signed_and_16_bit_images():
    ramp = np.arange(4).reshape(1, 2, 2, 1)
    figure = plots.sheet({"signed": ramp - 1.5, "deep": (1000 * ramp).astype(np.uint16)})
    for picture in pictures(figure):
        np.testing.assert_allclose(picture, ramp[0].repeat(3, -1) / 3, atol=1e-6)


def test_distortions_differ_in_each_epoch():
    figure = plots.distortions(jax.random.key(0), dc.image.Distort(brightness=0.5), images(1))
    assert len({picture.tobytes() for picture in pictures(figure)}) == 5


def test_preprocessed_applies_each_rows_steps():
    figure = plots.preprocessed({"original": (), "padded": (dc.image.Pad(10),)}, images(1, 3))
    original, padded = pictures(figure)
    np.testing.assert_allclose(original, images(1, 3)[0] / 255, atol=1e-6)
    assert padded.shape == (10, 10, 3)


def test_filters_are_the_first_convolutions_with_zero_as_grey():
    first = np.array([-2.0, 0, 1, 2]).reshape(2, 2, 1, 1)
    params = {"conv0": {"kernel": first}, "conv1": {"kernel": np.ones((3, 3, 1, 4))}}
    (picture,) = pictures(plots.filters(model(dc.nets.parse("1C2-4C3-2N"), params)))
    np.testing.assert_array_equal(picture[..., 0], [[0, 0.5], [0.75, 1]])


def test_filters_of_a_linen_module_are_those_that_read_the_image():
    params = {"body": {"kernel": np.ones((3, 3, 5, 7))}, "stem": {"kernel": np.ones((3, 3, 3, 5))}}
    assert len(pictures(plots.filters(model(nn.Dense(2), params, maps=3)))) == 5


def test_mistakes_show_the_most_confident_with_two_guesses():
    raw = images(3, 3)
    figure = plots.mistakes(evaluation("abc", [0, 0, 1], [0, 1, 0]), raw, most=1)
    (picture,) = pictures(figure)
    np.testing.assert_allclose(picture, raw[1] / 255, atol=1e-6)
    assert [text.get_text() for text in figure.axes[0].texts] == ["a", "b (75%)", "c (25%)"]
    assert figure.axes[0].get_title().startswith("1 of 2 mistakes")


def test_a_perfect_model_can_be_drawn():
    perfect = evaluation("ab", [0, 1], [0, 1])
    assert "No mistakes in 2 images" in texts(plots.mistakes(perfect, images(2)))
    assert "0.00% error" in texts(plots.confusion(perfect))
    assert lines(plots.rejection(perfect)) == [[[0, 0], [50, 0]]]


def test_confusion_has_a_row_for_each_label():
    (counts,) = pictures(plots.confusion(evaluation("ab", [0, 0, 0, 1], [1, 1, 0, 1])))
    assert counts.tolist() == [[1, 2], [0, 1]]


def test_confusion_of_many_classes_keeps_the_most_confused():
    labels, guesses = [*range(100), 3754, 3754], [*range(1, 101), 2000, 2000]
    figure = plots.confusion(evaluation([f"c{n}" for n in range(3755)], labels, guesses))
    assert pictures(figure)[0].shape == (50, 50)
    assert {"c3754", "c2000"} <= set(texts(figure))


def test_committee_and_rejection_draw_the_evaluation():
    result = evaluation("ab", [0, 0], [0, 1])
    assert lines(plots.committee(result)) == [[[1, 3], [2, 2]], [[1, 3], [2, 4]]]
    assert lines(plots.rejection(result)) == [[[0, 50], [50, 0]]]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.curves(HISTORY), "model.history"),
        (lambda: plots.sweep({}, x_label="size"), "no points"),
        (lambda: plots.sheet({}), "rows is empty"),
        (lambda: plots.sheet({"flat": images(2)[..., 0]}), "missing axis"),
        (lambda: plots.mistakes(evaluation("ab", [0], [1]), images(2)), "all the images"),
        (lambda: plots.filters(model(dc.nets.parse("2N"), {})), "no convolution"),
    ],
)
def test_bad_input_names_the_remedy(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_drawing_leaves_matplotlib_as_it_was():
    program = """
import sys, matplotlib
before = dict(dict.items(matplotlib.rcParams))
from deepconv import plots
plots.sweep({"max": {2: 20}}, x_label="size")._repr_png_()
assert "matplotlib.pyplot" not in sys.modules
assert dict(dict.items(matplotlib.rcParams)) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
