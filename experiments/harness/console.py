"""What a command prints, and the words that it was run with."""

import io
import re
import shlex
import sys
from pathlib import Path

import jax

HOW_TO_RESUME = "The same command resumes, but leave out any --again."
_OF_THIS_RUN = re.compile(
    r"--?(?:workdir|data_dir|minutes|coordinator|processes|rank)(=.*)?|--?(?:no)?(shared|again)"
)


def say(text: str) -> None:
    """Prints from the first process only."""
    if jax.process_index() == 0:
        print(text, flush=True)


def escape_missing_letters() -> None:
    """Redirected on Windows, standard output lacks letters such as that of "Cireşan"."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def program() -> str:
    """Such as "python -m experiments.mnist" or "python sweep.py"; nothing in a notebook."""
    main = sys.modules["__main__"]
    if not hasattr(main, "__file__"):
        return ""
    words = ["-m", main.__spec__.name] if main.__spec__ else [_without_folders(sys.argv[0])]
    return shlex.join(["python", *words])


def command() -> str:
    """The command that was run, without this machine's paths and addresses."""
    kept, words = [], iter(sys.argv[1:])
    for word in words:
        if not (match := _OF_THIS_RUN.fullmatch(word)):
            kept.append(shlex.quote("=".join(map(_without_folders, word.split("=", 1)))))
        elif not any(match.groups()):
            next(words, None)  # the flag's value
    return program() and " ".join([program(), *kept])


def _without_folders(word: str) -> str:
    return Path(word).name if Path(word).is_absolute() else word
