"""Train a model on labelled images, and write a report on it."""

import argparse
import functools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import deepconv as dc
from deepconv import files
from deepconv.cli import facts, flags, reports, spelling, starts, summary, tasks
from deepconv.cli.tasks.images import Handler, load_model, scale_of

EXAMPLES = """
  deepconv train photos --out=model
  deepconv train photos --out=model --distort=flip --size=96
  deepconv train photos --out=model --init=none       # a small net, from random weights
  deepconv train photos --out=model --init=hf:timm/resnet18.a1_in1k
  deepconv train labels.csv --out=model --committee=5
  deepconv train photos --out=model --folds=5
  deepconv train more_photos --init=model --out=model2
  deepconv train slides --out=model --task=segment    # slides/images/1.png, slides/masks/1.png
  deepconv train points.csv --out=model --task=detect --distort=flip,quarter_turns
  deepconv train mnist_sample --out=digits --net=1x29x29-20C4-MP2-40C5-MP3-150N-10N

What you leave out is chosen from the data, and printed. The same command resumes."""

MAX_MEMBERS = 1000
MAX_FOLDS = 100
_OTHERS_DEPEND_ON = ("net", "preprocess", "epochs", "batch_size")


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    count: dict[str, Any] = {"type": flags.whole(1, 1_000_000), "metavar": "N"}
    add("data", type=flags.source, help=flags.DATA_HELP)
    add("--out", type=flags.path, required=True, metavar="DIR", help="the folder for the model")
    add(
        "--task",
        help="classify (label images), segment (label pixels), detect (count and outline objects),"
        " or a task of your own, as in 'Ordinal(2)' (default: that of --init, else classify)",
    )
    add("--net", help="a network in the papers' notation, as in 32C5-RELU-MP2-100N-RELU-10N")
    add("--size", type=flags.size, help="the side, or HEIGHTxWIDTH, that images are scaled to")
    add(
        "--scale",
        type=float,
        metavar="FACTOR",
        help="to segment or detect: 0.5 makes the net work at half the images' resolution, and so"
        " see twice as far (default: from the size of what is labelled)",
    )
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
        "--folds",
        type=flags.whole(2, MAX_FOLDS),
        metavar="K",
        help="cross-validate: score every image, and average the K nets that this trains",
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="change any field of the recipe, as in optimizer.weight_decay=0.1; can be repeated",
    )
    add(
        "--init",
        type=flags.source,
        metavar="MODEL",
        help="go on from this model, whose classes may differ; from a pretrained net, as in"
        " hf:timm/resnet18.a1_in1k; or from none (default: chosen from the data)",
    )
    add("--seed", type=flags.whole(0, 2**32 - 1), default=0, metavar="N", help="(default: 0)")
    add("--devices", help="default: every accelerator. On a CPU, makes virtual devices", **count)
    flags.add_dimmest(parser)
    flags.add_reading(parser)
    flags.add_data_dir(parser)


def run(options: argparse.Namespace) -> None:
    from deepconv.training.pretrained import backbone

    dc.training.cluster.join(devices=options.devices)
    _check_folder(options.out)
    start = None if options.init in (None, starts.NONE) else load_model(options.init, options)
    task = _own_task(options.task, start)
    handler = tasks.HANDLERS[task.kind] if task else _handler(options, start)
    tasks.check_flags(options, handler)
    if start and backbone.is_pretrained(start) and handler.name != "classify":
        raise ValueError(f"a pretrained net can only classify; for {handler.name}, drop --init")
    net = None if options.net is None else dc.nets.parse(options.net)
    given: dict[str, Any] = {"net": net, "task": task, "scale": options.scale}
    preprocessing = [spelling.steps(text) for text in options.preprocess or []]
    if options.committee and options.committee < len(preprocessing):
        raise ValueError(f"--preprocess is given {len(preprocessing)} times; raise --committee")

    teacher = _teacher(options)
    records = _records(options, start, teacher)
    ancestors = dc.data.Seen.joined(seen or dc.data.seen.UNRECORDED for seen in records.values())
    # A pretrained net takes any size and depth, until it has been trained on a user's images.
    like = None if start and backbone.is_as_published(start) else start
    form = _form(
        options,
        like or (load_model(teacher, options) if teacher else None),
        None if preprocessing else net,
    )
    splits = handler.read(options, like, **form)
    for doubt in (doubts := reports.unchecked(splits.train, records)):
        warnings.warn(doubt, stacklevel=1)
    choice = starts.Choice(starts.NONE)
    if handler.name == "classify" and not task and starts.is_left_open(options):
        choice, start = starts.choose(options.out, splits.train)
    outcome: dc.training.Transfer | dc.training.CrossValidation | None
    if start and backbone.is_pretrained(start):
        if not form["size"]:
            form["size"] = dc.training.input_size(start, splits.train)
            splits = handler.read(options, **form)
        given["preprocess"] = preprocessing[0] if preprocessing else None
        outcome = _from_pretrained(options, handler, splits, start.members[0], given, choice)
    else:
        if not options.folds and handler.needs_held_out(splits):
            held = dc.training.hold_out(splits.train, seen=ancestors)
            splits = dc.data.Splits(*held, splits.test)
        outcome = _whole_nets(options, handler, splits, start, given, preprocessing, choice)
    if _leads():  # An earlier call may have saved a larger committee than this one trained.
        notes = [f"{choice.note}."] * bool(choice.note) + doubts
        summary.conclude(dc.load(options.out), splits, ancestors, options.out, outcome, notes)


