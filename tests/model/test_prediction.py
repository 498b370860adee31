import dataclasses
import itertools

import jax
import numpy as np
import pytest
from scipy.special import softmax

import deepconv as dc
from deepconv.table import Table

CLASSES = ("a", "b", "c")


def linear_model(seed):
    kernel = np.random.default_rng(seed).normal(size=(4, 3)).astype(np.float32)
    params = {"output": {"kernel": kernel, "bias": -kernel.sum(0) / 2}}
    return dc.Model(dc.nets.parse("3N"), {"params": params}, (2, 2, 1), CLASSES)


def by_hand(model, images):
    layer = model.variables["params"]["output"]
    return softmax(images.reshape(len(images), -1) / 255 @ layer["kernel"] + layer["bias"], 1)


@pytest.fixture(scope="module")
def data():
    """More than two batches, and a prime number of examples."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (4523, 2, 2, 1), np.uint8)
    return dc.data.Dataset(images, by_hand(linear_model(0), images).argmax(1), CLASSES)


@pytest.mark.parametrize("count", [0, 1, 128, 523, 4523])
def test_every_image_is_predicted_once(data, count):
    expected = by_hand(linear_model(1), data.images)[:count]
    np.testing.assert_allclose(linear_model(1).predict(data.images[:count]), expected, atol=1e-5)


def test_a_committees_reports_equal_counts_by_hand(data):
    members = [linear_model(seed) for seed in (1, 0, 2)]
    committee = dc.Committee([dc.Committee(members[:2]), members[2]])
    each = np.stack([by_hand(member, data.images) for member in members])
    mean = each.mean(0)
    wrong = mean.argmax(1) != data.labels

    def error(probabilities):
        return 100 * np.mean(probabilities.argmax(1) != data.labels)

    np.testing.assert_allclose(committee.predict(data.images), mean, atol=1e-5)
    score = dc.evaluate(committee, data)
    assert (score.count, score.error) == (4523, pytest.approx(error(mean)))
    assert score.member_errors == pytest.approx([error(one) for one in each])
    assert score.errors_by_size == pytest.approx([error(each[:n].mean(0)) for n in (1, 2, 3)])
    assert score.top_error(2) == pytest.approx(100 * np.mean(mean.argmin(1) == data.labels))
    surest_first = np.argsort(-mean.max(1))
    assert score.error_after_rejecting(10) == pytest.approx(100 * wrong[surest_first[:-452]].mean())
    assert score.mistakes()[0] == surest_first[wrong[surest_first]][0]
    for label, guess in itertools.product(range(3), repeat=2):
        both = (data.labels == label) & (mean.argmax(1) == guess)
        assert score.confusion()[label, guess] == both.sum()


def test_classes_are_matched_by_name(data):
    part = data.take(data.labels != 1)
    renumbered = dc.data.Dataset(part.images, part.labels == 0, ["c", "a"])
    assert dc.evaluate(linear_model(0), renumbered).error == 0
    with pytest.raises(ValueError, match="'z'"):
        dc.evaluate(linear_model(0), dc.data.Dataset(part.images, part.labels == 0, ["c", "z"]))


def test_members_must_share_their_classes():
    other = dataclasses.replace(linear_model(0), classes=CLASSES[::-1])
    with pytest.raises(ValueError, match="member 1 has classes"):
        dc.Committee([linear_model(0), other])


def test_images_that_are_not_raw_are_refused_with_the_remedy(stored_committee, raw_images):
    with pytest.raises(TypeError, match=r"astype\('uint8'\)"):
        stored_committee.predict(raw_images / 255)
    with pytest.raises(ValueError, match=r"transpose\(0, 2, 3, 1\)"):
        stored_committee.predict(raw_images.transpose(0, 3, 1, 2))
    with pytest.raises(ValueError, match=r"image\[None\]"):
        stored_committee.predict(raw_images[0])


def test_pooling_swaps_and_stochastic_n():
    """The slide's window of 1.6 and 2.4, whose pooled value is the log-odds of the first class."""
    params = {"output": {"kernel": np.float32([[1, 0]]), "bias": np.zeros(2, np.float32)}}
    model = dc.Model(dc.nets.parse("X2.55-SP2-2N"), {"params": params}, (2, 2, 1), ("a", "b"))
    images, key = np.tile(np.uint8([[[160], [240]], [[0], [0]]]), (512, 1, 1, 1)), jax.random.key(0)

    def first_class(pooled):
        return 1 / (1 + np.exp(-pooled))

    np.testing.assert_allclose(model.predict(images)[:, 0], first_class(2.08), rtol=1e-5)
    for kind, pooled in ("max", 2.4), ("average", 1), ("weighted", 2.08):
        answers = model.with_pooling(kind).predict(images)
        np.testing.assert_allclose(answers[:, 0], first_class(pooled), rtol=1e-5)

    low, high = first_class(1.6), first_class(2.4)
    for draws in 1, 10:
        sampling = model.with_pooling("stochastic", draws=draws)
        answers = sampling.predict(images, key=key)[:, 0]
        highs = draws * (answers - low) / (high - low)  # binomial, if probabilities are averaged
        np.testing.assert_allclose(highs, highs.round(), atol=1e-3)
        assert highs.mean() == pytest.approx(0.6 * draws, rel=0.12)
        assert highs.var() == pytest.approx(0.24 * draws, rel=0.2)
        assert not np.array_equal(answers[:256], answers[256:])
        np.testing.assert_array_equal(sampling.predict(images, key=key)[:, 0], answers)
    with pytest.raises(ValueError, match="pass key="):
        sampling.predict(images)


