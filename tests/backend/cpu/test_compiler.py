"""Compiling kernels, keeping them on disk, running them on threads, and doing without them."""

import errno
import os
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

import deepconv
from deepconv import compilation, ops
from deepconv.backend.cpu.codegen import compiler, processor, runtime


def doubling(team, x, y):
    for at in team.share(1):
        y[at] = x[at] * 2


@pytest.fixture
def stored_code(monkeypatch, tmp_path):
    """Gives a kernel's code by way of a cache in `tmp_path`, and whether it had to be compiled."""
    jax.config.update("jax_enable_compilation_cache", True)
    monkeypatch.setattr(compilation, "kernel_folder", lambda: tmp_path / "kernels")
    compile_, compiled = compiler.machine_code, []
    monkeypatch.setattr(compiler, "machine_code", lambda *a: compiled.append(a) or compile_(*a))

    def stored_code(dtype="float32"):
        compiled.clear()
        text = compiler.trace(doubling, [dtype] * 2, processor.host()).text
        return compiler._cached_code(text, processor.host()), bool(compiled)

    return stored_code


def test_code_is_compiled_once_and_kept_apart_from_other_code(stored_code):
    code, compiled = stored_code()
    other, other_compiled = stored_code("bfloat16")
    assert compiled and other_compiled and other != code
    assert stored_code() == (code, False)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]]
)
def test_a_damaged_file_is_replaced(stored_code, tmp_path, damage):
    code, _ = stored_code()
    (path,) = (tmp_path / "kernels").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert stored_code() == (code, True)
    assert stored_code() == (code, False)


def test_a_read_only_folder_only_costs_time(stored_code, monkeypatch, tmp_path):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    code, _ = stored_code()
    monkeypatch.setattr(compiler.files, "write_bytes", refuse)  # permissions do not bind root
    assert stored_code() == (code, False)
    assert stored_code("bfloat16")[1] and stored_code("bfloat16")[1]
    assert len([*(tmp_path / "kernels").iterdir()]) == 1


def test_a_file_in_the_folders_place_only_costs_time(stored_code, tmp_path):
    (tmp_path / "kernels").write_text("mine")
    code, _ = stored_code()
    assert stored_code() == (code, True) and (tmp_path / "kernels").read_text() == "mine"


def test_nothing_is_kept_when_the_cache_is_off(stored_code, tmp_path):
    jax.config.update("jax_enable_compilation_cache", False)
    assert stored_code()[1] and not any(tmp_path.iterdir())


def ones_to_multiply(depth):
    """Use a depth whose kernel no other test compiles."""
    return np.ones((1, depth), "f4"), np.ones((depth, 1), "f4")


def test_xla_compiles_a_program_before_its_kernels_are_ready(monkeypatch):
    operands, xla_is_done, waits = ones_to_multiply(1012), threading.Event(), []
    ops.dense(*ones_to_multiply(1011))  # loads the runtime
    compile_program, compile_kernel = jax.stages.Lowered.compile, compiler.machine_code

    def first(*arguments):
        program = compile_program(*arguments)
        with pytest.raises(jax.errors.JaxRuntimeError, match="has not been compiled"):
            program(*operands).block_until_ready()
        xla_is_done.set()
        return program

    def second(*arguments):
        waits.append(xla_is_done.wait(60))
        return compile_kernel(*arguments)

    monkeypatch.setattr(jax.stages.Lowered, "compile", first)
    monkeypatch.setattr(compiler, "machine_code", second)
    program = compilation.compiled(jax.jit(ops.dense), *operands, options={})
    assert program(*operands).item() == 1012 and waits == [True]


def test_a_trace_may_run_a_kernel_eagerly():
    def function(*operands):
        with jax.ensure_compile_time_eval():
            constant = ops.dense(*ones_to_multiply(1013)).item()
        return ops.dense(*operands) + constant

    operands = ones_to_multiply(1014)
    assert compilation.compiled(jax.jit(function), *operands, options={})(*operands).item() == 2027


def test_kernels_in_one_bucket_are_told_apart(monkeypatch):
    identified = compiler._identified

    def colliding(*arguments):
        key, traced = identified(*arguments)
        return key - key % runtime._BUCKETS, traced

    monkeypatch.setattr(compiler, "_identified", colliding)
    depths = [1015, 1016, 1017] * 2
    assert [ops.dense(*ones_to_multiply(depth)).item() for depth in depths] == depths


def run_python(code, folder):
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_ENABLE_COMPILATION_CACHE": "1",
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": str(Path(deepconv.__file__).parents[1]),
    }
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done


GRADIENTS = """
import os
os.sched_setaffinity(0, {cores})
import hashlib, jax, numpy as np
from deepconv import nets
net = nets.parse("24C3p1-RELU-SP3s2-LRN5-24C3p1g24-BN-160C3p1-MP2-300N-40DC0.5-10N")
rng, key, digest = np.random.default_rng(0), jax.random.key(0), hashlib.sha256()
images = rng.standard_normal((37, 12, 12, 3), "f4")
shapes = jax.eval_shape(lambda x: nets.initialize(key, net, x), images)
variables = jax.tree.map(lambda s: rng.standard_normal(s.shape, "f4") / 9, shapes)
def loss(variables):
    return nets.forward(net, variables, images, train=True, key=key)[0].var()
step = jax.jit(jax.grad(loss))
for _ in range(20):
    for leaf in jax.tree.leaves(jax.device_get(step(variables))):
        assert np.isfinite(leaf).all()
        digest.update(leaf.tobytes())
print(digest.hexdigest())
"""


def test_one_core_and_two_give_the_same_bits_and_share_their_kernels(tmp_path):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        pytest.skip("needs two cores")
    one = run_python(GRADIENTS.format(cores=cores[:1]), tmp_path).stdout
    kernels = {*(tmp_path / "kernels").iterdir()}
    assert run_python(GRADIENTS.format(cores=cores), tmp_path).stdout == one != ""
    # Only the runtime knows the number of cores.
    assert len({*(tmp_path / "kernels").iterdir()} - kernels) <= 1 < len(kernels)


def test_without_llvmlite_the_definition_runs_and_says_so_once(tmp_path):
    code = """
import sys
sys.modules["llvmlite"] = None
import numpy as np
from deepconv import ops
x = ops.convolve(np.ones((1, 4, 4, 2), "f4"), np.ones((3, 3, 2, 1), "f4"))
print(ops.max_pool(x, window=2).item(), ops.compute_dtype())
"""
    done = run_python(code, tmp_path)
    assert done.stdout.split() == ["18.0", "float32"]
    assert done.stderr.count("warning:") == done.stderr.count("llvmlite is not installed") == 1
    assert not (tmp_path / "kernels").exists()
