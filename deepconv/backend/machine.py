"""What the operations need to know about the machine that they will run on."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deepconv.backend.cpu.codegen import processor

# A JAX context is part of jit's cache key, so a function traced in one is not reused in another.
_target = jax.make_user_context(default_value=None)
_plain = jax.make_user_context(default_value=False)
_pallas = jax.make_user_context(default_value=False)
_mesh = jax.make_user_context(default_value=None)


def native_platform() -> str:
    """The platform that operations are written for: JAX's default, or that of `targeting`."""
    return _target.value or jax.default_backend()


@contextlib.contextmanager
def targeting(platform: str) -> Iterator[None]:
    """Makes operations take the path of `platform`, whichever device is present.

    Example:
        >>> with targeting("gpu"):
        ...     native_platform()
        'gpu'
    """
    if platform not in ("cpu", "gpu", "tpu"):
        raise ValueError(f"platform must be 'cpu', 'gpu' or 'tpu', not {platform!r}.")
    with _target(platform):
        yield


def plain_definitions() -> contextlib.AbstractContextManager[Any]:
    """A context in which every operation runs as it is defined, with no kernel and no fusion."""
    return _plain(True)


def pallas_kernels() -> contextlib.AbstractContextManager[Any]:
    """A context in which a GPU fuses max pooling, batch statistics and activations with Pallas.

    The kernels are experimental: they are tested in Pallas's interpreter and lower for CUDA, but
    have not run on a GPU. They are written for Mosaic GPU on an H100, and for a batch that lies on
    one device. Under `targeting("gpu")` a CPU interprets them.
    """
    return _pallas(True)


def uses_pallas() -> bool:
    return _pallas.value and native_platform() == "gpu"


def has_fast_paths() -> bool:
    """Whether operations may do anything but run their definitions."""
    return not _plain.value and (native_platform() != "cpu" or _has_kernels())


@functools.cache
def _has_kernels() -> bool:
    if reason := processor.obstacle():
        logging.getLogger("deepconv").warning(
            "warning: deepconv's CPU kernels are off, since %s. The plain definitions give the same"
            " results, several times more slowly.",
            reason,
        )
    return reason is None


def splitting_batches(mesh: jax.sharding.Mesh | None) -> contextlib.AbstractContextManager[Any]:
    """A context in which each device of `mesh` runs the CPU's kernels on its share of a batch."""
    return _mesh(mesh)


def batch_mesh() -> jax.sharding.Mesh | None:
    return _mesh.value


def compute_dtype(precision: str = "auto") -> np.dtype:
    """The type in which a network takes its products.

    Args:
        precision: "float32", "bfloat16", or "auto" for bfloat16 where the hardware multiplies it.
    """
    if precision not in ("auto", "float32", "bfloat16"):
        raise ValueError(f"precision must be 'auto', 'float32' or 'bfloat16', not {precision!r}.")
    if precision == "auto":
        precision = "bfloat16" if _multiplies_bfloat16() else "float32"
    return jnp.dtype(precision)


def _multiplies_bfloat16() -> bool:
    if native_platform() == "cpu":
        return _has_kernels() and processor.host().multiplies_bfloat16
    # NVIDIA's capabilities are numbers such as "7.0", and AMD's are names such as "gfx942".
    capability = str(getattr(jax.devices()[0], "compute_capability", "8.0"))
    return not capability[:1].isdigit() or float(capability) >= 8


def compiler_options() -> dict[str, Any]:
    """Options for the outermost `jax.jit` around these operations. They only change the speed."""
    if native_platform() == "gpu":
        # CUDA graphs in which independent kernels overlap. Convolutions stay outside them: inside,
        # they were quicker, but cuDNN failed in processes that reused the compilation cache.
        return {
            "xla_gpu_graph_min_graph_size": 1,
            "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
        }
    return {"xla_cpu_prefer_vector_width": 512} if native_platform() == "cpu" else {}
