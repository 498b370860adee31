"""Label image files with a model."""

import argparse
import sys
from pathlib import Path
from typing import Any

import deepconv as dc
from deepconv import files
from deepconv.cli import flags, heatmaps, pictures, reports, tables, tasks
from deepconv.cli.tasks.images import load_model

EXAMPLES = """
  deepconv predict model picture.jpg
  deepconv predict model new_photos more/*.png --csv=labels.csv
  deepconv predict model new_photos --heatmaps=why
  deepconv predict segmenter slides --masks=found --overlays=drawn
  deepconv predict counter slides --instances=cells --probabilities=maps

Files that cannot be read are named at the end, and all the others are labelled."""


def define(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("paths", nargs="+", type=flags.path, help="image files, or folders of them")
    parser.add_argument("--csv", type=flags.path, metavar="FILE", help="default: standard output")
    parser.add_argument(
        "--precision",
        choices=("float32", "bfloat16", "auto"),
        default="float32",
        help="auto is the faster on this machine; bfloat16 can change a close call",
    )
    folder: dict[str, Any] = {"type": flags.path, "metavar": "DIR"}
    parser.add_argument("--masks", help="write each image's mask there", **folder)
    parser.add_argument(
        "--instances", help="write label images, Fiji's ROI sets and objects.csv there", **folder
    )
    parser.add_argument("--probabilities", help="write each image's maps there, as TIFF", **folder)
    parser.add_argument("--overlays", help="draw what was found on each image there", **folder)
    parser.add_argument("--heatmaps", help="draw the Grad-CAM of each label there", **folder)
    parser.add_argument("--threshold", type=float, help="the least score of a detection")
    flags.add_dimmest(parser)
    flags.add_overwrite(parser)


def run(options: argparse.Namespace) -> None:
    model = load_model(options.model, options)
    model.trained_for.check_predicts()
    tasks.check_flags(options, handler := tasks.of_model(model))
    if options.csv:
        reports.check_target(options.csv, overwrite=options.overwrite)
    paths = dc.data.find_images(options.paths)
    output = options.heatmaps and pictures.Output(paths, options)
    labels: dict[Path, str] = {}
    lines = [tables.encoded([handler.columns(model)])]
    count, unreadable = 0, None
    try:
        for rows in handler.answers(model, paths, options):
            lines.append(tables.encoded(rows))
            count += 1
            if output:
                labels[Path(str(rows[0][0]))] = str(rows[0][1])
    except ValueError as error:
        if not count:
            raise
        unreadable = error
    if output:
        heatmaps.write(model, labels, output, options.heatmaps)
    content = b"".join(lines)
    if options.csv:
        files.write_new(options.csv, content, overwrite=options.overwrite)
        print(f"Labelled {count:,} of {len(paths):,} files: {options.csv}")
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    if unreadable:
        raise unreadable
