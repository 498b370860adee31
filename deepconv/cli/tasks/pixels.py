"""The subcommands' part for segmentation and detection."""

import argparse
import collections
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import deepconv as dc
from deepconv.cli import instances, pictures
from deepconv.cli.tables import Row
from deepconv.cli.tasks.images import Handler, scale_of

if TYPE_CHECKING:
    import numpy as np

_FEWEST_IMAGES_TO_SPLIT = 5


class _Scanning(Handler):
    flags: tuple[str, ...] = (
        *("ignore", "background", "scale"),
        *("overlays", "instances", "probabilities"),
    )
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
        given = dict(given)
        net, scale = given.get("net") or (start.net if start else None), given.pop("scale", None)
        task = given.get("task") or self.task(net, symmetric)
        made = dc.training.pixel_recipe(task, train, scale=scale, net=net)
        if start:
            made = dc.training.transfer.continued(made, start, len(train.classes))
        return made.replace(**given)

    def task(self, net: "dc.nets.Net | None", symmetric: bool) -> "dc.tasks.PixelTask":
        """What trains `net`, or else the default net."""
        raise NotImplementedError

    def chosen(self, train: "dc.data.Dataset", recipe: "dc.Recipe") -> dict[str, str]:
        return dc.training.presets.pixels.facts(recipe, train)

    def answers(
        self, model: "dc.model.Predictor", paths: Sequence[Path], options: argparse.Namespace
    ) -> Iterator[list[Row]]:
        fields = dc.data.annotations.pairs.fields_among(paths)
        if taken := set(fields.values()):
            warnings.warn(f"files taken for fields of view: {len(taken):,}", stacklevel=1)
        paths = [path for path in paths if path not in taken]
        task, output = model.trained_for, pictures.Output(paths, options, taken)
        threshold = model.threshold if options.threshold is None else options.threshold
        writer = options.instances and instances.Writer(model, output, options)
        totals, problems = collections.Counter[str | float](), []
        for path in paths:
            try:
                image = dc.data.read_picture(path, maps=model.input_shape[2], **scale_of(model))
                field = fields.get(path)
                outside = dc.data.annotations.reader.read_outside(field, path) if field else None
            except ValueError as error:
                listed = [line.strip() for line in str(error).splitlines()[1:]]
                problems += listed or [f"{path}: {error}"]
                continue
            maps = model.scan(image, precision=options.precision)
            area = math.prod(maps.shape[:2])
            # Peaks come first, or an object that the field cuts would get one at the cut.
            peaks = task.peaks(maps, threshold) if self.has_objects else None
            if outside is not None:  # the net never trained there
                peaks = peaks and peaks.where(~outside[peaks.y, peaks.x])
                maps[outside], maps[outside, 0] = 0, 1
                area -= int(outside.sum())
            if options.probabilities:
                names = task.output_names(model.classes)
                output.write_stack(options.probabilities, path, maps, names)
            found, rows = self.found(model, maps, peaks, area)
            if options.masks:
                mask = dc.data.annotations.masks.painted(found, model.classes)
                output.write(options.masks, path, mask)
            if writer:
                found = task.objects(maps, threshold, peaks)
            del maps  # a whole slide's take a gigabyte
            if writer:
                writer.add(path, found)
            if options.overlays:
                output.write(options.overlays, path, dc.plots.overlay(image, found))
            totals.update(row[0] for row in rows)
            yield [(str(path), *row) for row in rows]
        if writer:
            writer.close()
        dc.data.io.files.refuse_unreadable(problems)
        self.conclude(model, totals, options)

    def found(
        self, model: "dc.model.Predictor", maps: "np.ndarray", peaks: Any, area: int
    ) -> tuple[Any, list[Row]]:
        """What an overlay draws of a scanned image, and its rows without their path.

        `peaks` are a detector's. `area` is that of the field of view, outside which `maps` show the
        first class.
        """
        raise NotImplementedError

    def conclude(
        self, model: "dc.model.Predictor", totals: Mapping[Any, int], options: argparse.Namespace
    ) -> None:
        """Has the last word, given how many rows each class got."""
        raise NotImplementedError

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
    flags = (*_Scanning.flags, "masks")

    def read(
        self, options: argparse.Namespace, like: "dc.model.Predictor | None" = None, **form: Any
    ) -> "dc.data.Splits":
        splits = super().read(options, like, **form)
        is_plain = options.command == "train" and str(options.task).lower() == self.name
        if is_plain and dc.data.annotations.objects.are_numbered(splits.train.labels):
            raise ValueError(
                f"the masks of {options.data} seem to number single objects. To count and outline"
                " those, use --task=detect; if each number is a class, --task='Segment()'"
            )
        return splits

    def task(self, net: "dc.nets.Net | None", symmetric: bool) -> "dc.tasks.PixelTask":
        is_measured = symmetric and not _is_window(net)
        return dc.tasks.Segment(symmetric=symmetric, label_offset=None if is_measured else (0, 0))

    def columns(self, model: "dc.model.Predictor") -> Row:
        return "path", "label", "share", "pixels"

    def found(
        self, model: "dc.model.Predictor", maps: "np.ndarray", peaks: Any, area: int
    ) -> tuple[Any, list[Row]]:
        import numpy as np

        labels = maps.argmax(-1)
        counts = np.bincount(labels.ravel(), minlength=len(model.classes)).tolist()
        counts[0] -= labels.size - area
        pairs = zip(model.classes, counts, strict=True)
        return labels, [(name, round(count / max(area, 1), 6), count) for name, count in pairs]

    def conclude(
        self, model: "dc.model.Predictor", totals: Mapping[Any, int], options: argparse.Namespace
    ) -> None:
        if not (options.masks or options.overlays or options.instances or options.probabilities):
            warnings.warn("no masks were written; give --masks=DIR", stacklevel=1)


class Detect(_Scanning):
    name = "detect"
    flags = (*_Scanning.flags, "radius", "threshold", "units")
    has_objects = True

    def task(self, net: "dc.nets.Net | None", symmetric: bool) -> "dc.tasks.PixelTask":
        return (dc.tasks.Detect if _is_window(net) else dc.tasks.Instances)(symmetric=symmetric)

    def facts(self, model: "dc.model.Predictor") -> dict[str, str]:
        return super().facts(model) | {"Threshold": f"{model.threshold:g}"}

    def columns(self, model: "dc.model.Predictor") -> Row:
        return "path", "label", "confidence", "x", "y", "count"

    def found(
        self, model: "dc.model.Predictor", maps: "np.ndarray", peaks: Any, area: int
    ) -> tuple[Any, list[Row]]:
        """`count` is that of the row's class in its image. An image with nothing gets a 0."""
        counts = collections.Counter(peaks.labels.tolist())
        columns = (each.tolist() for each in (peaks.labels, peaks.scores, peaks.x, peaks.y))
        return peaks, [
            (model.classes[label], round(score, 4), x, y, counts[label])
            for label, score, x, y in zip(*columns, strict=True)
        ] or [("", "", "", "", 0)]

    def conclude(
        self, model: "dc.model.Predictor", totals: Mapping[Any, int], options: argparse.Namespace
    ) -> None:
        if options.csv:
            print(
                "Found:", ", ".join(f"{totals[name]:,} of {name!r}" for name in model.classes[1:])
            )


def _is_window(net: "dc.nets.Net | None") -> bool:
    return net is not None and not dc.nets.is_fully_convolutional(net)
