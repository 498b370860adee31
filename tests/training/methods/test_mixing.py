"""Mixup and CutMix, against losses computed by hand from the mixed pixels."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats

import deepconv as dc
from deepconv.training import Member, step
from deepconv.training.methods.mixing import Mixing
from deepconv.training.runs.run import Run

SMOOTHED = dc.tasks.Classify(label_smoothing=0.2)


@dataclasses.dataclass(frozen=True)
class Squared(dc.tasks.Task):
    def loss(self, outputs, targets):
        return (outputs[:, 0] - targets) ** 2

    def metrics(self, outputs, targets):
        return {"label": targets}


def masks(mixing, size):
    sample = jax.vmap(lambda key: mixing.sample(key, np.ones(2), size).mask)
    return np.asarray(jax.jit(sample)(jax.random.split(jax.random.key(0), 1000)))


@pytest.mark.parametrize(("method", "task"), [("mixup", SMOOTHED), ("cutmix", Squared())])
def test_a_padded_batch_mixes_real_examples_and_their_losses(train, method, task):
    recipe = dc.Recipe("4N", task=task, precision="float32", **{method: 4.0})
    run = Run(Member(jax.random.key(0), recipe), train)
    program, state, weights = run.program, run.begin(), np.float32([1, 1, 1, 0, 0])
    images, labels = train.images[[0, 1, 2, 0, 1]], train.labels[[0, 1, 2, 0, 1]]

    @jax.jit
    def measure(state, labels):
        mean_loss = step.objective(program, state, images, labels, weights, None)
        loss, done = mean_loss(state.variables["params"])
        return step.sums(task, loss, done, weights), done.mix.mask

    (loss, mistakes, own), mask = jax.device_get(measure(state, labels))
    share, mask = mask.mean(), mask[None, :, :, None]
    assert 0 < share < 1
    mixed = ((1 - mask) * images[:3] + mask * images[[1, 2, 0]]).reshape(3, -1) / 255
    dense = jax.device_get(state.variables["params"]["output"])
    logits = mixed @ dense["kernel"] + dense["bias"][None]
    wanted = (1 - share) * np.eye(4)[[0, 1, 2]] + share * np.eye(4)[[1, 2, 0]]
    if task is SMOOTHED:
        expected = -(0.8 * wanted + 0.05) * scipy.special.log_softmax(logits, 1)
    else:
        expected = wanted * (logits[:, :1] - np.arange(4)[None]) ** 2
        assert own["label"] == pytest.approx(3)
    assert loss == pytest.approx(expected.sum(), rel=1e-5)
    assert mistakes == pytest.approx(3 - wanted[range(3), logits.argmax(1)].sum(), abs=1e-5)


def test_each_batch_is_blended_by_a_beta_sample_or_gets_one_box():
    found = masks(Mixing(mixup=2, cutmix=1), (12, 20))
    cut = np.isin(found, (0, 1)).all((1, 2))
    assert scipy.stats.binomtest(int(cut.sum()), len(cut)).pvalue > 0.001
    assert not np.ptp(found[~cut], (1, 2)).any()
    assert scipy.stats.kstest(found[~cut, 0, 0], "beta", (2, 2)).pvalue > 0.001
    for box in found[cut & found.any((1, 2))]:
        rows, columns = np.nonzero(box)
        assert box.sum() == (np.ptp(rows) + 1) * (np.ptp(columns) + 1)
    # A side s, cut by the border, keeps s - s²/4 on average; s² is uniform.
    assert found[cut].mean() == pytest.approx(1 / 2 - 1 / 5 + 1 / 48, abs=0.03)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mixup": 0.2, "task": dc.tasks.Segment()}, "Segment does not have"),
        ({"cutmix": 1, "task": dc.tasks.Reconstruct()}, "Reconstruct does not have"),
        ({"mixup": 0.2, "batch_size": 1}, "raise batch_size"),
        ({"mixup": -1}, "mixup must be a number of at least 0"),
    ],
)
def test_mixing_is_refused_where_it_makes_no_sense(fields, message):
    with pytest.raises(ValueError, match=message):
        dc.Recipe("4N", **fields)
