import dataclasses
import json

import jax
import numpy as np
import pytest
from scipy import ndimage
from skimage.metrics import adapted_rand_error

import deepconv as dc
from deepconv import nets, ops
from deepconv.data import Dataset
from deepconv.data.annotations.objects import discs
from deepconv.image import Distort, Histeq
from deepconv.tasks import Detect, Reconstruct, Segment, find_peaks, rand_error
from deepconv.tasks.tiles import OnTiles

KEY = jax.random.key(0)
NET = "1x11x11-STD-8C4-MP2-BN-RELU-8C3-MP2-RELU-2N"


def spots(count, seed):
    """Bright discs on noise, some of them touching."""
    rng = np.random.default_rng(seed)
    grid = np.argwhere(np.ones((4, 5))) * 9 + 6
    points = [grid[rng.random(len(grid)) < 0.4] for _ in range(count)]
    instances = np.stack([discs((40, 48), own, 4.6) for own in points])
    images = (60 + 120 * (instances > 0) + rng.normal(0, 15, instances.shape)).clip(0, 255)
    images = images.astype(np.uint8)[..., None]
    return Dataset(images, instances > 0, ("background", "spot"), instances=instances)


def recipe(task, **changes):
    distort = Distort(flip=True, quarter_turns=True)
    optimizer = dc.Muon(0.03, others=dc.Adam(0.03))
    settings = {"epochs": 25, "batch_size": 4, "precision": "float32"} | changes
    return dc.Recipe(NET, task=task, distort=distort, optimizer=optimizer, **settings)


def probabilities(height):
    return np.stack([1 - height, height], -1).astype(np.float32)


def test_segmentation_learns_validates_and_is_saved(tmp_path):
    train, test = spots(8, 0), spots(3, 1)
    model = dc.fit(
        KEY, recipe(Segment(tile=24, stride=2)), train, validation=test, workdir=tmp_path, devices=2
    )
    result = dc.evaluate(dc.load(tmp_path), test)
    guesses = np.stack([model.scan(picture).argmax(-1) for picture in test.images])
    assert result.error == pytest.approx(100 * np.mean(guesses != test.labels))
    assert result.error == pytest.approx(model.history[-1]["validation_error"])
    assert result.error < 4
    both, either = (guesses & test.labels).sum(), (guesses | test.labels).sum()
    assert result.iou["spot"] == pytest.approx(both / either)
    with pytest.raises(ValueError, match="mask for each image"):
        dc.evaluate(model, Dataset(test.images, [0, 1, 0], test.classes))


def test_detection_parts_touching_objects_and_keeps_its_threshold(tmp_path):
    model = dc.fit(KEY, recipe(Detect(tile=24)), spots(10, 0), workdir=tmp_path, devices=1)
    loaded, test = dc.load(tmp_path), spots(4, 1)
    assert loaded.task == model.task
    assert model.task.threshold is not None
    result = dc.evaluate(loaded, test)
    assert (
        result.objects
        > ndimage.label(test.labels, np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)]))[1]
    )
    assert result.f1 > 0.95
    assert result.found == sum(len(loaded.detect(picture)) for picture in test.images)
    dc.plots.overlays(model, test).savefig(tmp_path / "overlays.png")


def test_a_stored_classifier_names_no_task(tmp_path):
    net = nets.parse("1x2x2-2N")
    variables = nets.initialize(KEY, net, np.zeros((1, 2, 2, 1), np.float32))
    dc.Model(net, variables, (2, 2, 1), ("a", "b")).save(tmp_path)
    assert "task" not in json.loads((tmp_path / "model.json").read_text())["members"][0]


@pytest.mark.parametrize(("platform", "stride"), [("cpu", 1), ("cpu", 2), ("gpu", 2), ("cpu", 4)])
def test_a_tile_scores_the_windows_around_its_targets(platform, stride):
    """Each pixel's label is its brightness, so a window must show its target at its centre."""
    images = np.random.default_rng(0).integers(0, 256, (2, 20, 30, 1), np.uint8)
    data, net = Dataset(images, images[..., 0]), nets.parse("1x11x11-3C4-MP2-3C3-MP2-256N")
    task, tiles = Segment(tile=16, stride=stride).prepare(net, data)

    @jax.jit
    def run(raw, masks):
        inputs, targets = task.augment(KEY, Distort(quarter_turns=True), raw / 255, masks)
        variables = nets.initialize(KEY, net, inputs[:, :11, :11])
        scores = task.forward(net, variables, inputs, train=False)[0]
        window = inputs[:, 3 * stride :, 2 * stride :][:, :11, :11]
        return (
            inputs,
            targets,
            scores[:, 3, 2],
            nets.forward(net, variables, window, train=False)[0],
        )

    with ops.targeting(platform):
        inputs, targets, scanned, alone = map(np.asarray, run(tiles.images, tiles.labels))
    centres = np.rint(255 * inputs[:, 5:-5:stride, 5:-5:stride, 0])
    assert (targets >= 0).mean() > 0.3
    np.testing.assert_array_equal(centres[targets >= 0], targets[targets >= 0])
    np.testing.assert_allclose(scanned, alone, atol=1e-5)


