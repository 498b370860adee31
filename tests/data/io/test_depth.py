import numpy as np
from numpy.testing import assert_array_equal

from deepconv import data

DEEP = np.array([[0, 300], [1000, 4000]], np.uint16)


def read(path, shape, **options):
    return data.read_images([path], shape, **options)[0]


def test_depths_are_converted_by_their_full_scale(save):
    shallow = save("8.png", np.array([[0, 51, 255]], np.uint8))
    deep = save("16.png", np.array([[0, 13107, 65535]], np.uint16))
    assert read(shallow, (1, 3, 1), peak=4095).ravel().tolist() == [0, 819, 4095]
    assert read(deep, (1, 3, 1)).ravel().tolist() == [0, 51, 255]


def test_resizing_keeps_16_bits(save):
    path = save("a.png", DEEP.repeat(8, 0).repeat(8, 1))
    assert_array_equal(read(path, (8, 8, 1), peak=4095)[::7, ::7, 0], DEEP)
