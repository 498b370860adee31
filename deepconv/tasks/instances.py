"""Single objects: how many there are, and the outline of each."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import nets
from deepconv.data import Dataset
from deepconv.data.annotations.objects import centres, depths, objects_of
from deepconv.tasks.finding import ObjectTask
from deepconv.tasks.matching import Detection, average_precisions, match
from deepconv.tasks.outlines import METHOD, Objects, flooded
from deepconv.tasks.peaks import LOWEST_SCORE, Peaks, Valley, find_summits, method
from deepconv.tasks.task import Trained
from deepconv.tasks.tiles import OnTiles, labelled_size

DEPTH = "depth"
"""The name of the output that follows the classes."""
PLATEAU = 0.8
"""The share of an object's greatest depth from which its pixels count as its middle."""
VALLEY = Valley(0.8, 64)
"""A net that doubts whether two objects touch there gives a shallow valley."""
ENOUGH_OBJECTS = 1000
"""With so many, chance moves the count that a threshold gives by one or two in a hundred."""
HELD_OUT = (0.05, 0.15)
"""The least and the most of each image that is held out to choose the threshold."""
_LEVELS = 16  # a tile's label is its class times this, plus its depth, so that both warp alike
_DEPTH_WEIGHT = 4
_CONTACT_WEIGHT = 6
_FEWEST_HELD_OUT = 100
_AS_SURE_AS_TRAINED = 2000
"""Chance moves the count of so many by one in a hundred, about as far as training on them does."""
_MOST_PIXELS_SCANNED = 2**25  # for the threshold, or rare objects would make that outlast training
_THRESHOLDS = np.arange(LOWEST_SCORE + 0.001, 1, 0.002)
_AS_GOOD = 0.002


