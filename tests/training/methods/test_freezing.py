"""Frozen layers keep their variables, use their stored statistics, and cost no gradient."""

import flax.linen as nn
import jax
import numpy as np
import pytest
import scipy.special
from flax import nnx

import deepconv as dc
from deepconv import ops
from deepconv.model import weights
from deepconv.training import Member, step
from deepconv.training.methods import freezing
from deepconv.training.runs.run import Run

NET = dc.nets.parse("4C3p1-BN-RELU-R(4C3p1-BN-RELU)-4C3-RELU-4N")


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train)(nn.Dense(5)(x))
        return nn.BatchNorm()(x, use_running_average=not train)


class Stacked(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = Block(name="body")(x.reshape(len(x), -1), train)
        return nn.Dense(4, name="output")(nn.Dense(6, name="neck")(x))


class Listed(nnx.Module):
    def __init__(self, rngs):
        self.body = nnx.Sequential(nnx.Linear(64, 5, rngs=rngs), nnx.BatchNorm(5, rngs=rngs))
        self.told = nnx.BatchNorm(5, rngs=rngs)
        self.head = nnx.Linear(5, 4, rngs=rngs)

    def __call__(self, x, train):
        return self.head(self.told(self.body(x.reshape(len(x), -1)), not train))


def disturbed(net, train):
    """A model whose stored statistics are far from those of any batch."""
    shapes, rng = dc.nets.as_net(net).variable_shapes((8, 8, 1)), np.random.default_rng(0)
    variables = jax.tree.map(lambda x: rng.uniform(0.01, 0.2, x.shape).astype("f4"), shapes)
    return dc.Model(net, variables, (8, 8, 1), train.classes)


@pytest.mark.parametrize(
    ("net", "frozen", "trained"),
    [
        (NET, 4, {"conv1", "output"}),
        (Stacked(), ["body"], {"neck", "output"}),
        (Listed(nnx.Rngs(0)), ["body/layers", "told"], {"head"}),
    ],
    ids=["ours", "linen", "nnx"],
)
def test_frozen_layers_stay_and_run_on_their_stored_statistics(fit, train, net, frozen, trained):
    start = disturbed(net, train)
    optimizer = dc.Muon(0.1, weight_decay=0.5, unit_norm=True, max_norm=0.1)
    recipe = dc.Recipe(net, optimizer=optimizer, epochs=2, frozen=frozen, precision="float32")
    model = fit(recipe.replace(ema=0.9), start=start)
    before, after = weights.named(start.variables), weights.named(model.variables)
    moved = {name.split("/")[1] for name in before if not np.array_equal(before[name], after[name])}
    assert moved == trained
    logits, _ = dc.nets.forward(net, start.variables, train.images / np.float32(255), train=False)
    losses = -scipy.special.log_softmax(logits, 1)[range(50), train.labels]
    assert model.history[0]["loss"] == pytest.approx(losses.mean(), rel=1e-4)


def test_no_gradient_is_computed_below_the_first_layer_that_trains(train):
    def convolutions(frozen):
        run = Run(Member(jax.random.key(0), dc.Recipe(NET, frozen=frozen)), train)
        program, batch = run.program, (train.images, train.labels, np.ones(50, "f4"), None)
        with ops.plain_definitions():
            state = jax.eval_shape(
                lambda: step.start(program, dc.nets.Init(), jax.random.key(0), train.images, 1)
            )
            update = jax.jit(lambda state: step.update(program, state, *batch))
            return update.lower(state).as_text().count("stablehlo.convolution")

    # Three forward, then for each convolution the gradient of its kernel and that of its input.
    assert [convolutions(frozen) for frozen in ((), 4, -1)] == [3 + 3 + 2, 3 + 1, 3]


def test_counts_indices_and_names_choose_the_same_variables():
    def names(choice):
        return freezing.resolve(choice, NET, (8, 8, 1)).names

    assert names(3) == names(-4) == names((0, 1)) == names(("conv0", "norm0"))
    assert names((-1,)) == {"params/output/kernel", "params/output/bias"}
    assert names(("residual0/conv0/bias",)) == {"params/residual0/conv0/bias"}


@pytest.mark.parametrize(
    ("net", "frozen", "message"),
    [
        (NET, [9], "the net's steps are 0: 4C3p1, 1: BN"),
        (NET, "conv", "lie under: conv0, conv1"),
        (NET, 7, "no weights to train"),
        (Stacked(), 1, "name its variables"),
    ],
)
def test_a_choice_that_misses_is_refused(fit, net, frozen, message):
    with pytest.raises(ValueError, match=message):
        fit(dc.Recipe(net, frozen=frozen))
