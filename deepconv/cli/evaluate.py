"""Measure a model's error on labelled images, and write a report on it."""

import argparse
import json

import deepconv as dc
from deepconv.cli import facts, flags, reports, tasks
from deepconv.cli.tasks.images import load_model

EXAMPLES = """
  deepconv evaluate model more_photos --report=errors.html
  deepconv evaluate digits mnist_sample --json

It takes the data's test set, else its validation set, else all of it."""

_UNSHOWN = ("palette", "dimmest")


def define(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("data", type=flags.source, help=flags.DATA_HELP)
    parser.add_argument("--json", action="store_true", help="print the figures as a JSON object")
    parser.add_argument(
        "--report", type=flags.path, metavar="FILE", help="default: a file in the model's folder"
    )
    flags.add_reading(parser)
    flags.add_dimmest(parser)
    flags.add_overwrite(parser)
    flags.add_data_dir(parser)


def run(options: argparse.Namespace) -> None:
    import jax

    from deepconv.training.pretrained import backbone

    if options.report:
        reports.check_target(options.report, overwrite=options.overwrite)
    model = load_model(options.model, options)
    model.trained_for.check_predicts()
    tasks.check_flags(options, handler := tasks.of_model(model))
    seen = dc.data.Seen.load(options.model)
    data = handler.read_test(options, model)
    result = dc.evaluate(model, data, key=jax.random.key(0))
    overlap = reports.overlap(result.of(data, seen))
    is_published = not seen and backbone.is_as_published(model)
    notes = [] if is_published else reports.unchecked(data, {"The model": seen})
    path = reports.write_evaluation(
        options, model, data, train=seen, evaluation=result, notes=notes
    )
    reading = {name: value for name, value in data.reading.items() if name not in _UNSHOWN}
    if options.json:
        figures = {"error": result.error, "count": result.count, **handler.figures(result)}
        figures["error_interval"] = result.error_interval
        figures |= {"notes": notes} if notes else {}
        print(json.dumps(figures | overlap | reading | {"report": path and str(path)}))
    else:
        facts.show(facts.of_reading(reading))
        print(f"Error: {result.summary()}")
        reports.print_unseen(overlap)
        for note in notes:
            print(f"Note: {note}")
        if path:
            print(f"Report: {path}")