@dataclasses.dataclass(frozen=True, kw_only=True)
class Instances(ObjectTask):
    """Learns the class of each pixel, and how deep inside its object it lies.

    The depth rises from 0 at an object's edge to 1 in its middle, so it has a valley between two
    that touch. Each of its peaks is an object, which a watershed outlines. The net has one output
    for each class and then one for the depth. `PixelTask` describes the other settings.

    Attributes:
        outlines: Whether the model outlines objects. Training on points turns it off.
        threshold: The least height of a peak. If None, a band of each image is kept from training,
            and the trained model's task holds the threshold at which as many objects are found as
            are labelled. The fewer objects those bands have, the more the trained rows count.
    """

    outlines: bool = True

    border = "edge"  # in a mirror, an object that the edge cuts would look whole

    def output_names(self, classes: Sequence[str]) -> tuple[str, ...]:
        return (*classes, DEPTH)

    def prepare(self, net: nets.Net, data: Dataset) -> tuple[OnTiles, Dataset]:
        images, masks = np.empty(data.images.shape, data.images.dtype), np.empty_like(data.labels)
        for index, (mask, instances) in enumerate(objects_of(data)):
            levels = np.ceil(np.minimum(depths(instances) / PLATEAU, 1) * (_LEVELS - 1))
            masks[index] = np.where(mask < 0, -1, mask * _LEVELS + levels.astype(np.int32))
            images[index] = self.scanned_image(data, index)
        masks[self._bands(data)] = -1
        weights = self.class_weights((mask // _LEVELS for mask in masks), len(data.classes))
        names = [f"{name} {level}" for name in data.classes for level in range(_LEVELS)]
        coded = Dataset(images, masks, names, peak=data.peak)
        task, tiles = self.on_tiles(net, coded, masks, weights)
        # Half of the tiles are drawn by how much they show of objects.
        shown = np.array([np.count_nonzero(tile >= _LEVELS) for tile in tiles.labels])
        chances = (shown / max(shown.sum(), 1) + 1 / len(shown)).tolist()
        return dataclasses.replace(task, chances=tuple(chances)), tiles

    def scanned_image(self, data: Dataset, index: int) -> np.ndarray:
        """Smaller images are stored with a mirrored margin, which scanning would not give them."""
        if data.sizes is None:
            return data.images[index]
        image, (height, width) = np.array(data.images[index]), data.sizes[index]
        image[height:] = image[height - 1]
        image[:, width:] = image[:, width - 1 : width]
        return image

    def weighted_loss(self, outputs: jax.Array, targets: jax.Array, weights: Any) -> jax.Array:
        classes, depth = targets // _LEVELS, targets % _LEVELS / (_LEVELS - 1)
        logit = outputs[..., -1]
        weight = jnp.where(classes > 0, jnp.asarray(weights, jnp.float32)[classes], 0)
        weight *= jnp.where(depth == 0, _CONTACT_WEIGHT, 1)
        of_depth = weight * (jax.nn.softplus(logit) - depth * logit)
        return super().weighted_loss(outputs[..., :-1], classes, weights) + _DEPTH_WEIGHT * of_depth

    def mistakes(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return super().mistakes(outputs[..., :-1], targets // _LEVELS)

    def finish(self, scan: Callable[[np.ndarray], np.ndarray], data: Dataset) -> Self:
        threshold = self._threshold(scan, data) if self.threshold is None else self.threshold
        outlines = self.outlines and has_outlines(data)
        return dataclasses.replace(self, threshold=threshold, outlines=outlines)

    def _threshold(self, scan: Callable[[np.ndarray], np.ndarray], data: Dataset) -> float:
        """Held-out rows err by chance, and trained ones by a bias. Each counts by how little."""
        bands, found, objects = self._bands(data), [], np.zeros(2, int)
        for index in np.random.default_rng(0).permutation(len(data)):
            one, band = data.take([index]), bands[index]
            mask, instances = next(objects_of(one))
            peaks = self.peaks(scan(self.scanned_image(one, 0)), LOWEST_SCORE)
            columns = peaks.scores, match(peaks, mask, instances), band[peaks.y]
            found.append([column[mask[peaks.y, peaks.x] >= 0] for column in columns])
            objects += np.bincount(band[_rows(instances)], minlength=2)
            is_late = len(found) * mask.size >= _MOST_PIXELS_SCANNED
            if objects[1] >= _AS_SURE_AS_TRAINED or (is_late and objects.sum() >= _FEWEST_HELD_OUT):
                break
        scores, hits, held = map(np.concatenate, zip(*found, strict=True))
        # A held-out object never counts for less than a trained one.
        weight = objects[1] / max(objects[1] + min(objects[0], _AS_SURE_AS_TRAINED), 1)
        shares = np.array([1 - weight, weight]) / np.maximum(objects, 1)
        return unbiased(scores, hits, shares[held.astype(int)])

    def predict(
        self, net: nets.Net, variables: nets.Variables, images: jax.Array, **mode: Any
    ) -> jax.Array:
        """The classes' probabilities, and then the expected depth, which is 0 outside objects."""
        outputs, _ = nets.forward(net, variables, images, train=False, **mode)
        classes = jax.nn.softmax(outputs[..., :-1])
        depth = (1 - classes[..., :1]) * jax.nn.sigmoid(outputs[..., -1:])
        return jnp.concatenate([classes, depth], -1)

    def peaks(self, maps: np.ndarray, threshold: float) -> Peaks:
        return find_summits(maps[..., -1], maps[..., 1:-1], threshold, VALLEY)

    def objects(self, maps: np.ndarray, threshold: float, peaks: Peaks | None = None) -> Objects:
        peaks = self.peaks(maps, threshold) if peaks is None else peaks
        return flooded(maps[..., -1], maps[..., 0] < 0.5, peaks)

    def check_outlines(self) -> None:
        if not self.outlines:
            super().check_outlines()

    def export_metadata(self, model: Trained) -> dict[str, str]:
        peaks = method(
            "the last output, which follows the classes and is the depth inside objects", VALLEY
        )
        metadata = {"threshold": str(model.threshold), "peaks": peaks}
        return metadata | ({"outlines": METHOD} if self.outlines else {})

    def score(self, maps: Iterable[np.ndarray], data: Dataset, *, threshold: float) -> Detection:
        """As for any detector; and outlines are compared too, if the task and `data` have them."""
        if not (self.outlines and has_outlines(data)):
            return super().score(maps, data, threshold=threshold)
        precisions = []

        def compared() -> Iterator[Peaks]:
            for scanned, (mask, instances) in zip(maps, objects_of(data), strict=True):
                peaks = self.peaks(scanned, LOWEST_SCORE)
                objects = self.objects(scanned, threshold, peaks.reaching(threshold))
                precisions.append(average_precisions(objects, mask, instances))
                yield peaks

        result = self._matched(compared(), data, threshold)
        return dataclasses.replace(result, average_precisions=np.array(precisions))

    def _bands(self, data: Dataset) -> np.ndarray:
        """(count, height): the held-out rows; none if they would help little, or cost a class much.

        Every image gives its share. Whole images would tie the threshold to the stain and the
        labelling of a few slides, and take those from training.
        """
        bands = np.zeros(data.labels.shape[:2], bool)
        if self.threshold is not None:
            return bands
        rows, labels = [], []
        for mask, instances in objects_of(data):
            inside = instances > 0
            rows.append(_rows(instances))
            labels.append(mask[inside][np.unique(instances[inside], return_index=True)[1]])
        every = np.concatenate(labels)
        share = np.clip(ENOUGH_OBJECTS / len(every), *HELD_OUT)
        places = np.random.default_rng(0).random(len(data))[data.units]  # copies get one band
        for band, mask, place in zip(bands, data.labels, places, strict=True):
            height = labelled_size(mask)[0]
            band[:height] = (np.arange(height) / height + place) % 1 < share
        held = np.concatenate([band[own] for band, own in zip(bands, rows, strict=True)])
        is_spared = 2 * np.bincount(every, ~held) >= np.bincount(every)
        return bands & (held.sum() >= _FEWEST_HELD_OUT and is_spared.all())


def has_outlines(data: Dataset) -> bool:
    """Whether the objects of `data` were outlined, and not grown from points."""
    return "radius" not in data.reading


def unbiased(scores: np.ndarray, hits: np.ndarray, shares: np.ndarray) -> float:
    """The threshold with the fewest false and missed objects, and the least bias in the count.

    The bias counts half. So it is brought to 0, unless that takes peaks of which over three in four
    are false, as when the missed objects have merged with their neighbours.

    Args:
        scores: Those of the peaks.
        hits: Whether each is a hit.
        shares: What each counts for, where all the labelled objects count for 1.

    Example:
        >>> unbiased(np.array([0.9, 0.9, 0.1]), np.array([True, True, False]), np.full(3, 1 / 2))
        0.5
    """
    found, matched = (
        np.array([weights[scores >= each].sum() for each in _THRESHOLDS])
        for weights in (shares, shares * hits)
    )
    costs = found + 1 - 2 * matched + np.abs(found - 1) / 2
    return round(float(np.median(_THRESHOLDS[costs <= costs.min() + _AS_GOOD])), 3)


def _rows(instances: np.ndarray) -> np.ndarray:
    return np.rint(centres(instances)[:, 0]).astype(int)
