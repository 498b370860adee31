"""`deepconv predict --instances`: label images, ROI sets and a table of measurements."""

import argparse
import io
from pathlib import Path

import deepconv as dc
from deepconv import files
from deepconv.cli import pictures, reports, tables

TABLE = "objects.csv"
_MOST_IN_16_BITS = 65_535


class Writer:
    """Writes each image's objects as they come, and their table at the end."""

    def __init__(
        self, model: "dc.model.Predictor", output: pictures.Output, options: argparse.Namespace
    ) -> None:
        model.trained_for.check_outlines()
        self._classes, self._output = model.classes, output
        self._folder, self._overwrite = options.instances, options.overwrite
        reports.check_target(self._folder / TABLE, overwrite=self._overwrite)
        if options.csv and options.csv.resolve() == (self._folder / TABLE).resolve():
            raise ValueError(f"--instances writes {options.csv}; give --csv another name")
        self._channels = range(count if (count := model.input_shape[2]) > 1 else 0)
        header = ("path", "object", "label", "confidence", "x", "y", "area", "mean_intensity")
        self._lines = [tables.encoded([(*header, *(f"mean_{n + 1}" for n in self._channels))])]

    def add(self, path: Path, objects: "dc.tasks.Objects") -> None:
        """Measures the `objects` in the file's own values, which the model may have rescaled."""
        import numpy as np

        from deepconv.data.annotations import fiji
        from deepconv.data.io.decoding import decode

        if len(objects) <= _MOST_IN_16_BITS:
            self._output.write(self._folder, path, objects.numbers.astype(np.uint16))
        else:
            self._output.write_stack(self._folder, path, objects.numbers[..., None], ["objects"])
        fiji.write_rois(rois := io.BytesIO(), objects.numbers)
        self._output.write_bytes(self._folder, path, ".zip", rois.getvalue())
        means = objects.means(decode(path.read_bytes()).as_image())
        by_channel = [means[:, channel % means.shape[1]] for channel in self._channels]
        intensities = [[float(f"{x:.6g}") for x in each] for each in (means.mean(1), *by_channel)]
        y, x = objects.centres.round(2).T.tolist()
        columns = (
            [str(path)] * len(objects),
            range(1, len(objects) + 1),
            [self._classes[label] for label in objects.labels],
            [round(score, 4) for score in objects.scores.tolist()],
            *(x, y, objects.areas.tolist(), *intensities),
        )
        self._lines.append(tables.encoded(zip(*columns, strict=True)))

    def close(self) -> None:
        """Writes the table, if any image was added."""
        if len(self._lines) > 1:
            files.write_new(self._folder / TABLE, b"".join(self._lines), overwrite=self._overwrite)
