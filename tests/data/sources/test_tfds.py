"""Data sets that TFDS itself prepares here, from tiny builders and without TensorFlow."""

import resource

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from deepconv import data

tfds = pytest.importorskip("tensorflow_datasets")
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 1), dtype=np.uint8)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


class TinyShapes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    pkg_dir_path = None
    splits = (("train", range(4)), ("validation", [4]), ("test", [5]))
    cameras = ("image",)

    def _info(self):
        features = {camera: tfds.features.Image(shape=(8, 8, 1)) for camera in self.cameras}
        features["kind"] = tfds.features.ClassLabel(names=list("edcba"))
        features["instance"] = tfds.features.Scalar(np.int64)
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, _):
        return {split: self._generate_examples(rows) for split, rows in self.splits}

    def _generate_examples(self, rows):
        for row in rows:
            images = {
                camera: bytes(imagecodecs.png_encode(IMAGES[row - shift, ..., 0]))
                for shift, camera in enumerate(self.cameras)
            }
            yield row, {**images, "kind": row % 5, "instance": row}


class TinyPairs(TinyShapes):
    cameras = ("image", "image2")


class TinyHouses(TinyShapes):
    splits = (("train", range(2)), ("extra", [2, 3]), ("test", [5]))


def by_label(dataset):
    return dataset.images[:][np.argsort(dataset.labels)]


def test_a_set_is_prepared_once_and_then_read(tmp_path):
    for _ in range(2):
        train, validation, test = data.load_splits("tfds:tiny_shapes", data_dir=tmp_path)
        assert (train.classes, train.source) == (tuple("edcba"), "tfds:tiny_shapes")
        assert (validation.labels.tolist(), test.labels.tolist()) == ([4], [0])
        assert_array_equal(by_label(train), IMAGES[:4])


@pytest.mark.parametrize(
    ("builder", "folder", "name", "source"),
    [
        (TinyShapes, "mnist", "mnist", "MNIST"),
        (TinyHouses, "svhn_cropped", "svhn", "SVHN with extra"),
        (TinyPairs, "smallnorb", "norb", "small NORB"),
        (TinyShapes, "imagenet2012", "imagenet", "ImageNet"),
    ],
)
def test_a_catalogue_set_is_read_from_its_tfds_copy(tmp_path, builder, folder, name, source):
    builder(data_dir=tmp_path, file_format="array_record").download_and_prepare()
    (tmp_path / builder.name).rename(tmp_path / folder)
    train, _ = data.load(name, data_dir=tmp_path)
    by_tfds_name, _ = data.load(f"tfds:{folder}", data_dir=tmp_path)
    assert (by_tfds_name.source, by_tfds_name.fingerprint) == (train.source, train.fingerprint)
    assert train.source == f"{source} (TFDS copy, part: 4 + 1 images)"
    if name == "imagenet":
        assert train.images[:].shape == (4, 256, 256, 3)
    else:
        assert_array_equal(by_label(train)[..., :1], IMAGES[:4])
    if name == "norb":
        assert_array_equal(by_label(train)[..., 1:], IMAGES[[-1, 0, 1, 2]])


def test_a_preparation_that_was_killed_is_passed_over(tmp_path):
    whole = data.load("tfds:tiny_shapes", data_dir=tmp_path)[0]
    left = tmp_path / "tiny_shapes" / "incomplete.A1B2C3_2.0.0"
    left.mkdir()
    (left / "dataset_info.json").write_text("{")
    assert data.load("tfds:tiny_shapes", data_dir=tmp_path)[0].fingerprint == whole.fingerprint


class TinyShards(TinyShapes):
    splits = (("train", range(60)),)

    def _generate_examples(self, rows):
        (_, example), *_ = super()._generate_examples([0])
        return ((row, example) for row in rows)


def test_a_set_may_have_more_files_than_a_process_may_open(tmp_path):
    builder = TinyShards(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=60))
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    with (tmp_path / "probe").open("w") as lowest_free:
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free.fileno() + 30, usual[1]))
    try:
        train, _ = data.load("tfds:tiny_shards", data_dir=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)
    assert_array_equal(train.images, IMAGES[[0] * 60])
