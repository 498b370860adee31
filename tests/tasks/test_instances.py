import dataclasses
import tracemalloc

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, optimize
from skimage import measure, segmentation

import deepconv as dc
from deepconv import nets
from deepconv.data import Dataset
from deepconv.data.annotations.objects import depths, discs
from deepconv.image import Distort
from deepconv.tasks import Detection, Instances, Objects, Peaks, Segmentation, outlines
from deepconv.tasks.instances import unbiased
from deepconv.tasks.matching import OVERLAPS, average_precisions

KEY = jax.random.key(0)
NET = "1x24x24-STD-8C3p1-BN-RELU-R(MP2-16C3p1-BN-RELU-8C3p1-BN-RELU-UP2)-8C3p1-BN-RELU-4C1"


def cells(count, seed, shape=(40, 48)):
    """Discs on noise, many of them touching: grey ones on the left, white ones on the right."""
    rng = np.random.default_rng(seed)
    grid = np.argwhere(np.ones((shape[0] // 9, shape[1] // 9))) * 9 + 6
    points = [grid[rng.random(len(grid)) < 0.5] for _ in range(count)]
    instances = np.stack([discs(shape, own, 5.2) for own in points])
    kinds = (np.append(0, 1 + (own[:, 1] > shape[1] / 2)) for own in points)
    labels = np.stack([kind[numbers] for kind, numbers in zip(kinds, instances, strict=True)])
    images = (40 + 90 * labels + rng.normal(0, 10, labels.shape)).clip(0, 255).astype(np.uint8)
    return Dataset(images[..., None], labels, ("none", "grey", "white"), instances=instances)


def perfect(data, index=0):
    classes = np.eye(len(data.classes))[data.labels[index]]
    return np.dstack([classes, depths(data.instances[index])]).astype(np.float32)


def as_objects(numbers):
    return Objects(numbers, np.ones(numbers.max(), int), np.ones(numbers.max()))


def test_a_perfect_scan_scores_perfectly_where_a_field_cuts_objects(tmp_path):
    numbers = discs((60, 60), np.array([(10, 15), (28, 37), (48, 43)]), 8)
    Image.fromarray(np.uint8(200 * (numbers > 0))).save(tmp_path / "a.png")
    Image.fromarray(np.uint16(numbers)).save(tmp_path / "a_masks.png")
    Image.fromarray(np.indices(numbers.shape)[1] < 40).save(tmp_path / "a_fov.png")
    maps = np.dstack([numbers == 0, numbers > 0, depths(numbers)]).astype(np.float32)
    result = Instances().score([maps], dc.data.load_objects(tmp_path).train, threshold=0.4)
    assert result.objects == 2
    assert result.metrics["f1"] == result.metrics["average_precision_50_95"] == 1


def test_the_scanned_image_is_the_files_own_whatever_is_left_out(tmp_path):
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=shape, dtype=np.uint8) for shape in [(30, 40), (24, 32)]]
    for name, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{name}.png")
        Image.fromarray(discs(image.shape, (8, 8), 4) > 0).save(tmp_path / f"{name}_mask.png")
        Image.fromarray(np.indices(image.shape).max(0) < 20).save(tmp_path / f"{name}_fov.png")
    data = dc.data.load_objects(tmp_path).train.take([1, 0])
    np.testing.assert_array_equal(Instances().scanned_image(data, 1)[..., 0], images[0])
    padded = np.pad(images[1], [(0, 6), (0, 8)], "edge")
    np.testing.assert_array_equal(Instances().scanned_image(data, 0)[..., 0], padded)


def test_touching_objects_are_learned_outlined_and_stored(tmp_path):
    optimizer = dc.Muon(0.03, others=dc.Adam(0.03))
    settings = {"epochs": 30, "batch_size": 4, "precision": "float32", "optimizer": optimizer}
    recipe = dc.Recipe(NET, task=Instances(), distort=Distort(quarter_turns=True), **settings)
    dc.fit(KEY, recipe, cells(16, 0), workdir=tmp_path, devices=1)
    model, test = dc.load(tmp_path), cells(4, 1)
    assert model.classes == test.classes
    result = dc.evaluate(model, test)
    assert result.objects > 1.5 * sum(ndimage.label(mask)[1] for mask in test.labels)
    assert result.metrics["average_precision_50"] > 0.9 and result.count_error <= 0.5
    assert [len(model.instances(picture)) for picture in test.images] == result.counts[
        :, 0
    ].tolist()

    renamed = test.with_classes(("none", "white", "black", "grey"))
    more = dc.training.transfer.continued(recipe, model, 4).replace(
        epochs=1, optimizer=dc.SGD(1e-9)
    )
    after = dc.fit(KEY, more, renamed, start=model, devices=1)
    before, kept = (each.variables["params"]["output"]["kernel"] for each in (model, after))
    np.testing.assert_allclose(kept[..., [0, 3, 1, 4]], before, atol=1e-5)


def test_perfect_maps_give_the_labelled_objects():
    data = cells(3, 2)
    result = Instances().score([perfect(data, n) for n in range(3)], data, threshold=0.5)
    assert (result.f1, result.count_error, result.metrics["average_precision_50"]) == (1, 0, 1)
    assert result.metrics["average_precision_50_95"] > 0.8


def test_scoring_seeks_peaks_once_and_outlines_those_that_reach_the_threshold(monkeypatch):
    data, seek, calls = cells(1, 2), Instances.peaks, []
    maps = perfect(data)
    maps[:, 24:, -1] /= 3
    expected = average_precisions(Instances().objects(maps, 0.5), data.labels[0], data.instances[0])
    monkeypatch.setattr(Instances, "peaks", lambda *given: calls.append(1) or seek(*given))
    result = Instances().score([maps], data, threshold=0.5)
    assert len(calls) == 1 and 0 < result.found < len(result.scores)
    np.testing.assert_array_equal(result.average_precisions[0], expected)


def test_preparing_holds_one_copy_of_the_images_beside_their_tiles():
    few = cells(32, 0, (48, 48))
    data = dataclasses.replace(few, images=few.images.repeat(128, -1))
    net = nets.parse(NET.replace("1x24x24", "128x48x48"))
    Instances().prepare(net, data.take([0]))  # so that imports do not count
    tracemalloc.start()
    _, tiles = Instances().prepare(net, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * data.images.nbytes + tiles.images.nbytes


def test_points_teach_no_outlines():
    data = dataclasses.replace(cells(1, 0), reading={"radius": 5.0})
    task = Instances().finish(lambda _: perfect(data), data)
    with pytest.raises(TypeError, match="not their outlines"):
        task.check_outlines()
    assert "average_precision_50" not in task.score([perfect(data)], data, threshold=0.5).metrics


def test_the_threshold_rests_on_rows_that_were_not_trained_on():
    data = cells(4, 0, (192, 192))
    _, tiles = Instances().prepare(nets.parse(NET.replace("24x24", "192x192")), data)
    held = tiles.labels[:, 32:-32, 32:-32] < 0
    assert 0.14 < held.mean() < 0.16 and held.any((1, 2)).all()

    def scan(picture):
        index = next(n for n in range(4) if (picture == data.images[n]).all())
        return perfect(data, index) * np.where(held[index], 0.5, 1)[..., None]

    assert 0.15 < Instances().finish(scan, data).threshold < 0.4
    _, tiles = Instances(threshold=0.5).prepare(nets.parse(NET.replace("24x24", "192x192")), data)
    assert tiles.labels[:, 32:-32, 32:-32].min() == 0


@pytest.mark.parametrize(("side", "share"), [(50, 0.16), (100, 0.33), (200, 0.5)])
def test_held_out_objects_count_for_more_the_more_there_are(monkeypatch, side, share):
    instances = np.zeros((1, 2 * side, 2 * side), np.int32)
    instances[0, ::2, ::2] = 1 + np.arange(side**2).reshape(side, side)
    data = Dataset(np.zeros((*instances.shape, 1), np.uint8), instances > 0, instances=instances)
    y, x = np.nonzero(instances[0])
    found, given = Peaks(x, y, np.ones(len(x), int), np.ones(len(x))), []
    monkeypatch.setattr(Instances, "peaks", lambda *_: found)
    monkeypatch.setattr("deepconv.tasks.instances.unbiased", lambda *a: given.extend(a) or 0.5)
    Instances().finish(np.asarray, data)
    shares, held = given[2], Instances()._bands(data)[0][y]
    assert (shares.sum(), shares[held].sum()) == pytest.approx((1, share), abs=0.02)
    assert shares[held].min() >= shares[~held].max()


def test_the_threshold_makes_counts_unbiased_however_low_the_scores():
    rng = np.random.default_rng(0)
    scores = np.append(rng.normal(0.2, 0.03, 950), rng.normal(0.12, 0.03, 500))
    threshold = unbiased(scores, np.arange(1450) < 950, np.full(1450, 1 / 1000))
    assert abs(np.sum(scores >= threshold) - 1000) <= 15


def test_false_peaks_do_not_make_up_for_merged_objects():
    scores = np.append(np.full(90, 0.9), np.linspace(0.02, 0.2, 30))
    assert 0.4 < unbiased(scores, scores > 0.5, np.full(120, 1 / 100)) < 0.7


def test_the_watershed_in_tiles_is_scikit_images(monkeypatch):
    data = cells(1, 3, (100, 120))
    maps = perfect(data)
    maps[..., -1] += np.random.default_rng(0).random(maps.shape[:2], np.float32) / 100
    peaks, seeds = Instances().peaks(maps, 0.5), np.zeros(maps.shape[:2], int)
    seeds[peaks.y, peaks.x] = 1 + np.arange(len(peaks))
    monkeypatch.setattr(outlines, "_TILE", 32)
    monkeypatch.setattr(outlines, "_MARGIN", 16)
    expected = segmentation.watershed(-maps[..., -1], seeds, mask=data.labels[0] > 0)
    np.testing.assert_array_equal(Instances().objects(maps, 0.5).numbers, expected)


def test_measurements_agree_with_scikit_image():
    data = cells(1, 4)
    objects, picture = Objects.connected(perfect(data)[..., :-1]), data.images[0]
    expected = measure.regionprops(objects.numbers, picture[..., 0])
    assert len(objects) == measure.label(data.labels[0], connectivity=1).max()
    assert objects.areas.tolist() == [each.area for each in expected]
    np.testing.assert_allclose(objects.centres, [each.centroid for each in expected])
    np.testing.assert_allclose(objects.means(picture)[:, 0], [e.intensity_mean for e in expected])


@pytest.mark.parametrize("seed", range(4))
def test_average_precision_is_that_of_the_best_assignment(seed):
    rng = np.random.default_rng(seed)
    points = rng.choice(np.argwhere(np.ones((6, 6))) * 7 + 3, 20, replace=False)
    true, found = discs((44, 44), points[2:], 5), discs((44, 44), points[:17] + seed % 3, 4.5)
    ours, theirs = (np.eye(each.max() + 1)[each.ravel(), 1:] for each in (true, found))
    shared = ours.T @ theirs
    iou = shared / (ours.sum(0)[:, None] + theirs.sum(0) - shared)
    expected = []
    for near in iou >= OVERLAPS[:, None, None]:
        matches = near[optimize.linear_sum_assignment(near, maximize=True)].sum()
        expected.append(matches / (sum(iou.shape) - matches))
    np.testing.assert_allclose(average_precisions(as_objects(found), np.sign(true), true), expected)


def test_halves_match_once_and_only_within_a_class_and_outside_ignored_pixels():
    true, found = np.array([[1, 1, 0, 0, 0]]), as_objects(np.array([[1, 2, 0, 3, 3]]))
    assert average_precisions(found, np.array([[1, 1, 0, -1, -1]]), true)[:2].tolist() == [0.5, 0]
    assert average_precisions(found, 2 * true, true)[0] == 0
    assert np.isnan(average_precisions(as_objects(0 * true), 0 * true, 0 * true)).all()


def test_count_error_is_absolute_and_bias_is_signed():
    scores, sizes = np.array([0.9, 0.9, 0.9, 0.1, 0.9]), np.array([[4, 1], [1, 5], [0, 0]])
    result = Detection(3, 6, scores, np.array([1, 0, 0, 0, 1], bool), 0.5, sizes)
    assert (result.metrics["count_error"], result.metrics["count_bias"]) == (2, -2 / 3)
    (dots,) = dc.plots.counts(result).axes[0].collections
    assert dots.get_offsets().tolist() == [[1, 3], [5, 1], [0, 0]]


@pytest.mark.parametrize("count", [1, 3])
def test_results_that_are_built_from_totals_count_their_images_as_one(count):
    scores = np.array([0.2, 0.7, 0.9])
    detection = Detection(count, 3, scores, scores > 0.8, 0.5)
    segmentation = Segmentation(("a", "b"), count, np.array([[5, 1], [2, 2]]), None)
    for result, error in (detection, 60), (segmentation, 30):
        mistakes, chances = result.by_example
        assert (len(mistakes), 100 * mistakes.sum() / chances.sum()) == (count, error)
        assert f"{error}.00%, 95% interval 0.00 to 100.00%" in str(result.table())
    assert ("count_error" in detection.metrics) == (count == 1)
    assert segmentation.metrics["dice_b"] == pytest.approx(4 / 7)
