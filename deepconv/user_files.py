"""Loads a user's own Python file, for the `--import` of the commands."""

import os
import sys
import traceback
import types
from pathlib import Path

from absl import flags


def import_file(file: str | os.PathLike[str]) -> types.ModuleType:
    """Runs `file` as a module, so that its layers, tasks and absl flags are known.

    It can import the files beside it. Each call runs it afresh, so an edit always counts.

    Raises:
        ImportError: If the file fails. It names the line.
    """
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {file} to import; give a path such as mine.py")
    name = path.stem
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name += "_imported"  # a file called random.py must not replace Python's own
    defined = flags.FLAGS.get_flags_for_module(name)
    for key in [key for key in flags.FLAGS if flags.FLAGS[key] in defined]:
        delattr(flags.FLAGS, key)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    try:
        # Python's own loader would trust its bytecode after an edit within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise ImportError(
            f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}"
        ) from error
    return module
