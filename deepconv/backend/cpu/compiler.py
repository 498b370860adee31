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

from deepconv import compilation, files, host
from deepconv.backend.cpu import processor, runtime, tracing
from deepconv.backend.cpu.processor import Processor

Kernel = Callable[..., None]
"""Traces the work, given a `Team` and a pointer to each argument and result. Equal kernels must
trace the same work, and a kernel's shapes are part of its value."""

_lock = threading.RLock()
_DIGEST_BYTES = 32


class Traced(NamedTuple):
    """A kernel's text, and the bytes of shared and of private memory that it needs."""

    text: str
    shared: int
    private: int


def launch(kernel: Kernel, results: Sequence[Any], *arguments: jax.Array) -> list[jax.Array]:
    """Runs `kernel`, which fills arrays of the shapes and types of `results`."""
    dtypes = tuple(str(array.dtype) for array in (*arguments, *results))
    with _lock:
        name = _registered(kernel, dtypes, processor.host())
    return list(jax.ffi.ffi_call(name, list(results), vmap_method="sequential")(*arguments))


def trace(kernel: Kernel, dtypes: Sequence[str], target: Processor) -> Traced:
    """The kernel as the function `work(job, shared memory, private memory)`, and its handler."""
    with tracing.module(target) as module:
        with tracing.function("work", [tracing.Int("")] * 3) as arguments:
            team = runtime.Team(*arguments)
            kernel(team, *(team.buffer(number, dtype) for number, dtype in enumerate(dtypes)))
            tracing.leave(team.tasks)
        runtime.trace_handler(team)
    return Traced(str(module), team.shared.size, team.private.size)


@functools.cache
def _registered(kernel: Kernel, dtypes: tuple[str, ...], target: Processor) -> str:
    return _register(trace(kernel, dtypes, target).text, target)


@functools.cache
def _register(text: str, target: Processor) -> str:
    # JAX's own cache knows a kernel by this name, so it must change with the code.
    name = f"deepconv_{_fingerprint(text, target)}"
    handler = ctypes.c_void_p(load(text, target).get_function_address("handler"))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    return name


@functools.cache
def load(text: str, target: Processor) -> Any:
    """An engine that holds the machine code of `text` for as long as the process lives."""
    from llvmlite import binding

    if "@handler" in text:
        _load_runtime(target)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target))
    engine.add_object_file(binding.ObjectFileRef.from_data(_cached_code(text, target)))
    engine.finalize_object()
    return engine


@functools.cache
def _load_runtime(target: Processor) -> None:
    from llvmlite import binding

    with tracing.module(target) as module:
        runtime.trace_runtime(host.core_count())
    address = load(str(module), target).get_function_address("deepconv_dispatch")
    binding.add_symbol("deepconv_dispatch", address)


def _cached_code(text: str, target: Processor) -> bytes:
    """A file ends in its own checksum, since running damaged code would crash the process."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        return machine_code(text, _machine(target))
    path = Path(compilation.kernel_folder(), _fingerprint(text, target))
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
