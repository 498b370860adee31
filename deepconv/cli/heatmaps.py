"""`deepconv predict --heatmaps`: each image with the Grad-CAM of the label that it got."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import deepconv as dc
from deepconv.cli import pictures
from deepconv.cli.tasks.images import scale_of


def write(
    model: "dc.model.Predictor", labels: Mapping[Path, str], output: pictures.Output, folder: Path
) -> None:
    """Writes a picture into `folder` for each file of `labels`."""
    import jax

    scale = scale_of(model)
    alone: dict[str, Any] = scale | {"maps": model.input_shape[2]}
    del alone["dimmest"]
    crop = alone.pop("crop", False)
    for paths, images in dc.data.read_in_parts([*labels], model.input_shape, **scale):
        names = [labels[Path(path)] for path in paths]
        maps = dc.model.grad_cam(model, images, names, key=jax.random.key(0))
        for path, heat in zip(paths, maps, strict=True):
            # The files' brightness has been checked together; one alone may just be dark.
            with warnings.catch_warnings(action="ignore"):
                original = dc.data.read_picture(path, **alone)
            picture = dc.plots.heatmaps.on_original(original, heat, crop=crop)
            output.write(folder, Path(path), picture)
