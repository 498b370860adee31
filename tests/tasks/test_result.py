import dataclasses
import pickle

import jax
import numpy as np
import pytest

import deepconv as dc


def test_a_result_has_a_second_error_without_what_the_model_was_trained_on():
    rng = np.random.default_rng(0)
    data = dc.data.Dataset(rng.integers(256, size=(60, 8, 8, 1), dtype=np.uint8), [0, 1] * 30)
    train, new = data.take(slice(20)), data.take(slice(20, 60))
    model = dc.fit(jax.random.key(0), dc.Recipe("2N", epochs=2), train, progress=False)
    result, clean = dc.evaluate(model, data), dc.evaluate(model, new)
    for each in pickle.loads(pickle.dumps(result)), result:
        assert each.count == 60
        assert each.seen.tolist() == [True] * 20 + [False] * 40
        assert each.unseen_error == pytest.approx(clean.error)
        assert f"{clean.error:.2f}% without the 20 seen in training" in repr(each)
    assert "seen in training" in result._repr_html_()
    assert "all were seen in training" in repr(dc.evaluate(model, train))
    assert "seen" not in repr(clean)
    assert not result.of(data, dc.data.seen.NOTHING).seen.any()
    assert not dc.evaluate(dataclasses.replace(model, seen=None), data).seen.any()
    with pytest.warns(UserWarning, match="trained on 20 of these 60 images"):
        dc.compare(dataclasses.replace(model, seen=None), model, data)
