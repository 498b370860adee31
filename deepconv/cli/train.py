"""Train a model on labelled images, and write a report on it."""

import argparse
import dataclasses
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import deepconv as dc
from deepconv import files
from deepconv.cli import facts, flags, reports, spelling, tasks
from deepconv.cli.tasks.images import Handler, scale_of

EXAMPLES = """
  deepconv train photos --out=model
  deepconv train photos --out=model --distort=flip --size=96
  deepconv train labels.csv --out=model --committee=5
  deepconv train more_photos --init=model --out=model2
  deepconv train slides --out=model --task=segment    # slides/images/1.png, slides/masks/1.png
  deepconv train points.csv --out=model --task=detect --distort=flip,quarter_turns
  deepconv train mnist_sample --out=digits --net=1x29x29-20C4-MP2-40C5-MP3-150N-10N

What you leave out is chosen from the data, and printed. The same command resumes."""

MAX_MEMBERS = 1000


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    count: dict[str, Any] = {"type": flags.whole(1, 1_000_000), "metavar": "N"}
    add("data", type=flags.source, help=flags.DATA_HELP)
    add("--out", type=flags.path, required=True, metavar="DIR", help="the folder for the model")
    flags.add_task(parser, "that of --init, else classify")
    add("--net", help="a network in the papers' notation, as in 32C5-RELU-MP2-100N-RELU-10N")
    add("--size", type=flags.size, help="the side, or HEIGHTxWIDTH, that images are scaled to")
    add("--maps", help="1 to train on grey images, 3 on colour", **count)
    add(
        "--peak",
        type=flags.whole(1, 65535),
        metavar="N",
        help="the maximum pixel value of 16-bit images (default: the top of their bit depth)",
    )
    add(
        "--preprocess",
        action="append",
        metavar="STEPS",
        help="as in Histeq or 'Conorm,Pad(40)'. Repeat it to give committee members their own",
    )
    add(
        "--distort",
        action="append",
        metavar="CHANGES",
        help="changes to the distortions, as in flip,rotate_degrees=30; none turns them off",
    )
    add("--epochs", help="passes over the data", **count)
    add("--batch_size", "--batch-size", help="images in a step", **count)
    add("--rate", type=float, help="the learning rate")
    add("--committee", type=flags.whole(1, MAX_MEMBERS), metavar="N", help="average N nets")
    add(
        "--init", type=flags.path, metavar="MODEL", help="go on from this model; classes may differ"
    )
    add("--seed", type=flags.whole(0, 2**32 - 1), default=0, metavar="N", help="(default: 0)")
    add("--devices", help="default: every accelerator. On a CPU, makes virtual devices", **count)
    flags.add_reading(parser)
    flags.add_data_dir(parser)


def run(options: argparse.Namespace) -> None:
    import jax

    dc.training.cluster.join(devices=options.devices)
    leads = jax.process_index() == 0
    _check_folder(options.out)
    start = dc.load(options.init) if options.init else None
    handler = _handler(options, start)
    tasks.check_flags(options, handler)
    net = None if options.net is None else dc.nets.parse(options.net)
    preprocessing = [spelling.steps(text) for text in options.preprocess or []]
    size = options.committee or len(preprocessing) or (len(start.members) if start else 1)
    if size < len(preprocessing):
        raise ValueError(f"--preprocess is given {len(preprocessing)} times; raise --committee")

    ancestors = _seen_by(options.init) if options.init else None
    form = _form(options, start, None if preprocessing else net)
    splits = handler.read(options, start, **form)
    if handler.needs_held_out(splits):
        splits = dc.data.Splits(*dc.training.hold_out(splits.train, seen=ancestors), splits.test)
    recipes = []
    for number in range(size):
        steps = preprocessing[number % len(preprocessing)] if preprocessing else None
        source = start.members[number % len(start.members)] if start else None
        recipes.append(_recipe(options, handler, splits.train, source, net=net, preprocess=steps))
    if leads:
        _announce(splits, recipes)

    key = jax.random.key(options.seed)
    # Scanning the validation images after every epoch would take longer than the training.
    watched = None if recipes[0].task.scans else splits.validation
    shared = {"validation": watched, "workdir": options.out, "devices": options.devices}
    model: dc.Model | dc.Committee
    if size > 1 or options.committee:
        model = dc.fit_committee(key, recipes, splits.train, start=start, **shared)
    else:
        model = dc.fit(key, recipes[0], splits.train, start=source, **shared)
    if leads:
        if isinstance(model, dc.Committee):
            model = dc.load(options.out)  # an earlier call may have saved a larger one
            _join_metrics(model, options.out)
        _conclude(model, splits, dc.data.Seen.of(splits.train, ancestors), options.out)


def holds_run(folder: Path) -> bool:
    """Whether a net or a committee has begun to train in `folder`."""
    folders = dc.training.runs.folders
    return any((own / folders.IDENTITY).exists() for own in (folder, folders.of_member(folder, 0)))