def _whole_nets(
    options: argparse.Namespace,
    handler: Handler,
    splits: "dc.data.Splits",
    start: "dc.Model | dc.Committee | None",
    given: dict[str, Any],
    preprocessing: Sequence[tuple["dc.image.Step", ...]],
    choice: starts.Choice,
) -> "dc.training.CrossValidation | None":
    """Trains every layer, from random weights or from those of a model that began so."""
    import jax

    size = options.committee or len(preprocessing) or (len(start.members) if start else 1)
    recipes = []
    for number in range(size):
        steps = preprocessing[number % len(preprocessing)] if preprocessing else None
        source = start.members[number % len(start.members)] if start else None
        own = given | {"preprocess": steps}
        recipes.append(_recipe(options, handler, splits.train, source, own))
    if _leads():
        _announce(handler, splits, recipes, options.folds)
        choice.keep(options.out)

    key = jax.random.key(options.seed)
    # Scanning the validation images after every epoch would take longer than the training.
    watched = None if recipes[0].task.scans else splits.validation
    shared = {"validation": watched, "workdir": options.out, "devices": options.devices}
    if options.folds:
        return dc.training.cross_validate(
            key, recipes, splits.train, folds=options.folds, start=start, **shared
        )
    if size > 1 or options.committee:
        dc.fit_committee(key, recipes, splits.train, start=start, **shared)
    else:
        dc.fit(key, recipes[0], splits.train, start=source, **shared)
    return None


def _from_pretrained(
    options: argparse.Namespace,
    handler: Handler,
    splits: "dc.data.Splits",
    start: "dc.Model",
    given: dict[str, Any],
    choice: starts.Choice,
) -> "dc.training.Transfer":
    """Fits a last layer. Any flag of training asks for fine-tuning, and applies to that."""
    import jax

    from deepconv.training.pretrained import backbone

    model = backbone.adapted(start, splits.train)
    recipe = _recipe(options, handler, splits.train, model, given)
    changes = options.epochs, options.batch_size, options.rate, options.distort, *options.set
    is_set = any(value is not None for value in (*changes, *given.values()))
    if _leads():
        parameters = model.net.parameter_count(model.input_shape)
        facts.show(
            facts.of_data(splits)
            | {
                "Network": f"pretrained, with a new last layer ({parameters:,} parameters)",
                "Licence": f"{model.licence}, of the pretrained weights",
                "Committee": f"{options.committee} nets" * bool(options.committee),
                "Folds": str(options.folds or ""),
            }
            | _training_facts(recipe, " in any fine-tuning")
        )
        choice.keep(options.out)
    return dc.fit_pretrained(
        jax.random.key(options.seed),
        start,
        splits.train,
        folds=options.folds,
        committee=options.committee,
        workdir=options.out,
        devices=options.devices,
        **(vars(recipe) if is_set else {}),
    )


def _leads() -> bool:
    import jax

    return jax.process_index() == 0


def _own_task(text: str | None, start: "dc.model.Predictor | None") -> "dc.tasks.Task | None":
    """The task that --task spells out, or else a user's own that the model to go on from has."""
    from deepconv import overrides, settings

    if text is None:
        return start.task if start and not settings.is_built_in(type(start.trained_for)) else None
    return None if text.lower() in tasks.NAMES else overrides.read(text, dc.tasks.Task, "--task")


