"""The `deepconv` command. Each subcommand's file has `define`, for its flags, and `run`."""

import argparse
import dis
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import deepconv as dc
from deepconv.cli import evaluate, export, predict, show, train

_COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "predict": predict,
    "export": export,
    "show": show,
}
_EXAMPLES = """examples:
  deepconv train photos --out=model     # photos/cat/1.jpg, photos/dog/2.png, ...
  deepconv predict model new_photos --csv=labels.csv
  deepconv export model --onnx=model.onnx
  deepconv train --help"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help\n")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a subcommand. A mistake is one message and a non-zero exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected on Windows, it lacks most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    options, unknown = (parser := _parser()).parse_known_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            if unknown := _import(options.imports, unknown):
                parser.error(f"unrecognized arguments: {' '.join(unknown)}")
            dc.use_compilation_cache()
            _COMMANDS[options.command].run(options)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (ValueError, TypeError, OSError, FloatingPointError, ImportError) as error:
        if isinstance(error, TypeError) and not _is_refusal(error):
            raise
        sys.exit(f"error: {error}".replace("pass overwrite=True", "add --overwrite"))
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        sys.exit("error: out of memory. Train with a smaller --batch_size, --size or --net")
    except KeyboardInterrupt:
        sys.exit("Interrupted." + " The same command resumes." * (options.command == "train"))


def _import(files: Sequence[str], arguments: list[str]) -> list[str]:
    """Runs a user's files, and sets the absl flags that they define. Returns what is left over."""
    if not files:
        return arguments
    from absl import flags

    from deepconv.user_files import import_file

    for file in files:
        import_file(file)
    try:
        return flags.FLAGS(["deepconv", *arguments], known_only=True)[1:]
    except flags.Error as error:
        raise ValueError(error) from None


def _is_refusal(error: Exception) -> bool:
    """Whether a `raise` in deepconv made an error. Any other TypeError is a bug, to be traced."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return bool(
        last
        and last.tb_frame.f_globals.get("__name__", "").startswith("deepconv.")
        and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    )


def _parser() -> _Parser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        "deepconv",
        description="Train small convolutional networks on your own images, and use them.",
        epilog=_EXAMPLES,
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"deepconv {dc.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").strip()
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"examples:{module.EXAMPLES}",
            formatter_class=layout,
            allow_abbrev=False,
        )
        module.define(command)
        command.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="FILE",
            help="first run this Python file, which defines your own layers, steps or tasks",
        )
    return parser
