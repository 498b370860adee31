"""The command line of every experiment."""

import functools
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

from absl import app, flags, logging

import deepconv as dc
from deepconv import user_files
from deepconv.training.distributed import cluster
from experiments.harness import console, report, study
from experiments.harness.rows import Experiment, Row

_NOT_FOR_RUN = {"list", "help", "h", "import", "rows", "coordinator", "processes", "rank"}
_MISTAKES = flags.Error, ValueError, OSError, FloatingPointError, ImportError


def _define(experiment: Experiment) -> flags.FlagValues:
    """The flags, in a set of their own, so that experiments can be imported together."""
    given = flags.FlagValues()
    own: dict[str, Any] = {"flag_values": given, "module_name": __name__}
    switch = functools.partial(flags.DEFINE_bool, **own)
    count = functools.partial(flags.DEFINE_integer, lower_bound=1, **own)
    text = functools.partial(flags.DEFINE_string, **own)
    repeated = functools.partial(flags.DEFINE_multi_string, **own)
    switch("list", False, "Print the rows with their published errors, and stop.")
    flags.DEFINE_list("rows", None, f"Globs of rows. By default {experiment.headline}.", **own)
    flags.DEFINE_enum(
        "budget", "fast", ["fast", "paper"], "Our short recipe, or the published one.", **own
    )
    count("seeds", 1, "How many times to run each row.")
    count("epochs", None, "Stretch or shrink every recipe to this length.")
    count("limit", None, "Cap the training and the test examples.")
    # absl goes on with these sentences, after a semicolon.
    repeated("set", [], "Change one thing in every recipe, as in --set=optimizer.rate=0.02")
    repeated("sweep", [], "Try several values, as in --sweep=optimizer.rate=0.01,0.02")
    repeated("import", [], "A Python file with layers, tasks, rows or flags of your own")
    switch("validate", None, "Score a held-out tenth of the training set, as a sweep does.")
    switch("again", False, "Train anew, in place of the nets that the workdir has for these rows.")
    count("devices", None, "By default every accelerator. On a CPU, makes virtual devices.")
    count("per_device", 1, "Nets of one recipe that share a GPU at once.")
    text("data", None, "Another copy of the data set, such as tfds:mnist, or a path to your own.")
    text("data_dir", None, "By default $DEEPCONV_DATA, else your cache.")
    text("workdir", f"runs/{experiment.name}", "For nets, results, figures.")
    flags.DEFINE_float("minutes", None, "Checkpoint and stop after about this long.", **own)
    switch("shared", False, "Record that other jobs used the device too.")
    text("coordinator", None, "HOST:PORT of process 0, for many machines.")
    count("processes", None, "How many processes join the coordinator.")
    count("rank", None, "This process's number, from 0.", lower_bound=0)
    switch("help", False, "Print this text. --helpfull adds absl's flags.", short_name="h")
    if experiment.sample:
        switch("sample", False, "Train on the examples in the package.")
    return given


def main(experiment: Experiment, arguments: list[str] | None = None) -> None:
    """Runs `experiment` as the command line asks. A mistake is one line and a non-zero exit."""
    console.escape_missing_letters()
    words = [sys.argv[0], *(sys.argv[1:] if arguments is None else arguments)]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: print(f"warning: {text}", file=sys.stderr)
            parse = functools.partial(_parse, experiment)
            app.run(lambda parsed: _run(*parsed), words, flags_parser=parse)
    except SystemExit as end:  # absl exits even when all is well
        if end.code:
            raise
    except _MISTAKES as error:
        logging.info("The error arose here:", exc_info=True)
        sys.exit(". ".join([f"error: {error}", *getattr(error, "__notes__", ())]))
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. {console.HOW_TO_RESUME}")


def _parse(experiment: Experiment, words: list[str]) -> Any:
    """Reads our flags, imports the user's files, and then reads their flags and absl's."""
    given = _define(experiment)
    rest = given(words, known_only=True)
    before = set(flags.FLAGS)
    modules = [user_files.import_file(file) for file in getattr(given, "import")]
    if taken := (set(flags.FLAGS) - before) & set(given):
        raise ValueError(f"--{min(taken)} is a flag of every experiment; give yours another name")
    options = {name: given[name].value for name in given if name not in _NOT_FOR_RUN}
    if given.help or "--helpfull" in rest:
        print(f"usage: {console.program()} [flags]\n\n{experiment.title}:", end=" ")
        print("trains the talks' rows, and prints measured beside published errors.")
        print(given.module_help(__name__).split(":", 1)[1])
    if given.help:
        print(*map(flags.FLAGS.module_help, [sys.modules["__main__"], *modules]))
        sys.exit()
    for flag in {flags.FLAGS[name] for name in flags.FLAGS}:
        if flag.name not in given:
            given[flag.name] = flag
    if stray := given(rest)[1:]:
        raise ValueError(f"unexpected {stray[0]!r}; rows are chosen with --rows={stray[0]}")
    if given["rows"].present and not any(given.rows):
        raise ValueError("--rows is empty; name rows, as --list shows them, or leave it out")
    flags.FLAGS.mark_as_parsed()
    if given["verbosity"].using_default_value:  # absl would go on to show JAX's remarks
        logging.set_verbosity(logging.WARNING)
    return experiment, given, options, modules


def _run(
    experiment: Experiment,
    given: flags.FlagValues,
    options: dict[str, Any],
    modules: list[types.ModuleType],
) -> None:
    imported = [row for module in modules for row in _rows_in(module)]
    new = [row for row in imported if row not in (*experiment.rows, experiment.sample)]
    experiment = experiment.with_rows(new)
    if given.list:
        print(report.listing(experiment.select(given.rows or ["*"]), given.budget))
        print(report.others(experiment), end="")
        return
    cluster.join(given.coordinator, given.processes, given.rank, given.devices)
    dc.use_compilation_cache()
    results = study.run(experiment, given.rows or new, **options)
    if results.records or results.diverged:
        text = f"{results}\n" if given.sweep else report.markdown(experiment, results.records)
        console.say(f"\n{text}\nResults and figures: {given.workdir}")
    if results.diverged and not results.records:
        raise FloatingPointError("training diverged at every point of the sweep")


def _rows_in(module: types.ModuleType) -> Iterator[Row]:
    """Those at its top level, alone or in lists, and those that its function `rows` returns."""
    for name, value in vars(module).items():
        if name == "rows" and callable(value):
            value = list(value())
        items = value if isinstance(value, list | tuple) else [value]
        yield from (item for item in items if isinstance(item, Row))
