"""Write a model or committee as one ONNX file."""

import argparse

import deepconv as dc
from deepconv.cli import flags

EXAMPLES = """
  deepconv export model --onnx=model.onnx

The file takes raw images, in batches of any size, and holds the class names."""


def define(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("--onnx", type=flags.path, required=True, metavar="FILE", help="to write")
    flags.add_overwrite(parser)


def run(options: argparse.Namespace) -> None:
    model = dc.load(options.model)
    model.export(options.onnx, overwrite=options.overwrite)
    size = ("height", "width") if model.trained_for.scans else model.input_shape[:2]
    shape = ", ".join(map(str, (*size, model.input_shape[2])))
    print(f"Wrote {options.onnx}: {model.pixel_type} images (batch, {shape}) to probabilities")
