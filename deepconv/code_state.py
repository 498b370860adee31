"""Tells whether the Python code behind some objects has changed, without running it."""

import argparse
import functools
import sys
import sysconfig
import types
import zlib
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from absl import flags

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MOST_ITEMS = 10_000
_NAMESPACES = types.SimpleNamespace, argparse.Namespace


def snapshot(roots: Iterable[Any], *, with_built_in: bool) -> tuple[Hashable, ...]:
    """All that `roots` can compute from: their classes' code, and what that reads, in turn.

    Two snapshots differ once a method, a helper, a global or a closure has been edited. Installed
    libraries are taken as they are, and so is deepconv unless `with_built_in` is set.
    """
    found: list[Hashable] = []
    visited: dict[int, Any] = {}  # which keeps each object, and so its id, alive
    waiting = list(roots)
    while waiting:
        value = waiting.pop()
        if isinstance(value, int | float | complex | str | bytes | np.generic | None):
            found.append(repr(value))
        elif id(value) not in visited:
            visited[id(value)] = value
            if isinstance(value, types.CodeType):
                found.append(value)
            elif isinstance(value, np.ndarray | jax.Array):
                found.append((value.shape, zlib.crc32(_content(value))))
            else:
                waiting += _parts(value, with_built_in)
    return tuple(found)


def _parts(value: Any, with_built_in: bool) -> Iterator[Any]:
    if isinstance(value, tuple | list | set | frozenset | dict):
        items = value.items() if isinstance(value, dict) else value
        yield from items if len(value) <= _MOST_ITEMS else [len(value)]
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, property | functools.cached_property):
        yield value.fget if isinstance(value, property) else value.func
    elif isinstance(value, types.ModuleType):
        yield value.__name__
    elif isinstance(value, flags.FlagValues):
        yield value.flag_values_dict()
    elif isinstance(value, flags.FlagHolder):
        yield value._flagvalues[value.name].value  # its own `value` raises until flags are parsed
    elif not isinstance(value, type) and "__wrapped__" in dir(value):  # as Linen's methods have
        yield value.__wrapped__
    elif isinstance(value, type | types.FunctionType):
        yield from (value.__module__, value.__qualname__)
        if _may_change(value.__module__, with_built_in):
            yield from _definition(value, with_built_in)
    else:
        yield type(value)
        own = getattr(value, "__dict__", {})
        yield getattr(value, "__name__", None) if callable(value) else None
        # Some objects of libraries hold what a user gave them: a `ConfigDict`, `nn.Sequential`.
        is_holder = isinstance(value, _NAMESPACES) or hasattr(type(value), "__getattr__")
        if is_holder or _may_change(type(value).__module__, True):
            yield {name: part for name, part in own.items() if name not in ("_id", "_state")}


def _definition(value: type | types.FunctionType, with_built_in: bool) -> Iterator[Any]:
    if isinstance(value, type):
        yield from value.__bases__
        own = vars(value).items()
        yield from (part for name, part in own if name == "__call__" or not name.startswith("__"))
        return
    names = sorted(set(_names(value.__code__)))
    read = [value.__globals__[name] for name in names if name in value.__globals__]
    read += [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
    yield from (value.__code__, value.__defaults__, value.__kwdefaults__, *read)
    modules = [each for each in read if isinstance(each, types.ModuleType)]
    for module in modules:  # grows, for `dc.ops.relu`
        if _may_change(module.__name__, with_built_in):
            for part in (vars(module)[name] for name in names if name in vars(module)):
                yield part
                if isinstance(part, types.ModuleType) and part not in modules:
                    modules.append(part)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


@functools.cache
def _may_change(module: str | None, with_built_in: bool) -> bool:
    name = module or ""
    if name.partition(".")[0] == "deepconv":
        # These two hold caches and registries, and nothing of what a net means.
        return with_built_in and not name.startswith(("deepconv.backend", "deepconv.settings"))
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    return name not in sys.builtin_module_names and not path.startswith(_LIBRARY_FOLDERS)


def _content(array: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tobytes()