def _handler(options: argparse.Namespace, start: "dc.model.Predictor | None") -> Handler:
    """That of --task, or of the model to go on from. Masks and points are not taken for classes."""
    if options.task:
        return tasks.HANDLERS[options.task.lower()]
    handler = tasks.of_model(start) if start else tasks.HANDLERS["classify"]
    if handler.name == "classify" and (seeming := tasks.of_files(options.data)) != "classify":
        found = {
            "segment": "images and their masks. Train with --task=segment or --task=detect",
            "detect": "points, boxes or outlines. Train with --task=detect, or --task=segment for"
            " areas",
        }
        raise ValueError(
            f"{options.data} seems to hold {found[seeming]}; or with --task=classify, if each"
            " image has one class"
        )
    return handler


def _teacher(options: argparse.Namespace) -> str | None:
    """The folder that --set names, if it names one."""
    from deepconv import overrides

    for change in options.set:
        if overrides.name_of(change) == "teacher":
            return overrides.read(change.partition("=")[2].strip(), str | None, "teacher")
    return None


def _records(
    options: argparse.Namespace, start: "dc.model.Predictor | None", teacher: str | None
) -> dict[str, "dc.data.Seen | None"]:
    """What the model to go on from and any teacher were trained on."""
    from deepconv.training.pretrained import backbone

    init = options.init if start and (start.seen or not backbone.is_as_published(start)) else None
    folders = {"The model of --init": init, "The teacher": teacher}
    return {name: dc.data.Seen.load(Path(at).expanduser()) for name, at in folders.items() if at}


def _check_folder(out: Path) -> None:
    """Refuses, before any work, a folder in which training would replace somebody's files."""
    files.check_writable(out, "choose another --out")
    if not dc.training.runs.folders.holds_run(out):
        for name in (dc.training.runs.folders.METRICS, reports.REPORT, dc.data.seen.HASHES):
            if (out / name).exists():
                raise FileExistsError(f"{out} already has a {name}; choose another --out")
        if starts.is_foreign(out / starts.RECORD):
            raise FileExistsError(f"{out} already has a {starts.RECORD}; choose another --out")


def _form(
    options: argparse.Namespace, start: "dc.model.Predictor | None", net: "dc.nets.Network | None"
) -> dict[str, Any]:
    """The size, channels and scale that the flags, or else a model or the net, ask for."""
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
    given: dict[str, Any],
) -> "dc.Recipe":
    from deepconv import overrides

    given |= {"epochs": options.epochs, "batch_size": options.batch_size}
    given = {name: value for name, value in given.items() if value is not None}
    recipe = handler.recipe(train, start, given)
    if options.distort:  # a crop changes what net suits
        given["distort"] = spelling.distortions(",".join(options.distort), recipe.distort)
        recipe = handler.recipe(train, start, given)
    changes = [*([] if options.rate is None else [f"optimizer.rate={options.rate}"]), *options.set]
    names = [*map(overrides.name_of, changes)]
    flagged = [name for name in given if name != "distort"]
    if twice := next((name for name in names if name in flagged or names.count(name) > 1), None):
        raise ValueError(f"{twice} is given twice, by --set and by another flag; keep one")
    for name, change in zip(names, changes, strict=True):
        if name in _OTHERS_DEPEND_ON:
            given[name] = getattr(overrides.apply(recipe, change), name)
            recipe = handler.recipe(train, start, given)
    return functools.reduce(overrides.apply, changes, recipe)


def _announce(
    handler: Handler, splits: "dc.data.Splits", recipes: Sequence["dc.Recipe"], folds: int | None
) -> None:
    first = recipes[0]
    net = first.net
    shape = first.net_input_shape(splits.train)
    steps = dict.fromkeys(", ".join(map(repr, recipe.preprocess)) or "none" for recipe in recipes)
    refused = {type(s).__name__ for r in recipes for s in r.preprocess if not s.exports}
    facts.show(
        facts.of_data(splits)
        | handler.chosen(splits.train, first)
        | {
            "Network": f"{net} ({net.parameter_count(shape):,} parameters)",
            "Committee": f"{len(recipes)} nets" * (len(recipes) > 1),
            "Folds": str(folds or ""),
            "Preprocessing": "; ".join(steps),
            "Export": f"a model with {', '.join(sorted(refused))} cannot be exported to ONNX"
            * bool(refused),
        }
        | _training_facts(first)
    )


def _training_facts(recipe: "dc.Recipe", when: str = "") -> dict[str, str]:
    optimizer: Any = recipe.optimizer
    return {
        "Distortions": repr(recipe.distort).removeprefix("Distort(")[:-1] or "none",
        "Epochs": f"{recipe.epochs}{when}",
        "Batch size": str(recipe.batch_size),
        "Optimiser": f"{type(optimizer).__name__} at rate {optimizer.rate:g}",
    }
