"""What a random layer draws in training, as recorded by a module of the user's."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import deepconv as dc

STEPS, BATCH = 3, 8


class Recorder(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        history = self.variable("records", "draws", jnp.zeros, (STEPS, BATCH, 64))
        if train:
            windows = jnp.broadcast_to(jnp.arange(1.0, 5).reshape(1, 2, 2, 1), (BATCH, 2, 2, 64))
            drawn = dc.ops.stochastic_pool(self.make_rng("dropout"), windows, window=2)
            history.value = jnp.concatenate([history.value[1:], drawn.reshape(1, BATCH, 64)])
        return nn.Dense(4)(x.reshape(len(x), -1))


def test_steps_examples_members_and_devices_draw_independently(train):
    recipe = dc.Recipe(Recorder(), optimizer=dc.SGD(0.01), epochs=STEPS, batch_size=BATCH)
    key, data, options = jax.random.key(0), train.limit(BATCH), {"devices": 2, "progress": False}
    models = [
        dc.fit(key, recipe, data, **options),
        *dc.fit_committee(key, [recipe] * 2, data, **options).members,
    ]
    draws = np.reshape([model.variables["records"]["draws"] for model in models], (-1, 64))
    assert draws.min() >= 1
    # Independent draws with probabilities 0.1 to 0.4 agree in 30% of the windows.
    agreement = (draws[:, None] == draws[None]).mean(-1)[np.triu_indices(len(draws), 1)]
    assert agreement.max() < 0.6
    assert abs(agreement.mean() - 0.3) < 0.02
