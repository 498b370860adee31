"""A pickled model or result works as before, and holds none of the images."""

import pickle

import jax
import numpy as np

import deepconv as dc


def test_pickles_answer_alike_without_the_images():
    images = np.random.default_rng(0).integers(0, 256, (24, 8, 8, 1), np.uint8)
    data = dc.data.Dataset(images, np.arange(24) % 2, groups=np.arange(24) // 4)
    recipe = dc.Recipe("2N", optimizer=dc.SGD(0.01), epochs=1)
    model = dc.fit(jax.random.key(0), recipe, data, progress=False)
    result = dc.evaluate(model, data)

    content = pickle.dumps((model, result))
    assert images[0].tobytes() not in content
    same_model, same_result = pickle.loads(content)
    np.testing.assert_array_equal(same_model.predict(images), model.predict(images))
    assert same_model.seen.covers(data).all()
    assert same_result.error_interval == dc.tasks.intervals.error_interval(
        *result.by_example, data.groups
    )
