"""Where `deepconv predict` writes a picture for each image, such as its mask."""

import argparse
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import deepconv as dc
from deepconv import files
from deepconv.cli import facts

if TYPE_CHECKING:
    import numpy as np

_SUFFIXES = {
    "masks": [".png"],
    "overlays": [".png"],
    "heatmaps": [".png"],
    "probabilities": [".tif"],
    "instances": [".png", ".tif", ".zip"],
}
"""What may be written for an image into the folder of each flag."""


class Output:
    """Names each image's files. Not even --overwrite puts one in an input's place."""

    def __init__(
        self, paths: Sequence[Path], options: argparse.Namespace, others: Iterable[Path] = ()
    ) -> None:
        self._names = dict(zip(paths, _names(paths), strict=True))
        self._overwrite = options.overwrite
        taken = {path.resolve() for path in (*paths, *others)}
        for flag, suffixes in _SUFFIXES.items():
            if not (folder := getattr(options, flag)):
                continue
            files.check_writable(folder)
            names = (name.with_suffix(each) for name in self._names.values() for each in suffixes)
            written = {(folder / name).resolve() for name in names}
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
        self.write_bytes(folder, image, ".png", content.getvalue())

    def write_stack(
        self, folder: Path, image: Path, maps: "np.ndarray", names: Sequence[str]
    ) -> None:
        """Writes (height, width, channels) as a float32 TIFF file whose channels Fiji names."""
        import numpy as np
        import tifffile

        planes, content = np.moveaxis(maps, 2, 0), io.BytesIO()
        tifffile.imwrite(
            content,
            (np.ascontiguousarray(plane, np.float32) for plane in planes),
            shape=planes.shape,
            dtype=np.float32,
            imagej=True,
            metadata={"axes": "CYX", "Labels": [facts.printable(name) for name in names]},
        )
        self.write_bytes(folder, image, ".tif", content.getvalue())

    def write_bytes(self, folder: Path, image: Path, suffix: str, content: bytes) -> None:
        """Writes any other file that belongs to `image`."""
        path = folder / self._names[image].with_suffix(suffix)
        files.write_new(path, content, overwrite=self._overwrite)


def _names(paths: Sequence[Path]) -> list[Path]:
    """A name for each image's PNG: its place under the images' common folder, kept unique."""
    whole = [dc.data.io.files.absolute(path) for path in paths]
    root = dc.data.io.files.common_folder(whole)
    short = [path.relative_to(root).with_suffix(".png") for path in whole]
    if len({str(name).casefold() for name in short}) == len(short):
        return short
    return [Path(f"{path.relative_to(root)}.png") for path in whole]
