"""Small inputs and shorthands that the tests of this folder share."""

import io

import numpy as np
import tifffile
from PIL import Image

from deepconv import data

DEEP = np.array([[0, 300], [1000, 4000]], np.uint16)


def names(dataset):
    return [dataset.classes[label] for label in dataset.labels]


def numbered(labels, **options):
    """A data set whose images hold their own index."""
    images = np.arange(len(labels), dtype=np.uint16).reshape(-1, 1, 1, 1)
    return data.Dataset(images, labels, **options)


def rows(dataset):
    return dataset.images[:].ravel().tolist()


def read(path, shape, **options):
    return data.read_images([path], shape, **options)[0]


def tiff(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


def save(path, pixels, palette=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    if palette is not None:
        image.putpalette(palette.ravel().tolist())
    image.save(path)
