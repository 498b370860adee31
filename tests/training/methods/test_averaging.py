"""The moving average of the weights, and its batch statistics, against NumPy."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

import deepconv as dc


class Normalized(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(5, name="dense0")(x.reshape(len(x), -1))
        return nn.Dense(4)(nn.BatchNorm(not train, momentum=0.999, name="norm0")(x))


class NormalizedNnx(nnx.Module):
    def __init__(self, rngs):
        self.dense0, self.norm0 = nnx.Linear(64, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs)

    def __call__(self, x):
        return self.norm0(self.dense0(x.reshape(len(x), -1)))


def whole_batches(net, **more):
    return dc.Recipe(net, optimizer=dc.SGD(0.2), batch_size=50, precision="float32", **more)


def test_callbacks_validation_and_the_model_get_the_average(fit, held_out):
    """The hidden layer is so large that a CPU fuses its update with its gradient."""
    recipe, plain, averaged = whole_batches("1024N-4N", epochs=12), [], []
    fit(recipe, callbacks=[lambda epoch: plain.append(epoch.model.variables["params"])])
    watch = [lambda epoch: averaged.append(epoch.model)]
    model = fit(recipe.replace(ema=0.4), validation=held_out, callbacks=watch)
    average = np.nan_to_num(np.inf)  # so that any trace of the start would show
    for step, (params, seen) in enumerate(zip(plain, averaged, strict=True)):
        decay = min(0.4, step / (step + 10))
        average = decay * average + (1 - decay) * params["dense0"]["kernel"]
        np.testing.assert_allclose(seen.variables["params"]["dense0"]["kernel"], average, atol=3e-7)
        assert model.history[step]["validation_error"] == dc.evaluate(seen, held_out).error
    np.testing.assert_allclose(model.variables["params"]["dense0"]["kernel"], average, atol=3e-7)
    assert abs(average - params["dense0"]["kernel"]).max() > 1e-5


@pytest.mark.parametrize(
    ("net", "collection", "variance"),
    [
        ("STD-5N-BN-RELU-4N", "state", "variance"),
        (Normalized(), "batch_stats", "var"),
        (NormalizedNnx, "batch_stats", "var"),
    ],
    ids=["ours", "linen", "nnx"],
)
def test_batch_statistics_are_those_of_the_averaged_weights(fit, train, net, collection, variance):
    model = fit(whole_batches(net, epochs=6, ema=0.99))
    variables = jax.tree.map(np.float64, model.variables)
    x = train.images.reshape(50, -1) / 255
    if fitted := variables[collection].get("standardize0"):
        assert fitted["mean"] == pytest.approx(x.mean(), rel=1e-4)
        x = (x - fitted["mean"]) * fitted["factor"]
    x = x @ variables["params"]["dense0"]["kernel"] + variables["params"]["dense0"]["bias"]
    np.testing.assert_allclose(variables[collection]["norm0"]["mean"], x.mean(0), atol=1e-3)
    np.testing.assert_allclose(variables[collection]["norm0"][variance], x.var(0), atol=1e-3)
