"""Flags that several subcommands share."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

DATA_HELP = (
    "a folder with a folder per class (or with train, validation and test folders of those), a CSV"
    " file of paths and labels, an .npz file, a name such as mnist, or tfds:NAME; to segment or"
    " detect, a folder of images with masks, dot images or the files of Fiji, QuPath, LabelMe, COCO"
    " or Pascal VOC, or a CSV file of points"
)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=path, help="the folder that `deepconv train` wrote")


def add_data_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data_dir",
        "--data-dir",
        metavar="DIR",
        help="where named data sets are kept (default: $DEEPCONV_DATA, else your cache folder)",
    )


def add_dimmest(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dimmest",
        type=float,
        metavar="N",
        help="read images whose values span only N as dark, and not as having fewer bits",
    )


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that say how masks and points are read."""
    parser.add_argument(
        "--ignore",
        metavar="VALUE",
        help="leave out this value, #colour or class of labels (default: the model's, else none)",
    )
    parser.add_argument(
        "--radius",
        type=float,
        metavar="PIXELS",
        help="how near a hit must be to a point (default: the model's, else the objects')",
    )
    parser.add_argument(
        "--background",
        choices=("black", "white"),
        help="of all masks (default: for objects, what runs round their edges)",
    )
    parser.add_argument(
        "--units", choices=("pixels", "percent", "fraction"), help="of points (default: pixels)"
    )


def source(text: str) -> str:
    """Reads a path or a data set's name. A shell leaves the ~ of --out=~/model as it is."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    text = os.path.expanduser(text)  # noqa: PTH111 - pathlib raises on a name such as ~1.png
    return str(Path(text).absolute()) if str(Path(text)).startswith("~") else text


def path(text: str) -> Path:
    return Path(source(text))


def whole(least: int, most: int) -> Callable[[str], int]:
    """Reads a whole number within bounds."""

    def read(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(
                f"give a whole number from {least} to {most:,}, not {text!r}"
            )
        return int(text)

    return read


def size(text: str) -> tuple[int, int]:
    """Reads 48 or 32x128."""
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise argparse.ArgumentTypeError(f"give a side or HEIGHTxWIDTH, as in 32x128, not {text!r}")
    return int(sides[0]), int(sides[-1])
