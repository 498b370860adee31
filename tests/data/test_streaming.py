import itertools
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from deepconv import data
from deepconv.data import limits


@pytest.fixture
def both(save, tmp_path, monkeypatch):
    for index in range(12):
        save(f"{index % 3}/{index}.jpg")
    eager, _ = data.load(tmp_path)
    monkeypatch.setattr(limits, "MEMORY_BUDGET", 100)
    return eager, data.load(tmp_path)[0]


def test_data_over_the_budget_streams_the_same_pixels(both):
    eager, lazy = both
    assert eager.in_memory and not lazy.in_memory
    batches = [np.array([11, 0, 0]), np.array([3]), np.arange(12)]
    for indices, batch in zip(batches, data.stream(lazy, iter(batches)), strict=True):
        assert_array_equal(batch, eager.images[indices])
    assert_array_equal(lazy.split(0.25)[1].images[:], eager.split(0.25)[1].images[:])


def test_an_endless_stream_stops_when_closed(both):
    batches = data.stream(both[1], itertools.repeat(np.arange(2)))
    next(batches)
    workers = [thread for thread in threading.enumerate() if "deepconv_reader" in thread.name]
    batches.close()
    assert workers and not any(worker.is_alive() for worker in workers)


def test_a_file_that_changes_is_noticed(both, save, tmp_path):
    before = both[1].fingerprint
    assert data.load(tmp_path)[0].fingerprint == before
    save("0/0.jpg", np.zeros((8, 8, 3), np.uint8))
    assert data.load(tmp_path)[0].fingerprint != before
    save("0/0.jpg", b"")
    with pytest.raises(ValueError, match=r"0\.jpg: the file is empty"):
        list(data.stream(both[1], [np.arange(12)]))
    with pytest.raises(ValueError, match=r"0\.jpg: the file is empty"):
        data.load(tmp_path)
