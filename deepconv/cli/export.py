"""Write a model or committee as one ONNX file."""

import argparse

import deepconv as dc
from deepconv.cli import flags, reports
from deepconv.cli.tasks.images import load_model, scale_of

EXAMPLES = """
  deepconv export model --onnx=model.onnx
  deepconv export model --onnx=small.onnx --int8=photos

The file takes raw images, in batches of any size, and holds the class names."""


def define(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("--onnx", type=flags.path, required=True, metavar="FILE", help="to write")
    parser.add_argument(
        "--int8",
        type=flags.source,
        nargs="?",
        const=True,
        metavar="DATA",
        help="quantise to 8 bits, calibrated and then scored on these labelled images",
    )
    flags.add_dimmest(parser)
    flags.add_overwrite(parser)
    flags.add_data_dir(parser)


def run(options: argparse.Namespace) -> None:
    if options.int8 is True:
        raise ValueError(
            "--int8 needs labelled images to calibrate on, such as those that the model was"
            " trained on: --int8=photos"
        )
    model = load_model(options.model, options)
    if options.int8:
        _quantize(model, options)
    else:
        model.export(options.onnx, overwrite=options.overwrite)
    size = ("height", "width") if model.trained_for.scans else model.input_shape[:2]
    shape = ", ".join(map(str, (*size, model.input_shape[2])))
    print(f"Wrote {options.onnx}: {model.pixel_type} images (batch, {shape}) to probabilities")


def _quantize(model: "dc.model.Predictor", options: argparse.Namespace) -> None:
    dc.model.quantization.check_task(model.trained_for)
    reports.check_target(options.onnx, overwrite=options.overwrite)
    *size, channels = model.input_shape
    train, validation, test = dc.data.load_splits(
        options.int8, data_dir=options.data_dir, size=size, maps=channels, **scale_of(model)
    )
    print(
        model.export(options.onnx, int8=train, test=test or validation, overwrite=options.overwrite)
    )
