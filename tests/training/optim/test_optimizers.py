import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepconv as dc
from deepconv.training import Exponential, Linear, Member, Steps
from deepconv.training.optim.optimizers import orthogonalize
from deepconv.training.runs import run


@pytest.mark.parametrize("batch_size", [13, 128], ids=["padded", "larger than the data"])
def test_sgd_equals_a_hand_written_loop(fit, train, batch_size):
    optimizer = dc.SGD(0.1, momentum=0.5, weight_decay=0.01, output_rate_factor=2)
    recipe = dc.Recipe(
        "4N",
        optimizer=optimizer,
        task=dc.tasks.Classify(label_smoothing=0.2),
        epochs=3,
        batch_size=batch_size,
        precision="float32",
    )
    plan = run.Run(Member(jax.random.key(0), recipe), train)
    start = plan.begin().variables["params"]["output"]
    weights = np.vstack([start["kernel"], start["bias"]]).astype(float)
    inputs = np.hstack([train.images.reshape(50, -1) / 255, np.ones((50, 1))])
    targets = np.eye(4)[train.labels] * 0.8 + 0.05
    batches = [row[row >= 0] for epoch in (1, 2, 3) for row in plan.order(epoch)]
    velocity, loss = 0, 0
    for number, batch in enumerate(batches):
        odds = np.exp(inputs[batch] @ weights)
        probabilities = odds / odds.sum(1, keepdims=True)
        loss -= (targets[batch] * np.log(probabilities)).sum() / 50
        gradient = inputs[batch].T @ (probabilities - targets[batch]) / len(batch)
        gradient[:-1] += 0.01 * weights[:-1]
        velocity = 0.5 * velocity + gradient
        weights -= 2 * 0.1 * (1 - number / len(batches)) * velocity
    model = fit(recipe)
    end = model.variables["params"]["output"]
    np.testing.assert_allclose(np.vstack([end["kernel"], end["bias"]]), weights, atol=1e-5)
    assert sum(line["loss"] for line in model.history) == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (6, 24)])
def test_orthogonalisation_keeps_the_singular_vectors_and_evens_the_values(shape):
    update = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    matrix = update.reshape(-1, shape[-1])
    left, values, right = np.linalg.svd(matrix.astype(float), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert np.abs(values - 1).max() < 0.35
    expected = (left * values) @ right * max(1, matrix.shape[1] / matrix.shape[0]) ** 0.5
    result = jax.jit(orthogonalize, static_argnums=1)(update, jnp.float32)
    np.testing.assert_allclose(result.reshape(matrix.shape), expected, atol=1e-4)


def test_muon_leaves_biases_and_the_last_layer_to_its_other_optimiser():
    rng = np.random.default_rng(0)
    layer = {"kernel": np.zeros((6, 4), np.float32), "bias": np.zeros(4, np.float32)}
    params = {"dense0": layer, "output": layer}
    gradients = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype("f4"), params)
    muon = dc.Muon(unit_norm=True, others=dc.SGD(0.5, bias_rate_factor=4)).build(steps=10)
    updates, _ = jax.jit(lambda g: muon.update(g, muon.init(params), params))(gradients)
    assert np.sum(np.square(updates["dense0"]["kernel"])) == pytest.approx(4, rel=1e-5)
    np.testing.assert_allclose(updates["dense0"]["bias"], -2 * gradients["dense0"]["bias"])
    for name in layer:
        np.testing.assert_allclose(updates["output"][name], -0.5 * gradients["output"][name])


@pytest.mark.parametrize("name", ["output_rate_factor", "bias_rate_factor"])
def test_muon_refuses_a_factor_for_what_it_does_not_train(name):
    with pytest.raises(ValueError, match=rf"others=Adam\(0.002, {name}=2\)"):
        dc.Muon(**{name: 2})


def test_the_default_recipe_learns(fit, held_out):
    model = fit(dc.Recipe("4C3-MP2-4N", epochs=50, batch_size=13))
    assert dc.evaluate(model, held_out).error < 5


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (Linear(), [1, 0.75, 0.5, 0]),
        (Linear(final=0.2, warmup=0.25, until=0.75), [0, 1, 0.6, 0.2]),
        (Exponential(0.01, until=0.5), [1, 0.1, 0.01, 0.01]),
        (Steps((1, 0.5, 0.1), (1, 2, 1)), [1, 0.5, 0.5, 0.1]),
    ],
)
def test_schedules(schedule, factors):
    done = np.array([0, 0.25, 0.5, 1], np.float32)
    np.testing.assert_allclose(jax.jit(jax.vmap(schedule))(done), factors, atol=1e-6)
