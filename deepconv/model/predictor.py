"""What a model and a committee have in common: raw images in, probabilities out."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from deepconv import files, image, nets, ops, tasks
from deepconv.data import Dataset
from deepconv.model import scanning
from deepconv.model.inference import one_ahead

if TYPE_CHECKING:
    from deepconv.model.model import Model

# The most pixels and images in a batch, and the batches in a call. A CPU is fastest while
# activations stay in its cache, and pays for fresh pages of working memory in every call.
_LIMITS = {"cpu": (2**20, 64, 32), "accelerator": (2**22, 2048, 1)}
UNEXPORTABLE_STEPS = (image.Clahe, image.Histeq, image.Imadjust, image.NormalizeWidth)
"""The preprocessing that `export` refuses."""


class Predictor:
    """Base class of `Model` and `Committee`.

    Attributes:
        members: The models whose probabilities are averaged.
        classes: The name of each output.
        input_shape: The (height, width, maps) of raw images.
        peak: The pixel value of full brightness in raw images.
        pixel_type: "uint8" or "uint16".
        task: What it was trained for, unless that was to classify whole images.
        reading: How its training labels were read.
    """

    members: tuple["Model", ...]
    classes: tuple[str, ...]
    input_shape: nets.Shape
    peak: int
    pixel_type: str
    task: tasks.Segment | tasks.Detect | tasks.Reconstruct | None
    reading: Mapping[str, Any]

    def predict(
        self, images: Any, *, key: jax.Array | None = None, precision: str = "float32"
    ) -> np.ndarray:
        """Class probabilities for raw images.

        Args:
            images: uint8, or uint16 if the model was trained on it: (count, height, width, maps).
            key: Needed only where inference samples.
            precision: "float32"; "bfloat16"; or "auto", the faster of them on this machine.

        Returns:
            float32, (count, classes). Column `i` is `classes[i]`.
        """
        batches = self.member_predictions(images, key=key, precision=precision)
        means = [batch[0] if len(batch) == 1 else batch.mean(0) for batch in batches]
        if len(means) == 1:
            return means[0]
        return np.concatenate([np.empty((0, len(self.classes)), np.float32), *means])

    def member_predictions(
        self, images: Any, *, key: jax.Array | None = None, precision: str = "float32"
    ) -> Iterator[np.ndarray]:
        """Yields every member's probabilities batch by batch, as (members, count, classes)."""
        self._refuse_auto_encoder()
        images = self.check_images(images)
        dtype = ops.compute_dtype(precision)
        batches, size = self._call_shape(len(images))
        shape = (batches, size, *self.input_shape)
        keys = [_own_key(member, key, number) for number, member in enumerate(self.members)]
        calls = [m.compiled(shape, own, dtype) for m, own in zip(self.members, keys, strict=True)]
        counted = batches > 1 or any(own is not None for own in keys)

        def start(first: int) -> tuple[int, list[jax.Array]]:
            raw = np.asarray(images[first : first + batches * size])
            stack = _filled(raw, shape)  # one shape, so one compilation
            shared = jax.device_put(stack) if len(calls) > 1 else stack
            span = np.array([first // size, -(-len(raw) // size)], np.int32) if counted else None
            return len(raw), [
                call(shared, own, span) for call, own in zip(calls, keys, strict=True)
            ]

        for count, outputs in one_ahead(map(start, range(0, len(images), batches * size))):
            yield np.array([np.asarray(output)[:count] for output in outputs])

    def scan(
        self,
        picture: Any,
        *,
        symmetric: bool | None = None,
        tile: int | None = None,
        precision: str = "float32",
    ) -> np.ndarray:
        """What `predict` gives for the window around every pixel, without repeating shared work.

        Beyond its border the image is mirrored, as `cb|abc`. A pixel is at index `side // 2` of
        its window.

        Args:
            picture: One raw image of any size, (height, width, maps).
            symmetric: Whether to average over the flips and quarter turns of each window. By
                default, as the task says.
            tile: The side of the pieces that are scanned. It changes only speed and memory.
            precision: As for `predict`.

        Returns:
            float32, (height, width, classes).

        Raises:
            ValueError: Naming the layer or preprocessing step that cannot be scanned exactly.
        """
        self._refuse_auto_encoder()
        return scanning.scan(self, picture, symmetric=symmetric, tile=tile, precision=precision)

    def detect(self, picture: Any, *, threshold: float | None = None, **how: Any) -> tasks.Peaks:
        """The peaks of `scan(picture, **how)` that reach `threshold`, by default the model's."""
        threshold = self.threshold if threshold is None else threshold
        return tasks.find_peaks(self.scan(picture, **how), threshold=threshold)

    @property
    def threshold(self) -> float:
        """The least score of a detection: the mean of the members', with 0.5 where none is set."""
        own = [getattr(member.task, "threshold", None) or 0.5 for member in self.members]
        return sum(own) / len(own)

    def _refuse_auto_encoder(self) -> None:
        if isinstance(self.task, tasks.Reconstruct):
            raise TypeError(
                "this model has learned no classes yet; give it to fit(..., start=model)"
            )

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes `model.json` and `weights.safetensors` into `folder`, for `deepconv.load`.

        Raises:
            FileExistsError: If the folder holds another model, unless `overwrite` is set.
        """
        from deepconv.model import storage

        storage.save(self, folder, overwrite=overwrite)

    def export(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes an ONNX file that computes `predict`, for batches of any size.

        Its input "images" is raw NHWC, its output is "probabilities", and its metadata has the
        class names under "classes", as JSON. For `Segment` and `Detect` it computes `scan`, for
        images of any size, and a detector's metadata has its "threshold" too.

        Raises:
            ValueError: Naming a histogram method, width normalisation, or a layer that samples.
            FileExistsError: If another file is at `path`, unless `overwrite` is set.
        """
        from deepconv.model.export import to_onnx

        self._refuse_auto_encoder()
        content = to_onnx(self).SerializeToString()
        files.write_new(Path(path).expanduser(), content, overwrite=overwrite)

    def _call_shape(self, count: int) -> tuple[int, int]:
        """The batches in a call and their size: few shapes, so that few are compiled."""
        pixels, most, batches = _LIMITS["cpu" if ops.native_platform() == "cpu" else "accelerator"]
        area = math.prod(self.input_shape[:2])
        fitting = max(1, pixels // area)
        size = min(most, 1 << (fitting.bit_length() - 1), 1 << max(count - 1, 0).bit_length())
        batches = max(1, min(batches, batches * pixels // area))  # fewer of very large images
        return batches if count > size else 1, size

    def check_data(self, data: Dataset) -> None:
        """Raises with the remedy unless `evaluate` can score `data`."""
        if not isinstance(self.task, tasks.PixelTask):
            self.check_images(data.images)
        elif data.labels.ndim == 3:
            scanning.check_picture(self, data.images[0])
        else:
            raise ValueError(f"this model is scored against a mask for each image, but got {data}")

    def check_images(self, images: Any) -> Any:
        """Returns `images` as an array, or raises with the remedy if they are not raw inputs."""
        images = images if hasattr(images, "shape") else np.asarray(images)
        dtype = self.pixel_type
        if images.dtype != self.pixel_type:
            raise TypeError(
                f"images must be raw {dtype}, as in training, not {images.dtype}. For values from"
                f" 0 to 1, use (images * {self.peak}).round().astype('{dtype}')"
            )
        if tuple(images.shape[1:]) != self.input_shape:
            height, width, maps = self.input_shape
            remedy = {
                (maps, height, width): "put the maps last with images.transpose(0, 2, 3, 1)",
                (height, width): "add the maps' axis with images[..., None]",
                (width, maps): "make a batch of one with image[None]",
            }.get(tuple(images.shape[1:]), "deepconv.data.read_images resizes files to fit")
            raise ValueError(
                f"images must have shape (count, {height}, {width}, {maps}), not"
                f" {tuple(images.shape)}; {remedy}"
            )
        return images


def _own_key(member: "Model", key: jax.Array | None, number: int) -> jax.Array | None:
    if not member.samples_at_test:
        return None
    if key is None:
        raise ValueError(f"{member.net} samples at test time; pass key=jax.random.key(0)")
    return jax.random.fold_in(jax.random.wrap_key_data(key) if key.ndim else key, number)


def _filled(raw: np.ndarray, shape: nets.Shape) -> np.ndarray:
    """`raw` as a stack of batches, with black images after the last."""
    if raw.size == math.prod(shape):
        return raw.reshape(shape)
    stack = np.zeros(shape, raw.dtype)
    stack.reshape(-1, *raw.shape[1:])[: len(raw)] = raw
    return stack
