"""Where `deepconv predict` writes a picture for each image, such as its mask."""

import argparse
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from deepconv import files

if TYPE_CHECKING:
    import numpy as np

FOLDER_FLAGS = ("masks", "overlays", "heatmaps")


class Output:
    """Names each image's PNG files. Not even --overwrite puts one in an image's place."""

    def __init__(self, paths: Sequence[Path], options: argparse.Namespace) -> None:
        self._names = dict(zip(paths, _names(paths), strict=True))
        self._overwrite = options.overwrite
        taken = {path.resolve() for path in paths}
        for folder in filter(None, (getattr(options, flag) for flag in FOLDER_FLAGS)):
            files.check_writable(folder)
            written = {(folder / name).resolve() for name in self._names.values()}
            if clash := written & taken:
                raise ValueError(
                    f"{min(clash)} would be replaced; give each kind of picture its own folder"
                )
            taken |= written

    def write(self, folder: Path, image: Path, pixels: "np.ndarray") -> None:
        """Writes the picture that belongs to `image` into `folder`."""
        from PIL import Image

        content = io.BytesIO()
        Image.fromarray(pixels).save(content, "PNG")
        files.write_new(folder / self._names[image], content.getvalue(), overwrite=self._overwrite)


def _names(paths: Sequence[Path]) -> list[Path]:
    """A name for each image's PNG: its place under the images' common folder, kept unique."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 - links keep their names
    root = os.path.commonpath([path.parent for path in whole])
    short = [path.relative_to(root).with_suffix(".png") for path in whole]
    if len({str(name).casefold() for name in short}) == len(short):
        return short
    return [Path(f"{path.relative_to(root)}.png") for path in whole]
