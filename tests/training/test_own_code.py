"""A user's own layer, Linen module, optax transformation and preprocessing step."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import deepconv as dc
from deepconv.training import Member, fit_members, transfer


def own_module(activation):
    class Own(nn.Module):
        widths: Sequence[int]

        @nn.compact
        def __call__(self, x, train):
            x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(x.reshape(len(x), -1))
            for width in self.widths:
                x = nn.Dropout(0.1, deterministic=not train)(activation(nn.Dense(width)(x)))
            return nn.Dense(4)(x)

    return Own([16])  # a list, so the module has no hash


@dataclasses.dataclass(frozen=True)
class Darken(dc.image.Step):
    factor: float

    def apply(self, images):
        return images * self.factor


@pytest.fixture(scope="module")
def own_recipe():
    optimizer = optax.adam(0.02, mu_dtype=jnp.bfloat16)
    net = own_module(nn.relu)
    return dc.Recipe(net, preprocess=Darken(0.5), optimizer=optimizer, epochs=4, batch_size=49)


def test_it_trains_resumes_saves_and_loads(fit, own_recipe, train, held_out, gap, tmp_path):
    model = fit(own_recipe)
    assert dc.evaluate(model, held_out).error < 10
    # Half of each batch is padding, which must not pull the module's statistics to one example.
    means = model.variables["batch_stats"]["BatchNorm_0"]["mean"]
    np.testing.assert_allclose(means, train.images.mean(0).ravel() / 510, atol=0.04)

    with pytest.raises(TimeoutError):
        fit_members([Member(jax.random.key(0), own_recipe, tmp_path)], train, deadline=0)
    assert gap(fit(own_recipe, workdir=tmp_path), model) == 0
    with pytest.raises(ValueError, match=r"pass net=Own\("):
        dc.load(tmp_path)
    with pytest.raises(ValueError, match=r"Dense_0/bias is \(16,\) in the file, but \(8,\)"):
        dc.load(tmp_path, net=own_recipe.net.clone(widths=[8]))
    loaded = dc.load(tmp_path, net=own_recipe.net)
    np.testing.assert_array_equal(loaded.predict(held_out.images), model.predict(held_out.images))


def test_changed_code_is_another_run(own_recipe, train):
    def identity(activation, rate):
        recipe = own_recipe.replace(net=own_module(activation), optimizer=optax.sgd(rate))
        return Member(jax.random.key(0), recipe).identity(train)

    first = identity(nn.relu, 0.1)
    assert identity(nn.relu, 0.1) == first
    assert identity(nn.tanh, 0.1) != first
    assert identity(nn.relu, 0.2) != first


def test_a_changed_array_in_the_code_is_another_run(train):
    def identity(rate):
        rates = jnp.full(1000, rate)  # large enough for JAX to make an argument of it
        recipe = dc.Recipe("4N", optimizer=optax.sgd(lambda step: rates[step]))
        return Member(jax.random.key(0), recipe).identity(train)

    assert identity(0.1) == identity(0.1) != identity(0.2)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.add_noise(1e-4, 0.5, key=0), optax.adam(0.05)),
        optax.chain(optax.adam(0.05), optax.contrib.reduce_on_plateau()),
        optax.chain(optax.sgd(1), optax.scale_by_backtracking_linesearch(8)),
    ],
    ids=["holds a key", "reads the loss", "searches a line"],
)
def test_optax_transformations_with_other_needs_train_and_resume(
    fit, train, held_out, gap, tmp_path, optimizer
):
    recipe = dc.Recipe("4N", optimizer=optimizer, epochs=4, batch_size=13, precision="float32")
    model = fit(recipe)
    assert dc.evaluate(model, held_out).error < 10
    with pytest.raises(TimeoutError):
        fit_members([Member(jax.random.key(0), recipe, tmp_path)], train, deadline=0)
    assert gap(fit(recipe, workdir=tmp_path), model) == 0


def test_a_layer_that_would_be_saved_as_another_is_refused():
    class Doubled(dc.nets.Relu):
        def __call__(self, x, scope):
            return 2 * super().__call__(x, scope)

    with pytest.raises(ValueError, match="Doubled needs a `spelling`"):
        dc.Recipe(dc.nets.Network((dc.nets.Dense(8), Doubled(), dc.nets.Dense(4))))


def test_new_classes_keep_a_subclass_of_the_last_layer():
    @dataclasses.dataclass(frozen=True)
    class Cosine(dc.nets.Dense):
        sharpness: float = 1.0

    net = transfer.with_outputs(dc.nets.Network((Cosine(4, 8.0),)), 3)
    assert net.layers == (Cosine(3, 8.0),)


@dataclasses.dataclass(frozen=True)
class NoisySign(dc.training.Optimizer):
    noise: float = 1e-8

    def direction(self):
        return optax.chain(optax.add_noise(self.noise, 0.5, key=0), optax.scale_by_sign())


def test_a_subclass_of_optimizer_gets_the_schedule_and_resumes(fit, train, held_out, gap, tmp_path):
    recipe = dc.Recipe("4N", optimizer=NoisySign(0.05, max_norm=0.5), epochs=4, batch_size=13)
    model = fit(recipe)
    assert dc.evaluate(model, held_out).error < 10
    lengths = np.linalg.norm(model.variables["params"]["output"]["kernel"], axis=0)
    np.testing.assert_allclose(lengths, 0.5, rtol=1e-5)
    with pytest.raises(TimeoutError):
        fit_members([Member(jax.random.key(0), recipe, tmp_path)], train, deadline=0)
    assert gap(fit(recipe, workdir=tmp_path), model) == 0


def test_a_setting_that_the_spelling_would_lose_is_refused():
    @dataclasses.dataclass(frozen=True)
    class Gain(dc.nets.Layer):
        factor: float = 1.0
        spelling = "UNSPELLEDGAIN"

    dc.Recipe(dc.nets.Network((Gain(), dc.nets.Dense(4))))
    with pytest.raises(ValueError, match="loses a setting"):
        dc.Recipe(dc.nets.Network((Gain(2.0), dc.nets.Dense(4))))


def test_a_loss_that_broadcasts_over_the_batch_is_refused(fit):
    class Slip(dc.tasks.Task):
        activation = "identity"

        def loss(self, outputs, targets):
            return (outputs - targets[None]) ** 2  # what rank promotion makes of `- targets`

    with pytest.raises(ValueError, match=r"loss must give a value for each example.*\[:, 0\]"):
        fit(dc.Recipe("1N", task=Slip(), optimizer=dc.Adam(0.01)))
    with pytest.raises(TypeError, match="task must be an instance"):
        dc.Recipe("1N", task=Slip)


def test_a_regression_on_large_numbers_has_not_diverged(fit):
    class Price(dc.tasks.Task):
        activation = "identity"

        def loss(self, outputs, targets):
            return (outputs[:, 0] - 1000 * targets) ** 2

    history = fit(dc.Recipe("1N", task=Price(), optimizer=dc.Adam(1), epochs=2)).history
    assert history[0]["loss"] > history[1]["loss"] > 1e4
