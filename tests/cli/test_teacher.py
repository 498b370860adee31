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


def test_the_images_are_read_as_the_teacher_takes_them(deepconv, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 1), np.uint8)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=np.arange(40) % 2)
    net = dc.nets.parse("2N")
    variables = dc.nets.initialize(jax.random.key(0), net, np.ones((1, 12, 16, 3), np.float32))
    dc.Model(net, variables, (12, 16, 3), ("0", "1")).save(tmp_path / "teacher")
    flags = "--net=2N", "--epochs=1", "--distort=none", f"--set=teacher={tmp_path / 'teacher'}"
    result = deepconv("train", tmp_path / "data.npz", f"--out={tmp_path / 'student'}", *flags)
    assert not result.failed, result.err
    assert dc.load(tmp_path / "student").input_shape == (12, 16, 3)
