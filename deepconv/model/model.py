"""A trained network, and what it has in common with a committee: raw images in, answers out."""

import dataclasses
import functools
import html
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from deepconv import files, image, nets, ops, tasks
from deepconv.data import Dataset, Seen
from deepconv.data.seen import HASHES
from deepconv.model import checks, features, quantization, scanning, storage, temperature, weights
from deepconv.model.brightness import assumed_dimmest
from deepconv.model.compiled import Compiled, predictions
from deepconv.model.inference import Inference
from deepconv.tasks import alignment

_CLASSIFY = tasks.Classify()


class Predictor:
    """Base class of `Model` and `Committee`.

    Attributes:
        members: The models whose probabilities are averaged.
        classes: The name of each output.
        input_shape: The (height, width, channels) of raw images.
        peak: The maximum pixel value of raw images, such as 255.
        pixel_type: "uint8" or "uint16".
        task: What it was trained for, unless that was to classify whole images.
        reading: How its training labels were read.
        temperature: What `deepconv.calibrate` divides the log-probabilities by; else 1.
        licence: That of the pretrained weights that it holds or was trained from, if any.
        seen: A record of the images that it and its ancestors were trained on, if that is known.
    """

    members: tuple["Model", ...]
    classes: tuple[str, ...]
    input_shape: nets.Shape
    peak: int
    pixel_type: str
    task: tasks.Task | None
    reading: Mapping[str, Any]
    temperature: float
    licence: str | None
    seen: Seen | None

    @property
    def trained_for(self) -> tasks.Task:
        """`task`, or `Classify()` where that is None."""
        return self.task or _CLASSIFY

    @property
    def dimmest(self) -> float | None:
        """The span of its dimmest training image, by which readers refuse files of fewer bits.

        It is estimated where `reading` does not have it, and None for 8 bits.
        """
        if self.peak <= 255 or "dimmest" in self.reading:
            return self.reading.get("dimmest")
        return min(assumed_dimmest(member.inference, member.variables) for member in self.members)

    @property
    def radius(self) -> float | None:
        """That of the points that it was trained on; None if it learned from outlines."""
        return self.reading.get("radius", self.trained_for.unrecorded_radius)

    def predict(
        self, images: Any, *, key: jax.Array | None = None, precision: str = "float32"
    ) -> np.ndarray:
        """Class probabilities for raw images.

        Args:
            images: uint8, or uint16 as in training: (count, height, width, channels).
            key: Needed only where inference samples.
            precision: "float32"; "bfloat16"; or "auto", the faster of them on this machine.

        Returns:
            float32, (count, classes). Column `i` is `classes[i]`. For a task of your own,
            they are the net's outputs after that task's `activation`.
        """
        self.trained_for.check_predicts()
        batches = self.member_predictions(images, key=key, precision=precision)
        means = [self.average(batch) for batch in batches]
        return means[0] if len(means) == 1 else np.concatenate(means)

    def member_predictions(
        self, images: Any, *, key: jax.Array | None = None, precision: str = "float32"
    ) -> Iterator[np.ndarray]:
        """Yields every member's probabilities batch by batch, as (members, count, classes)."""
        members, dtype = [member.compiled for member in self.members], ops.compute_dtype(precision)
        batches = predictions(members, self.check_images(images), key, dtype)
        own = [member.temperature for member in self.members]
        if set(own) == {1}:
            return batches
        return (np.array([*map(temperature.scaled, batch, own, strict=True)]) for batch in batches)

    def average(self, predictions: np.ndarray) -> np.ndarray:
        """What `predict` makes of one batch of `member_predictions`."""
        mean = predictions[0] if len(predictions) == 1 else predictions.mean(0)
        return temperature.scaled(mean, self.mean_temperature)

    def with_temperature(self, temperature: float) -> Self:
        """The same weights, with other confidences. `deepconv.calibrate` chooses the value."""
        raise NotImplementedError

    def features(
        self,
        images: Any,
        *,
        layer: int | str | None = None,
        key: jax.Array | None = None,
        precision: str = "float32",
    ) -> np.ndarray:
        """The activations inside the net, from one pass over the central view of raw images.

        A committee joins those of its members along the last axis.

        Args:
            images: As for `predict`.
            layer: An index into `net.steps`, which may be negative, or the path of a Flax
                submodule, such as "block/conv".
            key: As for `predict`.
            precision: As for `predict`.

        Returns:
            float32. Without `layer`, what the last layer reads, as (count, features). With it,
            that layer's output: (count, height, width, channels), or (count, units).
        """
        members, dtype = [member.compiled for member in self.members], ops.compute_dtype(precision)
        return features.extract(members, self.check_images(images), layer, key, dtype)

    def scan(
        self,
        picture: Any,
        *,
        symmetric: bool | None = None,
        tile: int | None = None,
        precision: str = "float32",
    ) -> np.ndarray:
        """What `predict` gives for the window around every pixel, without repeating shared work.

        Beyond its border the image is mirrored, as `cb|abc`. A pixel is at index `size // 2` of
        its window. A fully convolutional net gives its own output for each pixel. The result is
        then moved by a segmenter's `label_offset`. `Instances` repeats the border.

        Args:
            picture: One raw image of any size, (height, width, channels).
            symmetric: Whether to average over the flips and quarter turns of each window. By
                default, as the task says.
            tile: The size of the tiles that are scanned. It changes only speed and memory.
            precision: As for `predict`.

        Returns:
            float32, (height, width, classes). `Instances` adds a channel, the depth inside objects.

        Raises:
            ValueError: Naming the layer or preprocessing step that cannot be scanned exactly.
        """
        self.trained_for.check_predicts()
        classes = len(self.trained_for.output_names(self.classes))
        picture = checks.checked_whole_image(picture, self.members[0].inference, classes)
        how: dict[str, Any] = {"symmetric": symmetric, "tile": tile, "precision": precision}
        if self.is_calibrated:
            scans = (scanning.scan([m.compiled], picture, classes, **how) for m in self.members)
            own = (member.temperature for member in self.members)
            maps = self.average(np.array([*map(temperature.scaled, scans, own, strict=True)]))
        else:
            maps = scanning.scan([m.compiled for m in self.members], picture, classes, **how)
        return alignment.shift(maps, scanning.offset([m.inference for m in self.members]))

    def detect(self, picture: Any, *, threshold: float | None = None, **how: Any) -> tasks.Peaks:
        """The peaks of `scan(picture, **how)` that reach `threshold`, by default the model's."""
        threshold = self.threshold if threshold is None else threshold
        return self.trained_for.peaks(self.scan(picture, **how), threshold)

    def instances(
        self, picture: Any, *, threshold: float | None = None, **how: Any
    ) -> tasks.Objects:
        """The objects of `detect`, each with its pixels. A segmenter's are its connected areas."""
        self.trained_for.check_outlines()
        threshold = self.threshold if threshold is None else threshold
        return self.trained_for.objects(self.scan(picture, **how), threshold)

    @property
    def threshold(self) -> float:
        """The least score of a detection: the mean of the members', with 0.5 where none is set."""
        own = [getattr(member.task, "threshold", None) or 0.5 for member in self.members]
        return sum(own) / len(own)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes `model.json` and `weights.safetensors` into `folder`, for `deepconv.load`.

        Beside them goes `seen`, as `training_hashes.npy`. Predicting does not need that file.

        Raises:
            FileExistsError: If the folder holds another model, unless `overwrite` is set.
        """
        shared = {
            "committee": not isinstance(self, Model),
            "classes": list(self.classes),
            "input_shape": list(self.input_shape),
            "peak": self.peak,
            "pixel_type": self.pixel_type,
            "members": [
                storage.describe(m.inference, m.history, m.temperature, m.licence)
                for m in self.members
            ],
        }
        # Not with the members, which must stay equal to those in a committee's run folders.
        shared |= {"reading": dict(self.reading)} if self.reading else {}
        shared |= {"temperature": self.mean_temperature} if self.mean_temperature != 1 else {}
        variables = [checks.converted(m.variables, m.inference) for m in self.members]
        shapes = checks.variable_shapes([m.inference for m in self.members], len(self.classes))
        weights.check_shapes(shapes, {n: x.shape for n, x in weights.named(variables).items()})
        storage.write(folder := Path(folder).expanduser(), shared, variables, overwrite=overwrite)
        if self.seen:
            self.seen.save(folder)
        elif overwrite:
            (folder / HASHES).unlink(missing_ok=True)  # it spoke of the model before

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        int8: Dataset | None = None,
        test: Dataset | None = None,
        overwrite: bool = False,
    ) -> quantization.Quantization | None:
        """Writes an ONNX file that computes `predict`, for batches of any size.

        Its input "images" is raw NHWC, its output is "probabilities", and its metadata has the
        class names under "classes", as JSON. For a segmenter or a detector it computes `scan`, for
        images of any size, and a detector's metadata has its "threshold" too.

        Args:
            path: The file to write.
            int8: Labelled images, usually the training set. A classifier is then quantised to
                8-bit integers by onnxruntime, calibrated on up to 128 of them.
            test: What to measure the quantised file on. By default, the rest of `int8`.
            overwrite: Whether to replace another file at `path`.

        Returns:
            With `int8`, the size, error and speed before and after. Print it.

        Raises:
            ValueError: Naming a histogram method, width normalisation, or a layer that samples.
            FileExistsError: If another file is at `path`, unless `overwrite` is set.
        """
        from deepconv.model import export  # onnx is slow to import

        self.trained_for.check_predicts()
        quantization.check(self.trained_for, int8, test)
        for data in filter(None, (int8, test)):
            self.check_data(data)
        members = [export.Member(m.inference, m.variables, m.temperature) for m in self.members]
        extras = self.trained_for.export_metadata(self)
        extras |= {"licence": self.licence} if self.licence else {}
        content = export.to_onnx(members, self.mean_temperature, self.classes, self.reading, extras)
        figures = None
        if int8 is not None:
            content, figures = quantization.quantize(content, self.classes, self.seen, int8, test)
        files.write_new(Path(path).expanduser(), content, overwrite=overwrite)
        return figures

    @property
    def is_calibrated(self) -> bool:
        """Whether it or any member has a temperature other than 1."""
        return any(each.temperature != 1 for each in (self, *self.members))

    @property
    def mean_temperature(self) -> float:
        """The temperature of the members' mean. A lone model's belongs to its one member."""
        return 1.0 if isinstance(self, Model) else self.temperature

    def check_data(self, data: Dataset) -> None:
        """Raises with the remedy unless `evaluate` can score `data`."""
        if not self.trained_for.scans:
            self.check_images(data.images)
        elif data.labels.ndim == 3:
            checks.checked_whole_image(data.images[0], self.members[0].inference, len(self.classes))
        else:
            raise ValueError(f"this model is scored against a mask for each image, but got {data}")

    def check_images(self, images: Any) -> Any:
        """Returns `images` as an array, or raises with the remedy if they are not raw inputs."""
        return checks.checked_images(images, self.members[0].inference)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(Predictor):
    """A trained network.

    Attributes:
        net: A `Network`, or the Flax module that was trained, inside a `nets.Net`.
        variables: Its parameters and state.
        input_shape: The (height, width, channels) of raw images.
        classes: The name of each output.
        preprocess: The steps between raw images and the net.
        views: Test-time augmentation: the views of an image whose probabilities are averaged.
        peak: The maximum pixel value of raw images, such as 255.
        pixel_type: "uint8" or "uint16".
        draws: The number of samples (random passes) that are averaged, where inference is random.
        history: The metrics of each epoch of its training.
        task: What it was trained for, unless that was to classify whole images.
        reading: How its training files were read: any `ignore`, `radius`, `palette` and `crop`.
        temperature: What `deepconv.calibrate` divides the log-probabilities by.
        licence: That of the pretrained weights that it holds or was trained from, if any.
        seen: A record of the images that it and its ancestors were trained on, if that is known.
    """

    net: nets.Net
    variables: nets.Variables
    input_shape: nets.Shape
    classes: tuple[str, ...]
    preprocess: tuple[image.Step, ...] = ()
    views: image.Views = image.Views()  # noqa: RUF009
    peak: int = 255
    pixel_type: str = "uint8"
    draws: int = 1
    history: tuple[dict[str, float], ...] = ()
    task: tasks.Task | None = None
    reading: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    temperature: float = 1.0
    licence: str | None = None
    seen: Seen | None = None

    def __post_init__(self) -> None:
        vars(self).update(  # past the guard of a frozen dataclass
            net=nets.as_net(self.net),
            input_shape=tuple(map(int, self.input_shape)),
            classes=tuple(map(str, self.classes)),
            preprocess=tuple(self.preprocess),
            pixel_type=np.dtype(self.pixel_type).name,
            temperature=checks.checked_temperature(self.temperature),
        )
        if self.pixel_type not in ("uint8", "uint16"):
            raise ValueError(f'pixel_type must be "uint8" or "uint16", got {self.pixel_type!r}')
        vars(self)["variables"] = checks.converted(self.variables, self.inference)

    @property
    def members(self) -> tuple["Model", ...]:  # type: ignore[override]
        return (self,)

    @property
    def net_input_shape(self) -> nets.Shape:
        """The shape of an image after preprocessing and cropping."""
        return self.inference.net_input_shape

    def with_temperature(self, temperature: float) -> Self:
        return dataclasses.replace(self, temperature=temperature)

    def with_pooling(self, kind: str, *, draws: int = 1) -> "Model":
        """The same weights under other pooling: "max", "average", "weighted" or "stochastic".

        "stochastic" with `draws=N` is Zeiler and Fergus's Stochastic-N: the mean of the
        probabilities of N sampled passes. Its `predict` needs a key.
        """
        net = self.net.require_layers("have its pooling swapped")
        if draws < 1 or (draws > 1 and kind != "stochastic"):
            raise ValueError(f"draws must be 1, or more for stochastic pooling; got {draws}")
        return dataclasses.replace(self, net=net.with_pooling(kind), draws=draws, temperature=1.0)

    def trained_module(self) -> Any:
        """Your Flax module with the trained variables. It takes preprocessed float images.

        An NNX module is a new copy in evaluation mode. A Linen module is bound to the variables.
        """
        return self.net.trained_module(self.variables)

    @functools.cached_property
    def inference(self) -> Inference:
        """One batch's probabilities, as a pure function of (variables, images, key, dtype)."""
        raw = self.input_shape, self.pixel_type, self.peak
        return Inference(self.net, *raw, self.trained_for, self.preprocess, self.views, self.draws)

    @functools.cached_property
    def compiled(self) -> Compiled:
        """What `predict` and `scan` run."""
        return Compiled(self.inference, self.variables)

    @property
    def samples_at_test(self) -> bool:
        """Whether `predict` uses random numbers, and so needs a key."""
        return self.net.samples_at_test

    def __repr__(self) -> str:
        (name,), size = self.net.stored().values(), "x".join(map(str, self.input_shape))
        licence = f", licence {self.licence}" if self.licence else ""
        return f"Model({name}: {size} images, {len(self.classes):,} classes{licence})"

    def _repr_html_(self) -> str:
        lines = [repr(self), *map(repr, self.preprocess)]
        text = "<br>".join(f"<code>{html.escape(line)}</code>" for line in lines)
        return text + self.net.table(self.net_input_shape)._repr_html_()
