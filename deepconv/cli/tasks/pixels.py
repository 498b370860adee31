"""The subcommands' part for segmentation and detection."""

import argparse
import collections
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import deepconv as dc
from deepconv.cli import pictures
from deepconv.cli.tasks.images import Handler, Row, scale_of

if TYPE_CHECKING:
    import numpy as np

_FEWEST_IMAGES_TO_SPLIT = 5


class _Scanning(Handler):
    input_name = "Window"
    has_objects = False

    def read(
        self, options: argparse.Namespace, like: "dc.model.Predictor | None" = None, **form: Any
    ) -> "dc.data.Splits":
        return dc.data.loading.for_training(options.data, self._parts(options, like, **form))

    def read_test(
        self, options: argparse.Namespace, model: "dc.model.Predictor"
    ) -> "dc.data.Dataset":
        parts = self._parts(options, model, maps=model.input_shape[2], peak=model.peak)
        return [*parts.values()][-1]

    def needs_held_out(self, splits: "dc.data.Splits") -> bool:
        has_others = splits.validation or splits.test
        return not has_others and len(splits.train) >= _FEWEST_IMAGES_TO_SPLIT

    def recipe(
        self, train: "dc.data.Dataset", start: "dc.Model | None", given: dict[str, Any]
    ) -> "dc.Recipe":
        if "distort" in given:
            symmetric = given["distort"].flip and given["distort"].quarter_turns
        else:
            symmetric = start is not None and getattr(start.task, "symmetric", False)
        built_in = dc.tasks.Detect if self.has_objects else dc.tasks.Segment
        made = dc.training.pixel_recipe(given.get("task") or built_in(symmetric=symmetric), train)
        if start:
            made = dc.training.transfer.continued(made, start, len(train.classes))
        return made.replace(**given)

    def facts(self, model: "dc.model.Predictor") -> dict[str, str]:
        return {"Task": self.name}

    def _parts(
        self, options: argparse.Namespace, like: "dc.model.Predictor | None", **form: Any
    ) -> dict[str, "dc.data.Dataset"]:
        """The files, read as the flags say, and else as the labels of the model `like` were."""
        reader = dc.data.annotations.reader.Reader(
            self.has_objects,
            options.ignore or None,
            options.radius,
            form.get("maps"),
            form.get("peak"),
            like if like and like.trained_for.scans else None,
            options.background,
            options.units,
            form.get("value_range"),
        )
        return dc.data.loading.read_annotated(options.data, options.data_dir, reader)


class Segment(_Scanning):
    name = "segment"
    flags = ("ignore", "overlays", "masks")

    def columns(self, model: "dc.model.Predictor") -> Row:
        return "path", "label", "share", "pixels"

    def answers(
        self, model: "dc.model.Predictor", paths: Sequence[Path], options: argparse.Namespace
    ) -> Iterator[list[Row]]:
        import numpy as np

        output = pictures.Output(paths, options)
        for path, image in _read_each(model, paths):
            labels = model.scan(image, precision=options.precision).argmax(-1)
            if options.masks:
                mask = dc.data.annotations.masks.painted(labels, model.classes)
                output.write(options.masks, path, mask)
            if options.overlays:
                output.write(options.overlays, path, dc.plots.overlay(image, labels))
            counts = np.bincount(labels.ravel(), minlength=len(model.classes)).tolist()
            pairs = zip(model.classes, counts, strict=True)
            yield [(str(path), name, round(count / labels.size, 6), count) for name, count in pairs]
        if not (options.masks or options.overlays):
            warnings.warn("no masks were written; give --masks=DIR", stacklevel=1)


class Detect(_Scanning):
    name = "detect"
    flags = ("ignore", "overlays", "radius", "threshold", "background", "units")
    has_objects = True

    def facts(self, model: "dc.model.Predictor") -> dict[str, str]:
        return super().facts(model) | {"Threshold": f"{model.threshold:g}"}

    def columns(self, model: "dc.model.Predictor") -> Row:
        return "path", "label", "confidence", "x", "y", "count"

    def answers(
        self, model: "dc.model.Predictor", paths: Sequence[Path], options: argparse.Namespace
    ) -> Iterator[list[Row]]:
        """`count` is that of the row's class in its image. An image with nothing gets a 0."""
        output, totals = pictures.Output(paths, options), collections.Counter[int]()
        for path, image in _read_each(model, paths):
            peaks = model.detect(image, threshold=options.threshold, precision=options.precision)
            if options.overlays:
                output.write(options.overlays, path, dc.plots.overlay(image, peaks))
            totals += (counts := collections.Counter(peaks.labels.tolist()))
            columns = (each.tolist() for each in (peaks.labels, peaks.scores, peaks.x, peaks.y))
            yield [
                (str(path), model.classes[label], round(score, 4), x, y, counts[label])
                for label, score, x, y in zip(*columns, strict=True)
            ] or [(str(path), "", "", "", "", 0)]
        if options.csv:
            found = (f"{totals[n]:,} of {name!r}" for n, name in enumerate(model.classes) if n)
            print("Found:", ", ".join(found))


def _read_each(
    model: "dc.model.Predictor", paths: Sequence[Path]
) -> Iterator[tuple[Path, "np.ndarray"]]:
    """The images that can be read, at their own sizes. A ValueError then names the others."""
    problems = []
    for path in paths:
        try:
            image = dc.data.read_picture(path, maps=model.input_shape[2], **scale_of(model))
        except ValueError as error:
            listed = [line.strip() for line in str(error).splitlines()[1:]]
            problems += listed or [f"{path}: {error}"]
        else:
            yield path, image
    dc.data.io.files.refuse_unreadable(problems)