def test_a_key_repeats_its_draws_over_many_batches():
    params = {"output": {"kernel": np.float32([[1, 0]]), "bias": np.zeros(2, np.float32)}}
    model = dc.Model(dc.nets.parse("SP2-2N"), {"params": params}, (2, 2, 1), ("a", "b"))
    images = np.random.default_rng(0).integers(0, 256, (5001, 2, 2, 1), np.uint8)
    answers = []
    for _ in range(2):
        answers.append(model.with_pooling("stochastic").predict(images, key=jax.random.key(0)))
        np.testing.assert_array_equal(answers[-1], answers[0])
    drawn = 255 * np.log(answers[0][:, 0] / answers[0][:, 1])
    assert abs(images.reshape(-1, 4) - drawn[:, None]).min(1).max() < 0.01


def test_notebook_displays_escape_text(stored_committee, data):
    score = dc.evaluate(linear_model(0), data)
    assert "0.00% (0 of 4,523 images)" in score._repr_html_()
    assert "<td>4C3p1</td>" in stored_committee.members[0]._repr_html_()
    assert "<td>&lt;b&gt;</td>" in Table(["name"], [["<b>"]])._repr_html_()


def test_prediction_follows_edited_weights_and_cleared_caches():
    factor = [1.0]

    class Times(dc.nets.Layer):
        def __call__(self, x, scope):
            return x * factor[0]

    net = dc.nets.Network((dc.nets.Dense(2), Times()))
    output = {"kernel": np.array([[1, 0]], np.float32), "bias": np.zeros(2, np.float32)}
    model = dc.Model(net, {"params": {"output": output}}, (1, 1, 1), ("a", "b"))
    white = np.full((1, 1, 1, 1), 255, np.uint8)

    def logit():
        ((first, second),) = model.predict(white)
        return np.log(first / second)

    assert logit() == pytest.approx(1)
    with pytest.raises(ValueError, match="read-only"):
        output["kernel"][...] = 0
    output["kernel"] = 2 * output["kernel"]
    assert logit() == pytest.approx(2)
    factor[0] = 1.5
    jax.clear_caches()
    assert logit() == pytest.approx(3)


def test_the_input_shape_follows_an_edited_step(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Halve(dc.image.Step):
        def apply(self, images):
            return images[:, ::2]

    model = dc.Model("2N", {}, (8, 8, 1), ("a", "b"), preprocess=[Halve()])
    assert model.net_input_shape == (4, 8, 1)
    monkeypatch.setattr(Halve, "apply", lambda self, images: images[:, :, ::2])
    assert model.net_input_shape == (8, 4, 1)