def test_balanced_classes_weigh_alike_and_the_best_output_is_the_true_probability():
    labels = np.zeros((1, 20, 20), np.int32)
    labels[0, :2], labels[0, 10:] = 1, -1
    data = Dataset(np.zeros((1, 20, 20, 1), np.uint8), labels)
    task, _ = Segment(stride=1).prepare(nets.parse(NET), data)
    assert task.weights == pytest.approx((0.5 / 0.8, 0.5 / 0.2))

    def loss(logits):
        return task.loss(jax.numpy.broadcast_to(logits, (1, 20, 20, 2)), labels).sum()

    np.testing.assert_allclose(jax.jit(jax.grad(loss))(np.log([0.8, 0.2])), 0, atol=1e-6)


def test_the_hardest_negative_counts_five_times():
    outputs = np.zeros((1, 2, 2, 2), np.float32)
    outputs[0, 0, :, 1] = 3, -9
    targets = np.array([[[0, 1], [0, -1]]])
    plain, mined = (OnTiles(Detect(), (3, 3, 1), 1, 2, (1.0, 1.0), share) for share in (0, 0.25))
    extra = mined.loss(outputs, targets) - plain.loss(outputs, targets)
    assert extra.item() == pytest.approx(np.log1p(np.exp(3)), rel=1e-5)


def test_the_negative_class_is_what_was_asked_for():
    data, counts = spots(1, 0), {}
    for negatives in ("none", "background", "partial"):
        _, tiles = Detect(negatives=negatives).prepare(nets.parse(NET), data)
        counts[negatives] = np.sum(tiles.labels == 0)
    assert 0 == counts["none"] < counts["background"] == np.sum(data.labels == 0)
    assert counts["partial"] > counts["background"]


@pytest.mark.parametrize("rare", range(4))
def test_the_only_image_of_a_class_is_never_held_out(rare):
    labels = np.zeros((4, 20, 20), np.int32)
    labels[:, 5:12, 5:12] = 1
    labels[rare] *= 2
    data = Dataset(np.zeros((4, 20, 20, 1), np.uint8), labels)
    assert set(np.unique(Detect().targets(data)[1])) >= {0, 1, 2}
    assert set(np.unique(data.split(0.5)[0].labels)) == {0, 1, 2}


def test_the_threshold_is_chosen_on_whole_groups():
    data = dataclasses.replace(spots(12, 0), groups=np.arange(12) % 4)
    trained_on, _ = Detect().targets(data)
    assert (len(trained_on), len(set(trained_on.groups))) == (9, 3)


def test_thin_labels_are_tinted_and_ignored_pixels_are_dark():
    labels = np.zeros((1, 8, 8), np.int32)
    labels[0, :, 3], labels[0, :, 6] = 1, -1
    images = np.full((1, 8, 8, 1), 200, np.uint8)
    images[0, 0] = 0
    _, drawn = dc.plots.labelled(Dataset(images, labels)).axes[0].images
    bare, line, ignored = np.asarray(drawn.get_array())[4, [0, 3, 6]]
    assert np.ptp(bare) == 0 < np.ptp(line) and ignored.max() < bare.min() / 2


def test_recipes_that_cannot_scan_are_refused():
    data = spots(2, 0)
    with pytest.raises(ValueError, match="no preprocess"):
        recipe(Segment(), preprocess=Histeq())
    with pytest.raises(ValueError, match="1x45x45-"):
        dc.fit(KEY, dc.Recipe("4C3-2N", task=Segment()), data)
    with pytest.raises(ValueError, match="layer 1, 4C3p1"):
        dc.fit(KEY, dc.Recipe("1x9x9-4C3p1-2N", task=Segment()), data)
    with pytest.raises(ValueError, match="no object"):
        dc.fit(KEY, recipe(Detect()), Dataset(data.images, 0 * data.labels, data.classes))


@pytest.mark.parametrize("seed", range(3))
def test_rand_error_agrees_with_scikit_image(seed):
    rng = np.random.default_rng(seed)
    mask, guess = (ndimage.gaussian_filter(rng.normal(size=(40, 40)), 2) > 0 for _ in range(2))
    found = ndimage.label(1 * guess)[0] + (ndimage.label(~guess)[0] + 1000) * ~guess
    expected = adapted_rand_error(ndimage.label(mask)[0], found)[0]
    assert rand_error(1 * mask, 1 + guess) == pytest.approx(expected)


def test_rand_error_ignores_the_width_of_a_border():
    assert rand_error(np.array([[1, 1, 1, 0, 1, 1, 1]]), np.array([[1, 1, 0, 0, 0, 1, 1]])) == 0


@pytest.mark.parametrize("size", [1, 6])
def test_a_missed_region_is_no_perfect_score(size):
    mask, guess = np.zeros((2, 10, 10), int)
    mask[:size, :size] = 1
    assert rand_error(mask, guess) == 1
    guess[9, 9] = 1
    assert rand_error(mask, guess) == 1


