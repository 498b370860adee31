"""A `Model` made from the variables of a user's own loop either loads again or is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepconv as dc

NET, SHAPE, CLASSES = "4C3-BN-RELU-2N", (5, 5, 1), ["a", "b"]
IMAGES = np.random.default_rng(0).integers(0, 256, (3, *SHAPE), np.uint8)
CHANGES = {
    "bfloat16": lambda x: jnp.asarray(x, jnp.bfloat16),
    "float64": lambda x: np.asarray(x, np.float64),
    "pmap on one device": lambda x: x[None],
    "pmap on four": lambda x: np.stack([x] * 4),
}


@pytest.fixture(scope="module")
def variables():
    return dc.nets.initialize(jax.random.key(0), NET, dc.image.to_float(IMAGES))


@pytest.mark.parametrize("change", CHANGES)
def test_it_is_converted(variables, change, tmp_path):
    model = dc.Model(NET, jax.tree.map(CHANGES[change], variables), list(SHAPE), CLASSES)
    model.save(tmp_path)
    np.testing.assert_array_equal(dc.load(tmp_path).predict(IMAGES), model.predict(IMAGES))
    wanted = dc.Model(NET, variables, SHAPE, CLASSES).predict(IMAGES)
    np.testing.assert_allclose(model.predict(IMAGES), wanted, atol=0.01)


def test_devices_that_disagree_are_refused(variables):
    with pytest.raises(ValueError, match="Choose one device's variables"):
        dc.Model(NET, jax.tree.map(lambda x: np.stack([x, x + 1]), variables), SHAPE, CLASSES)


def test_what_could_not_load_is_not_saved(variables, tmp_path):
    with pytest.raises(ValueError, match="state/norm0/mean is absent"):
        dc.Model(NET, {"params": variables["params"]}, SHAPE, CLASSES).save(tmp_path)
    with pytest.raises(ValueError, match="2 outputs for 3 classes"):
        dc.Model(NET, variables, SHAPE, [*CLASSES, "c"]).save(tmp_path)
    assert not any(tmp_path.iterdir())
