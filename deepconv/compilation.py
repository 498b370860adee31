"""Keeps compiled programs on disk, so that a repeated run starts at once."""

import contextlib
import gc
from collections.abc import Iterator
from pathlib import Path

import jax
import platformdirs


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
