"""`deepconv train --set=teacher=DIR`."""

import jax
import numpy as np

import deepconv as dc


def test_a_teachers_training_images_are_not_held_out(deepconv, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 1), np.uint8)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=np.arange(40) % 2)
    recipe = dc.Recipe("2N", optimizer=dc.SGD(0.1), epochs=1)
    whole = dc.data.Dataset(images, np.arange(40) % 2)
    dc.fit(jax.random.key(0), recipe, whole, progress=False).save(tmp_path / "teacher")
    flags = "--net=2N", "--epochs=1", "--distort=none", f"--set=teacher={tmp_path / 'teacher'}"
    result = deepconv("train", tmp_path / "data.npz", f"--out={tmp_path / 'student'}", *flags)
    assert not result.failed, result.err
    assert "nothing is held out" in result.err
    assert "Validation error" not in result.out