def test_a_wide_plateau_is_one_peak_and_a_valley_makes_two():
    height = np.zeros((30, 60))
    height[5:25, 3:25] = 0.9 + 0.1 * np.random.default_rng(0).random((20, 22))
    height[10:16, 35:41], height[10:16, 41:45], height[10:16, 45:51] = 0.8, 0.3, 0.7
    peaks = find_peaks(probabilities(height))
    assert np.digitize(peaks.x, [25, 41]).tolist() == [0, 1, 2]
    assert len(find_peaks(probabilities(height), threshold=0.75)) == 2
    assert len(find_peaks(probabilities(0 * height))) == 0


def test_matching_is_one_to_one_by_class_and_skips_ignored_pixels():
    labels = np.zeros((1, 20, 90), np.int32)
    labels[0, :, :30], labels[0, :, 35:45], labels[0, :, 80:] = 1, 2, -1
    found = np.zeros((20, 90, 3), np.float32)
    for column in (5, 20, 38, 60, 83):  # a hit, a second one, the wrong class, nothing, ignored
        found[8:13, column : column + 5, 1] = 0.9
    data = Dataset(np.zeros((1, 20, 90, 1), np.uint8), labels)
    result = Detect().score([found], data, threshold=0.5)
    assert (result.precision, result.recall, result.f1) == pytest.approx((1 / 4, 1 / 2, 1 / 3))


def test_the_threshold_falls_between_false_and_true_peaks():
    scores = np.array([0.1, 0.2, 0.22, 0.62, 0.7, 0.9])
    assert 0.3 < dc.tasks.Detection(1, 3, scores, scores > 0.5, 0.5).best_threshold() < 0.6


def test_an_auto_encoder_is_its_kernel_transposed_with_only_the_maxima_kept():
    net = nets.parse("3C3-MP2-2N")
    images = np.random.default_rng(0).random((1, 8, 8, 1), np.float32)
    variables = nets.initialize(KEY, net, images)
    mode = {"train": False, "key": None, "weights": None, "dtype": np.float32}
    errors = jax.jit(lambda: Reconstruct().forward(net, variables, images, **mode)[0])()
    kernel, restored = np.asarray(variables["params"]["conv0"]["kernel"])[:, :, 0], np.zeros((8, 8))
    patches = np.lib.stride_tricks.sliding_window_view(images[0, ..., 0], (3, 3))
    code = 1.7159 * np.tanh(2 / 3 * np.einsum("yxij,ijm->yxm", patches, kernel))
    for y, x, m in np.ndindex(6, 6, 3):
        if code[y, x, m] == code[y // 2 * 2 :, x // 2 * 2 :, m][:2, :2].max():
            restored[y : y + 3, x : x + 3] += code[y, x, m] * kernel[..., m]
    expected = 1 - np.corrcoef(restored.ravel(), images.ravel())[0, 1] ** 2
    assert errors.item() == pytest.approx(expected, rel=1e-3)


def test_pre_trained_filters_start_a_classifier(tmp_path):
    digits = dc.data.load("mnist_sample")[0].limit(128)
    plain = dc.Recipe("STD-6C5-MP3-6C3-MP2-10N", epochs=1, batch_size=16, precision="float32")
    unlabelled = Dataset(digits.images, np.zeros(128, int))
    pre_training = plain.replace(task=Reconstruct(dropped=0.2, noise=0.1), epochs=8)
    dc.fit(KEY, pre_training, unlabelled, workdir=tmp_path, devices=1)
    stack = dc.load(tmp_path)
    assert dc.evaluate(stack, digits).layer_errors[0] < 60
    with pytest.raises(TypeError, match="start=model"):
        stack.predict(digits.images)
    model = dc.fit(KEY, plain.replace(optimizer=dc.SGD(1e-6)), digits, start=stack, devices=1)
    for name in ("conv0", "conv1"):
        kernels = (each.variables["params"][name]["kernel"] for each in (model, stack))
        np.testing.assert_allclose(*kernels, atol=1e-3)


def test_a_subclass_trains_with_its_own_loss_and_metric(tmp_path):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Contrary(dc.tasks.Segment):
        def loss(self, outputs, targets):
            return super().loss(outputs, jax.numpy.where(targets < 0, -1, 1 - targets))

        def metrics(self, outputs, targets):
            return {"ones": (outputs.argmax(-1) == 1).mean((1, 2))}

    masks = np.random.default_rng(0).random((4, 16, 16)) < 0.25
    data = dc.data.Dataset((255 * masks[..., None]).astype(np.uint8), masks)
    recipe = dc.Recipe("1x1x1-2N", task=Contrary(stride=1), optimizer=dc.Adam(0.5), epochs=20)
    model = dc.fit(jax.random.key(0), recipe, data, workdir=tmp_path)
    result = dc.evaluate(dc.load(tmp_path), data)
    assert result.error == 100 and "ones" in model.history[-1]
    assert result.metrics["ones"] == pytest.approx(1 - masks.mean())
