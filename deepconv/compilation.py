"""Shortens the start of a run: it keeps compiled programs on disk, and compiles in parallel."""

import collections
import contextlib
import contextvars
import gc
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
    whoever can write to it can run code. `JAX_ENABLE_COMPILATION_CACHE=0` turns it off.
    """
    if not jax.config.values["jax_compilation_cache_dir"]:
        folder = platformdirs.user_cache_path("deepconv") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def kernel_folder() -> Path:
    """Where the CPU's kernels are kept: with JAX's cache if that is a folder on this machine."""
    chosen = str(jax.config.values["jax_compilation_cache_dir"] or "")
    own = platformdirs.user_cache_path("deepconv") / "compiled"
    return (Path(chosen) if chosen and "://" not in chosen else own) / "kernels"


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


def compiled(function: Any, *arguments: Any, options: dict[str, Any]) -> jax.stages.Compiled:
    """`function.lower(*arguments).compile(options)`, while another thread compiles the kernels."""
    with tracing_quickly():
        if not isinstance(function, jax.stages.Wrapped):  # a `pmap` cannot be traced apart
            return function.lower(*arguments).compile(options)
        traced = function.trace(*arguments)
        token = _deferring.set(True)  # only now, since a trace may run kernels eagerly
        try:
            lowered = traced.lower()
        finally:
            _deferring.reset(token)
    threading.Thread(target=_finish_pending).start()
    executable = lowered.compile(options)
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
