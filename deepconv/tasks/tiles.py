"""Training on tiles: a fully convolutional net, or a window classifier whose windows share work."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import image, nets
from deepconv.data import Dataset
from deepconv.image import Distort
from deepconv.nets.rewrites.scanning import scanner
from deepconv.tasks.task import Task, Trained

JITTER = 8
"""How far a tile moves from its place in the grid, so that every pixel has its turn."""
MINED_WEIGHT = 4
"""How many more times a hard negative counts."""
_JITTERS_IN_A_TILE = 6
_HEAVIEST_CLASS = 1000
_FEWEST_WINDOWS = 256
_MOST_SAMPLED_VALUES = 2**24


@dataclasses.dataclass(frozen=True, kw_only=True)
class PixelTask(Task):
    """Base class of the tasks that classify every pixel.

    The net's notation starts with its input, as in `1x45x45-`. It either classifies that window, or
    is fully convolutional, and then trains on every pixel of tiles of that size, whatever `tile`
    and `stride` say. An example is a tile, so the recipe's `batch_size` counts tiles.

    Attributes:
        tile: The largest height and width of the area whose windows make one example.
        stride: The most pixels between the windows of a tile that are trained on. Adjacent windows
            teach nearly the same, and leaving them out spares the later layers' work.
        balance: A class's weight is `share ** -balance`, by its share of the pixels: 1 makes
            all classes count alike, and 0 all pixels. The probabilities stay calibrated.
        symmetric: Whether scanning averages over the eight flips and turns, unless told otherwise.
    """

    tile: int = 128
    stride: int = 4
    balance: float = 1.0
    symmetric: bool = False

    scans = True
    mixes = False

    def __post_init__(self) -> None:
        for name in ("tile", "stride"):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}")
        if not 0 <= self.balance <= 1:
            raise ValueError(f"balance must lie from 0 to 1, got {self.balance}")

    def input_shape(self, net: nets.Net, data: Dataset) -> nets.Shape:
        window, channels = net.input_shape, data.image_shape[2]
        if not window or window != (window[0], window[0], channels):
            raise ValueError(
                f"{type(self).__name__} needs a net in the notation that starts with its square"
                f" window and the images' {channels} channels, as in {channels}x45x45-; got {net}"
            )
        return window

    def check_inputs(
        self, preprocess: tuple[image.Step, ...], distort: Distort, views: image.Views
    ) -> None:
        if preprocess or distort.crop or views != image.Views():
            raise ValueError(
                f"{type(self).__name__} scans whole images, so its recipe takes no preprocess,"
                " views or distort.crop; start the net with STD, and set the task's symmetric"
            )

    def check(self, output_shape: nets.Shape, data: Dataset) -> None:
        if data.labels.ndim != 3:
            raise ValueError(f"{type(self).__name__} needs a mask for each image, but got {data}")
        if len(data.classes) < 2:
            raise ValueError(f"the masks of {data} are all alike; they need two classes or more")
        if output_shape[-1] != (wanted := len(self.output_names(data.classes))):
            raise ValueError(
                f"the network's output has shape {output_shape}, but the data has"
                f" {len(data.classes)} classes, {data.classes[0]!r} among them; end the network"
                f" with {wanted}{'N' if len(output_shape) == 1 else 'C1'}"
            )

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        """Cross-entropy of outputs (count, rows, columns, classes). A target of -1 is ignored.

        Unless a subclass defines its own loss, training weights the classes by `balance`.
        """
        alike = (1.0,) * (outputs.shape[-1] - len(self.output_names(())))
        return self.weighted_loss(outputs, targets, alike).mean((1, 2))

    def mistakes(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        wrong = (outputs.argmax(-1) != targets) & (targets >= 0)
        return wrong.sum((1, 2)) / jnp.maximum((targets >= 0).sum((1, 2)), 1)

    def scan_each(self, model: Trained, data: Dataset, precision: str) -> Iterator[np.ndarray]:
        """The probabilities of each image of `data`, one image at a time."""
        for index in range(len(data)):
            yield model.scan(self.scanned_image(data, index), precision=precision)

    def targets(self, data: Dataset) -> tuple[Dataset, np.ndarray]:
        """The images to train on, and the class to learn at each of their pixels."""
        return data, data.labels

    def prepare(self, net: nets.Net, data: Dataset) -> tuple["OnTiles", Dataset]:
        data, masks = self.targets(data)
        return self.on_tiles(net, data, masks, self.class_weights(masks, len(data.classes)))

    def class_weights(self, masks: Iterable[np.ndarray], classes: int) -> tuple[float, ...]:
        """What `balance` makes of the classes' shares of `masks`. The mean pixel weighs 1."""
        counts = sum(np.bincount(mask[mask >= 0], minlength=classes) for mask in masks)
        if not np.any(counts):
            raise ValueError("every pixel of the masks is ignored; label some")
        shares = np.asarray(counts) / np.sum(counts)
        weights = np.maximum(shares / shares.max(), 1e-12) ** -self.balance
        weights = np.minimum(weights, _HEAVIEST_CLASS)
        return tuple((weights / (weights @ shares)).tolist())

    def on_tiles(
        self, net: nets.Net, data: Dataset, masks: np.ndarray, weights: tuple[float, ...]
    ) -> tuple["OnTiles", Dataset]:
        """The loop's task, and the tiles of `data` with `masks` for labels."""
        window = self.input_shape(net, data)
        _, stride, multiple, _ = scanner(net, window, stride=self.stride)
        if nets.is_fully_convolutional(net, window):
            area = window[0]
            task = OnTiles(self, (1, 1, window[2]), 1, area, weights, whole=True)
            return task, _cut(data, masks, area, area // _JITTERS_IN_A_TILE, self.border)
        longest = max(masks.shape[1:])
        even = math.ceil(longest / math.ceil(longest / self.tile))
        windows = math.ceil(even / (stride * multiple)) * multiple
        task = OnTiles(self, window, stride, windows, weights)
        return task, _cut(
            data, masks, windows * stride, window[0] // 2 + max(JITTER, stride), self.border
        )

    def weighted_loss(self, outputs: jax.Array, targets: jax.Array, weights: Any) -> jax.Array:
        """The loss at each pixel, with a weight for each class."""
        # With the few classes first, XLA vectorises along the rows, which is four times as fast.
        weights = np.array(weights, np.float32)[:, None, None, None]
        # Weighting multiplies each class's odds by its weight. Doing that here, in the net's place,
        # leaves the net to learn the true probabilities.
        logs = jax.nn.log_softmax(jnp.moveaxis(outputs, -1, 0) + np.log(weights), 0)
        return -jnp.sum(jax.nn.one_hot(targets, weights.size, axis=0) * weights * logs, 0)


@dataclasses.dataclass(frozen=True)
class OnTiles(Task):
    """Weighted cross-entropy over the windows of each tile.

    Attributes:
        task: The recipe's task.
        window: The classifier's input.
        stride: The distance between windows.
        windows: The number of windows along each axis of a tile.
        weights: The weight of each class in the loss.
        mined: The share of a tile's windows that are picked as its hardest ones of class 0.
        whole: Whether the net takes the whole tile. A window is then one pixel.
        chances: How often each tile is drawn, relative to the others; by default once an epoch.
    """

    task: PixelTask
    window: nets.Shape
    stride: int
    windows: int
    weights: tuple[float, ...]
    mined: float = 0.0
    whole: bool = False
    chances: tuple[float, ...] = dataclasses.field(default=(), compare=False, repr=False)

    def order(self, rng: np.random.Generator, data: Dataset) -> np.ndarray:
        if not self.chances:
            return super().order(rng, data)
        # Evenly spaced draws give each tile its share, to within one.
        ends = np.cumsum(self.chances)
        draws = (np.arange(len(data)) + rng.random()) / len(data) * ends[-1]
        return rng.permutation(np.searchsorted(ends[:-1], draws))

    def sample(self, images: np.ndarray) -> np.ndarray:
        if self.whole:
            first = (images.shape[1] - self.windows) // 2
            middle = slice(first, first + self.windows)
            return images[:: math.ceil(images.size / _MOST_SAMPLED_VALUES), middle, middle]
        size = self.window[0]
        every = np.lib.stride_tricks.sliding_window_view(images, (size, size), (1, 2))
        count = max(len(images), _FEWEST_WINDOWS)
        rows, columns = np.random.default_rng(0).integers(every.shape[1], size=(2, count))
        return np.moveaxis(every[np.arange(count) % len(images), rows, columns], 1, -1)

    def augment(
        self, key: jax.Array, distort: Distort, images: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        span, first = (self.windows - 1) * self.stride + 1, self.window[0] // 2
        distort = dataclasses.replace(distort, crop=span + self.window[0] - 1, border="mirror")
        if self.whole:
            return _half_resampled(key, distort, images, targets)
        images, masks = distort.with_masks(key, images, targets)
        centres = slice(first, first + span, self.stride)
        return images, masks[:, centres, centres]

    def forward(
        self, net: nets.Net, variables: nets.Variables, images: jax.Array, **mode: Any
    ) -> tuple[jax.Array, nets.Variables]:
        scanning = net if self.whole else scanner(net, self.window, stride=self.stride).net
        # A tile that pads the batch is cut and distorted afresh, so batch statistics may count it.
        mode["weights"] = None
        return nets.forward(scanning, variables, images, **mode)

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        if type(self.task).loss is not PixelTask.loss:
            return self.task.loss(outputs, targets)
        losses = self.task.weighted_loss(outputs, targets, self.weights)
        total = losses.sum((1, 2))
        if self.mined:
            negatives = jnp.where(targets == 0, losses, 0).reshape(len(losses), -1)
            hardest, _ = jax.lax.top_k(negatives, math.ceil(self.mined * self.windows**2))
            total += MINED_WEIGHT * hardest.sum(1)
        return total / self.windows**2

    def mistakes(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return self.task.mistakes(outputs, targets)

    def metrics(self, outputs: jax.Array, targets: jax.Array) -> Mapping[str, jax.Array]:
        return self.task.metrics(outputs, targets)


def _half_resampled(
    key: jax.Array, distort: Distort, images: jax.Array, masks: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Half of the tiles move by whole pixels only: resampling blurs them, and frays their masks."""
    exact = dataclasses.replace(
        distort, translate=0, rotate_degrees=0, scale=0, shear_degrees=0, elastic_alpha=0
    )
    moved, warped = (each.with_masks(key, images, masks) for each in (exact, distort))
    is_exact = jax.random.bernoulli(jax.random.fold_in(key, 1), shape=(len(images),))
    choose = jax.vmap(lambda condition, a, b: jnp.where(condition, a, b))
    return choose(is_exact, moved[0], warped[0]), choose(is_exact, moved[1], warped[1])


def labelled_size(mask: np.ndarray) -> tuple[int, int]:
    """The height and width of `mask` without the ignored rows and columns at its end."""
    height, width = (1 + np.flatnonzero((mask >= 0).any(axis)).max(initial=0) for axis in (1, 0))
    return int(height), int(width)


def corners(mask: np.ndarray, area: int) -> list[tuple[int, int]]:
    """Where the tiles start that cover `mask`, but for those with no label."""
    starts = [
        np.linspace(0, max(0, length - area), math.ceil(length / area)).astype(int).tolist()
        for length in mask.shape
    ]
    every = ((top, left) for top in starts[0] for left in starts[1])
    return [(y, x) for y, x in every if mask[y : y + area, x : x + area].max() >= 0]


def _cut(data: Dataset, masks: np.ndarray, area: int, margin: int, border: Any) -> Dataset:
    """The tiles that have labels, with the margin that windows and jitter need."""
    size = area + 2 * margin
    edges = [(margin, margin + max(0, area - length)) for length in masks.shape[1:]]
    starts = [corners(mask, area) for mask in masks]
    shape = sum(map(len, starts)), size, size
    tiles = np.empty((*shape, data.image_shape[2]), data.images.dtype)
    targets, places = np.empty(shape, masks.dtype), itertools.count()
    for index, mask in enumerate(masks):
        pixels = np.pad(data.images[index], [*edges, (0, 0)], border)
        padded = np.pad(mask, edges, constant_values=-1)
        for (top, left), place in zip(starts[index], places, strict=False):
            tiles[place] = pixels[top : top + size, left : left + size]
            targets[place] = padded[top : top + size, left : left + size]
    return Dataset(tiles, targets, data.classes, peak=data.peak)
