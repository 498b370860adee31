import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import deepconv as dc
from deepconv.data import Dataset, limits


class Stored:
    """Images that, like HDF5, refuse indices out of order. Reading fails after `reads` times."""

    def __init__(self, images, reads=np.inf):
        self.images, self.shape, self.dtype, self.reads = images, images.shape, images.dtype, reads

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        assert isinstance(index, slice) or (np.diff(index) > 0).all()
        self.reads -= 1
        if self.reads < 0:
            raise OSError("the disk is gone")
        return self.images[index]


class Convertible(Stored):
    def __array__(self, dtype=None, copy=None):
        return self.images


def test_own_images_are_indexed_like_an_array_and_keep_its_fingerprint(noise, monkeypatch):
    images, labels = noise(9, 8, 8, 1), np.arange(9) % 2
    assert Dataset(Convertible(images), labels).in_memory
    monkeypatch.setattr(limits, "MEMORY_BUDGET", 100)
    for kind in Stored, Convertible:
        own = Dataset(kind(images), labels)
        assert not own.in_memory and own.fingerprint == Dataset(images, labels).fingerprint
        for index in 3, -1, [7, 0, 7], [], slice(None, None, -2), labels > 0:
            assert_array_equal(own.images[index], images[index])


def test_images_of_another_type_than_promised_are_refused(noise):
    stored = Stored(noise(2, 8, 8, 1))
    stored.images = stored.images / 255
    with pytest.raises(ValueError, match="Stored gave float64"):
        Dataset(stored, [0, 1]).images[:]


def test_own_images_train_and_resume_like_an_array(noise, tmp_path):
    images, labels = noise(16, 6, 6, 1), np.arange(16) % 2
    key, recipe = jax.random.key(0), dc.Recipe("2N", epochs=12, batch_size=8)
    with pytest.raises(OSError, match="the disk is gone"):
        dc.fit(key, recipe, Dataset(Stored(images, reads=16), labels), workdir=tmp_path)
    resumed = dc.fit(key, recipe, Dataset(again := Stored(images, 99), labels), workdir=tmp_path)
    assert 99 - again.reads < 24
    whole = dc.fit(key, recipe, Dataset(images, labels))
    np.testing.assert_allclose(resumed.predict(images), whole.predict(images), atol=1e-5)
