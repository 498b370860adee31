"""Keeps compiled programs, in memory and on disk, so that a repeated run starts at once.

JAX knows a function by its identity, and would miss a change in a helper or a global that it reads.
So `jit` traces anew, and `compiled` knows a program by what was traced.
"""

import collections
import contextlib
import contextvars
import dataclasses
import functools
import gc
import hashlib
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs

_deferring = contextvars.ContextVar("deferring", default=False)
# One queue for all threads, since JAX gives a thread the program that another has lowered.
_pending: collections.deque[Callable[[], None]] = collections.deque()
_lock = threading.Lock()


def use_compilation_cache() -> None:
    """Turns on JAX's persistent compilation cache. The commands call this; a script may too.

    The cache lies in `$JAX_COMPILATION_CACHE_DIR`, else in the user's own cache folder, since
    whoever can write to it can run code. `JAX_ENABLE_COMPILATION_CACHE=0` turns it off, and a user
    with no home folder has none.
    """
    config = jax.config.values
    is_wanted = config["jax_enable_compilation_cache"] and not config["jax_compilation_cache_dir"]
    if is_wanted and (folder := _own_cache()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def kernel_folder() -> Path | None:
    """Where the CPU's kernels are kept: with JAX's cache if that is a folder on this machine."""
    chosen = str(jax.config.values["jax_compilation_cache_dir"] or "")
    cache = Path(chosen) if chosen and "://" not in chosen else _own_cache()
    return cache and cache / "kernels"


def _own_cache() -> Path | None:
    try:
        folder = platformdirs.user_cache_path("deepconv") / "compiled"
        folder.mkdir(parents=True, exist_ok=True)
    except RuntimeError, OSError:  # In a container, the home may be unknown, missing or read-only.
        return None
    return folder


@contextlib.contextmanager
def tracing_quickly() -> Iterator[None]:
    """Pauses the garbage collector, whose passes over JAX's own objects slow a start."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def jit(function: Callable[..., Any], *settings: Any, **options: Any) -> Any:
    """A new `jax.jit` of `function`, with its first arguments fixed."""
    # A dropped argument would leave no sign in the program's text.
    return jax.jit(functools.partial(function, *settings), keep_unused=True, **options)


def lower(jitted: Any, *arguments: Any) -> jax.stages.Lowered:
    """The program of `jitted`, with all its constants inside it."""
    with tracing_quickly(), constants_embedded():
        return jitted.lower(*arguments)


def compiled(jitted: Any, *arguments: Any, options: dict[str, Any] | None = None) -> Any:
    """`jitted`, compiled for arguments like these, with these compiler options.

    Another thread compiles its CPU kernels while XLA compiles the rest.
    """
    if jax.config.values["jax_disable_jit"]:
        return jitted
    lowered = _lower_deferring_kernels(jitted, *arguments)
    threading.Thread(target=_finish_pending).start()
    executable = _executable(lowered, arguments, options)
    _finish_pending()
    return executable


def before_running(job: Callable[[], None]) -> None:
    """Does `job` before the program that is being lowered can run: now, or within `compiled`."""
    _pending.append(job)
    if not _deferring.get():
        _finish_pending()


def _finish_pending() -> None:
    with _lock:
        while _pending:
            _pending.popleft()()


def _lower_deferring_kernels(jitted: Any, *arguments: Any) -> jax.stages.Lowered:
    if not isinstance(jitted, jax.stages.Wrapped):  # a `pmap` cannot be traced apart
        return lower(jitted, *arguments)
    with tracing_quickly(), constants_embedded():
        traced = jitted.trace(*arguments)
        token = _deferring.set(True)  # only now, since a trace may run kernels eagerly
        try:
            return traced.lower()
        finally:
            _deferring.reset(token)


def _executable(lowered: jax.stages.Lowered, arguments: Any, options: dict[str, Any] | None) -> Any:
    text = lowered.as_text()
    if "_callback" in text:  # it calls Python code, which the text does not show
        return lowered.compile(options)
    places = tuple(getattr(leaf, "sharding", None) for leaf in jax.tree.leaves(arguments))
    interface = lowered.in_tree, lowered.out_tree, places, jax.config.values["jax_default_device"]
    known = _known((hashlib.sha256(text.encode()).digest(), interface, repr(options)))
    known.executable = known.executable or lowered.compile(options)
    return known.executable


@contextlib.contextmanager
def constants_embedded() -> Iterator[None]:
    """Keeps JAX from making arguments of large constants, which would hide them from a hash."""
    option = "jax_embedded_constants_max_bytes"
    before = jax.config.values[option]
    jax.config.update(option, sys.maxsize)
    try:
        yield
    finally:
        jax.config.update(option, before)


@dataclasses.dataclass
class _Entry:
    executable: Any = None


@functools.lru_cache(maxsize=64)
def _known(_program: object) -> _Entry:
    return _Entry()
