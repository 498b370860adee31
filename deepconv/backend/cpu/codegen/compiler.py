"""Compiles a kernel for this processor, keeps its code on disk, and calls it from JAX."""

import contextlib
import ctypes
import functools
import hashlib
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from deepconv import compilation, files, host
from deepconv.backend.cpu.codegen import processor, runtime, tracing
from deepconv.backend.cpu.codegen.processor import Processor

Kernel = Callable[..., None]
"""Traces the work, given a `Team` and a pointer to each argument and result. Equal kernels must
trace the same work, and a kernel's shapes are part of its value."""

_TARGET_NAME = "deepconv_kernel"
_lock = threading.Lock()
_DIGEST_BYTES = 32


class Traced(NamedTuple):
    """A kernel's text, its bytes of shared and of private memory, and the most threads it uses."""

    text: str
    shared: int
    private: int
    threads: int


def launch(
    kernel: Kernel, results: Sequence[Any], *arguments: jax.Array, **options: Any
) -> list[jax.Array]:
    """Runs `kernel`, which fills arrays like `results`. The `options` are `jax.ffi.ffi_call`'s."""
    dtypes = tuple(str(array.dtype) for array in (*arguments, *results))
    target = processor.host()
    with _lock:
        _runtime()
    key, traced = _identified(kernel, dtypes, target)
    compilation.before_running(functools.partial(_install, key, traced, target))
    call = jax.ffi.ffi_call(_TARGET_NAME, list(results), vmap_method="sequential", **options)
    return list(call(*arguments, key=np.int64(key)))


def trace(kernel: Kernel, dtypes: Sequence[str], target: Processor) -> Traced:
    """The kernel as the function `work(job, shared memory, private memory)`."""
    with tracing.module(target) as module, tracing.function("work", [tracing.Int("")] * 3) as given:
        team = runtime.Team(*given)
        kernel(team, *(team.buffer(number, dtype) for number, dtype in enumerate(dtypes)))
        tracing.leave(team.tasks)
    return Traced(str(module), team.shared.size, team.private.size, team.threads)


@functools.cache
def _identified(kernel: Kernel, dtypes: tuple[str, ...], target: Processor) -> tuple[int, Traced]:
    """JAX's own cache knows a kernel by its key, so that must change with the code."""
    traced = trace(kernel, dtypes, target)
    return int(_fingerprint(f"{traced[1:]}{traced.text}", target), 16) % 2**63, traced


@functools.cache
def _install(key: int, traced: Traced, target: Processor) -> None:
    work = load(traced.text, target).get_function_address("work")
    _runtime()(key, work, traced.shared, traced.private, traced.threads)


@functools.cache
def _runtime() -> Callable[..., int]:
    """Registers the handler with XLA, and returns the function that adds a kernel to it."""
    with tracing.module(processor.host()) as module:
        runtime.trace_runtime(host.core_count())
    address = load(str(module), module.processor).get_function_address
    handler = jax.ffi.pycapsule(ctypes.c_void_p(address("handler")))
    jax.ffi.register_ffi_target(_TARGET_NAME, handler, platform="cpu")
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(address("add_kernel"))


@functools.cache
def load(text: str, target: Processor) -> Any:
    """An engine that holds the machine code of `text` for as long as the process lives."""
    from llvmlite import binding

    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target))
    engine.add_object_file(binding.ObjectFileRef.from_data(_cached_code(text, target)))
    engine.finalize_object()
    return engine


def _cached_code(text: str, target: Processor) -> bytes:
    """A file ends in its own checksum, since running damaged code would crash the process."""
    folder = jax.config.values["jax_enable_compilation_cache"] and compilation.kernel_folder()
    if not folder:
        return machine_code(text, _machine(target))
    path = Path(folder, _fingerprint(text, target))
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        code = stored[:-_DIGEST_BYTES]
        if hashlib.sha256(code).digest() == stored[-_DIGEST_BYTES:]:
            return code
    code = machine_code(text, _machine(target))
    with contextlib.suppress(OSError):  # a read-only home only costs the time to compile
        files.write_bytes(path, code + hashlib.sha256(code).digest())
    return code


def machine_code(text: str, machine: Any) -> bytes:
    """An object file. The loops are as they should be already, so few passes are needed."""
    from llvmlite import binding

    module = binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_aggressive_dce_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    passes.run(module, binding.create_pass_builder(machine, options))
    return machine.emit_object(module)


def _machine(target: Processor) -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    native = binding.Target.from_default_triple()
    return native.create_target_machine(target.name, target.features, opt=2, jit=True)


def _fingerprint(text: str, target: Processor) -> str:
    import llvmlite

    return hashlib.sha256(f"{llvmlite.__version__}{target}{text}".encode()).hexdigest()[:32]