def _handler(options: argparse.Namespace, start: "dc.model.Predictor | None") -> Handler:
    """That of --task, or of the model to go on from. Masks and points are not taken for classes."""
    if options.task:
        return tasks.HANDLERS[options.task]
    handler = tasks.of_model(start) if start else tasks.HANDLERS["classify"]
    if handler.name == "classify" and (seeming := tasks.of_files(options.data)) != "classify":
        found = {
            "segment": "images and their masks. Train with --task=segment or --task=detect",
            "detect": "points. Train with --task=detect",
        }
        raise ValueError(
            f"{options.data} seems to hold {found[seeming]}; or with --task=classify, if each"
            " image has one class"
        )
    return handler


def _seen_by(folder: Path) -> "dc.data.Seen | None":
    if (seen := dc.data.Seen.load(folder)) is None:
        warnings.warn(
            f"{folder} does not record what it was trained on; any of those images that are held"
            " out or tested here will flatter the error",
            stacklevel=1,
        )
    return seen


def _conclude(
    model: "dc.model.Predictor", splits: "dc.data.Splits", seen: "dc.data.Seen", out: Path
) -> None:
    """Scores a trained model, and writes its report."""
    import jax

    scored = {"Validation": splits.validation, "Test": splits.test}
    parts = {name: data for name, data in scored.items() if data} or {"Training": splits.train}
    seen.save(out)
    for name, data in parts.items():
        result = dc.evaluate(model, data, key=jax.random.key(0))
        print(f"{name} error: {result.summary()}", flush=True)
        if data is not splits.train:
            reports.print_unseen(reports.overlap(data, result, seen))
    title = f"{out.resolve().name}: {name.lower()} set"
    path = out / reports.REPORT
    reports.write_own(path, model, data, evaluation=result, train=seen, title=title)
    print(f"Model: {out}\nReport: {path}")


def _check_folder(out: Path) -> None:
    """Refuses, before any work, a folder in which training would replace somebody's files."""
    files.check_writable(out, "choose another --out")
    if not holds_run(out):
        for name in (dc.training.runs.folders.METRICS, reports.REPORT, dc.data.seen.HASHES):
            if (out / name).exists():
                raise FileExistsError(f"{out} already has a {name}; choose another --out")


def _form(
    options: argparse.Namespace, start: "dc.model.Predictor | None", net: "dc.nets.Network | None"
) -> dict[str, Any]:
    """The size, channels and scale that the flags, or else the model or the net, ask for."""
    shape = start.input_shape if start else net.input_shape if net else None
    return {
        "size": options.size or (shape and shape[:2]),
        "maps": options.maps or (shape and shape[2]),
        **(scale_of(start) if start else {}),
        **({"peak": options.peak} if options.peak else {}),
    }


def _recipe(
    options: argparse.Namespace,
    handler: Handler,
    train: "dc.data.Dataset",
    start: "dc.Model | None",
    **given: Any,
) -> "dc.Recipe":
    given |= {"epochs": options.epochs, "batch_size": options.batch_size}
    given = {name: value for name, value in given.items() if value is not None}
    recipe = handler.recipe(train, start, given)
    if options.distort:  # a crop changes what net suits
        given["distort"] = spelling.distortions(",".join(options.distort), recipe.distort)
        recipe = handler.recipe(train, start, given)
    if options.rate is None:
        return recipe
    return recipe.replace(optimizer=dataclasses.replace(recipe.optimizer, rate=options.rate))


def _announce(splits: "dc.data.Splits", recipes: Sequence["dc.Recipe"]) -> None:
    first = recipes[0]
    net = first.net
    shape = first.net_input_shape(splits.train)
    steps = dict.fromkeys(", ".join(map(repr, recipe.preprocess)) or "none" for recipe in recipes)
    refused = {type(s).__name__ for r in recipes for s in r.preprocess if not s.exports}
    facts.show(
        facts.of_data(splits)
        | {
            "Network": f"{net} ({net.parameter_count(shape):,} parameters)",
            "Committee": f"{len(recipes)} nets" * (len(recipes) > 1),
            "Preprocessing": "; ".join(steps),
            "Export": f"a model with {', '.join(sorted(refused))} cannot be exported to ONNX"
            * bool(refused),
            "Distortions": repr(first.distort).removeprefix("Distort(")[:-1] or "none",
            "Epochs": str(first.epochs),
            "Batch size": str(first.batch_size),
            "Optimiser": f"{type(first.optimizer).__name__} at rate {first.optimizer.rate:g}",
        }
    )


def _join_metrics(committee: "dc.model.Predictor", out: Path) -> None:
    lines = [
        json.dumps({"member": number, **epoch}) + "\n"
        for number, member in enumerate(committee.members)
        for epoch in member.history
    ]
    files.write_bytes(out / dc.training.runs.folders.METRICS, "".join(lines).encode())
