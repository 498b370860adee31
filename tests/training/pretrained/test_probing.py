import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from deepconv.training.pretrained import logistic
from deepconv.training.pretrained.probing import PENALTIES, Probe
from deepconv.training.pretrained.tuning import is_gain


def blank(features, classes):
    zeros = np.zeros((features, classes))
    return logistic.Head(zeros[:, 0], np.ones(features), zeros, zeros[0])


def five_folds(count):
    fold = np.arange(count) // 2 % 5
    return [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in range(5)]


@pytest.mark.parametrize("shape", [(80, 6), (12, 30)])
def test_the_gradient_vanishes_at_the_head(shape):
    rng = np.random.default_rng(0)
    features = (rng.normal(3, 1, shape) * rng.uniform(1, 5, shape[1])).astype("f4")
    features[:, 0] = 7  # a dead channel
    labels, weights = np.arange(shape[0]) % 3, rng.uniform(0.5, 2, shape[0])
    prior = logistic.Head(*(rng.normal(size=np.shape(x)) / 4 for x in blank(shape[1], 3)))
    (pinned,) = logistic.fit(features, labels, weights, [1e12], prior)
    np.testing.assert_allclose(pinned.logits(features), prior.logits(features), atol=1e-4)
    _, head = logistic.fit(features, labels, weights, [100, 2], prior)
    standardised = (features - head.mean) * head.factor
    np.testing.assert_allclose(standardised[:, 1:].std(0), 1, atol=1e-4)
    means = np.stack([standardised[labels == label].mean(0) for label in range(3)])
    deviations = standardised - means[labels]
    metric = np.eye(shape[1]) + deviations.T @ deviations * shape[0] / np.sum(deviations**2)

    def objective(kernel, bias):
        logits = standardised @ kernel + bias[None]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        change = kernel - pinned.kernel
        moved = jnp.trace(change.T @ metric @ change) + jnp.sum((bias - pinned.bias) ** 2)
        return weights @ losses + 2 / 2 * moved

    slopes = jax.jit(jax.grad(objective, (0, 1)))
    assert abs(slopes(pinned.kernel, pinned.bias)[0]).max() > 1
    assert max(abs(each).max() for each in slopes(head.kernel, head.bias)) < 0.03


@pytest.mark.parametrize("copies", [1, 3])
def test_classes_that_do_not_vary_are_learnt(copies):
    features = np.random.default_rng(0).normal(size=(4, 20)).astype("f4").repeat(copies, 0)
    labels = np.arange(4).repeat(copies)
    (head,) = logistic.fit(features, labels, np.ones(len(labels)), [10], blank(20, 4))
    np.testing.assert_array_equal(head.logits(features).argmax(1), labels)


def test_noise_gets_the_strongest_penalty_and_is_not_learnt_out_of_fold():
    rng, labels, splits = np.random.default_rng(0), np.arange(100) % 2, five_folds(100)
    noise = Probe(rng.normal(size=(100, 200)).astype("f4"), labels, blank(200, 2))
    assert noise.best_penalty(splits, calibrated=False) == max(PENALTIES)
    assert (noise.fit(1).logits(noise.features).argmax(1) == labels).all()
    held = np.concatenate([rows for _, rows in splits])
    assert (noise.out_of_fold(1, splits).probabilities.argmax(1) != labels[held]).mean() > 0.35
    clear = Probe(noise.features[:, :3] + 9 * labels[:, None], labels, blank(3, 2))
    assert clear.best_penalty(splits, calibrated=False) == min(PENALTIES)


def test_the_learning_curve_falls_and_ends_at_the_out_of_fold_error():
    rng, labels, splits = np.random.default_rng(0), np.arange(200) % 2, five_folds(200)
    probe = Probe(rng.normal(size=(200, 600)) + 0.12 * labels[:, None], labels, blank(600, 2))
    whole = probe.out_of_fold(100, splits)
    curve = probe.learning_curve(100, splits, np.arange(200), whole)
    wrong = whole.probabilities.argmax(1) != labels[np.concatenate([held for _, held in splits])]
    assert list(curve) == [40, 80, 160]
    assert curve[40] > curve[160] == pytest.approx(100 * wrong.mean())


@pytest.mark.parametrize(
    ("mended", "broken", "expected"), [(0, 0, False), (1, 0, False), (6, 4, False), (6, 1, True)]
)
def test_a_gain_must_exceed_its_standard_error(mended, broken, expected):
    before = np.array([True] * mended + [False] * broken + [True, False] * 5)
    after = np.array([False] * mended + [True] * broken + [True, False] * 5)
    assert is_gain(before, after) is expected
